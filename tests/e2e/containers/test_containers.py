"""Ending containers on Docker, on Podman, and on Podman through its Docker API."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from support.engines import Docker, Podman, PodmanApi
from support.harness import (
    BIN,
    PATIENCE,
    allstop,
    kill,
    outcomes,
    stays,
    until,
)
from support.scenes import DEAF, SAVES, Scene, containers_check, on

ALL = [Docker, Podman, PodmanApi]


@on(*ALL)
def test_azure_batch_shipyard_a_container_that_retries_forever_stays_stopped(up, engine, scene):
    cluster = up(1)
    other = scene.bystander()
    script = scene.command(DEAF, "--detach", "--restart=always") + "; sleep 600"
    run = scene.start(script, "--job", "job", env=cluster.socket("node1"), grace=1)
    waiting = cluster.spawn("wait", "job")

    job = cluster.cancel("job")
    assert not scene.device.held()
    assert outcomes(job) == {"node1": "VERIFIED"}
    assert containers_check(job["parts"][0]["receipt"])["result"] == "GONE"
    run.end(143)
    waiting.wait(PATIENCE)
    assert other.held() and not other.lines("checkpoint")

    if engine.daemon:
        engine("kill", "bystander")  # Docker would wait for it.
        engine.stop()
        engine.start()
    if engine.cli == "podman":
        engine("start", "--all", "--filter", "restart-policy=always")  # As at a boot.
    stays(lambda: not scene.device.held(), 0.5)
    assert engine.status("task") == "exited"
    assert engine.inspect("task")["HostConfig"]["RestartPolicy"]["Name"] != "always"
    assert scene.device.lines("ready") == ["ready"]


@on(*ALL)
@pytest.mark.parametrize("option", ["--rm", "--restart=always"])
def test_each_process_in_a_container_gets_the_signal_once(engine, scene, option):
    run = scene.start(scene.command(SAVES, option) + "; true")
    run.terminate()
    receipt = run.end(143)["receipt"]
    assert scene.signals() == (1, "1")
    assert "killTime" not in receipt
    assert scene.device.lines("ready") == ["ready"]
    assert receipt["warnings"] == []


@on(Docker, PodmanApi)
def test_without_root_the_engine_delivers_the_signal(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    run = scene.start(scene.command(SAVES) + "; true")
    run.terminate()
    assert run.end(143)["receipt"]["warnings"] == []
    assert scene.signals() == (1, "1")


@on(Docker, PodmanApi)
def test_a_container_that_sees_other_processes_does_not_signal_them(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    other = scene.bystander()
    script = "trap : TERM; stubborn deaf device & while :; do wait; done"
    run = scene.start(scene.command(script, "--pid=container:bystander") + "; true", grace=2)
    run.terminate()
    [warning] = run.end(143)["receipt"]["warnings"]
    assert "only in its first process" in warning
    assert not scene.device.held()
    assert other.held() and not other.lines("checkpoint")


@on(Docker)
def test_the_engines_init_does_not_double_the_signal(scene):
    run = scene.start(scene.command(SAVES, "--init") + "; true")
    run.terminate()
    run.end(143)
    assert scene.signals() == (1, "1")


@on(Podman)
@pytest.mark.parametrize("cli", ["podman", "docker"])
def test_podman_is_asked_about_the_storage_that_the_job_sees(up, engine, scene, cli):
    cluster = up(1)
    (scene.dir / "docker").symlink_to("/usr/bin/podman")
    real = Path(engine.env["CONTAINERS_STORAGE_CONF"])
    empty = scene.dir / "storage.conf"
    empty.write_text(real.read_text().replace(str(engine.dir), f"{engine.dir}/empty"))
    script = (
        f"mount --bind {real} {empty} && {scene.command(DEAF, '--detach')} && exec {BIN}/allstop"
        f" exec --job=job --grace=0 --resource={cli}:task -- sh -c 'touch up; sleep 600'"
    )
    env = os.environ | engine.env | cluster.socket("node1") | {"CONTAINERS_STORAGE_CONF": empty}
    env["PATH"] = f"{scene.dir}:{env['PATH']}"
    run = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], env=env, cwd=scene.dir)
    until(lambda: (scene.dir / "up").exists() and scene.device.held())
    cluster("cancel", "job")
    assert not scene.device.held()
    run.wait(PATIENCE)


@on(Podman)
def test_signal_to_leader_reaches_only_a_containers_first_process(up, scene):
    cluster = up(1)
    scene.start("exec " + scene.command(SAVES), "--job", "job", env=cluster.socket("node1"))
    cancel = cluster.spawn("cancel", "job", "--signal-to", "leader")
    until(lambda: scene.signals() != (0,))
    stays(lambda: scene.signals() == (1,), 1.2)
    cluster.cancel("job", "--grace", 0)
    assert cancel.wait(PATIENCE) == 0
    assert not scene.device.held()


@on(*ALL)
def test_nomad_736_a_paused_container_is_resumed_and_gets_its_grace(engine, scene):
    run = scene.start(scene.command(SAVES, "--detach") + "; sleep 600")
    engine("pause", "task")
    run.terminate()
    run.end(143)
    assert scene.signals() == (1, "1")
    assert engine.status("task") == "exited"


@on(*ALL)
def test_buildkite_docker_plugin_127_the_client_dies_and_the_container_is_stopped(engine, scene):
    run = scene.start("echo $$ >client; exec " + scene.command(DEAF, "--rm"), grace=0.2)
    kill(int((scene.dir / "client").read_text()))
    receipt = run.end(137)["receipt"]
    assert not scene.device.held()
    assert containers_check(receipt)["result"] == "GONE"
    until(lambda: engine.names() == [])


@on(Podman, PodmanApi)
def test_a_container_is_gone_after_the_scheduler_kills_exec(engine, scene):
    run = scene.start(scene.command(DEAF, "--restart=always"), grace=0)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    until(lambda: engine.status("task") == "exited")
    stays(lambda: not scene.device.held(), 0.5)
    assert scene.device.lines("ready") == ["ready"]


@on(*ALL)
def test_a_container_made_during_the_cancel_gets_signal_and_kill(up, scene):
    cluster = up(1)
    late = scene.command(DEAF, "--detach")
    script = f"trap {shlex.quote(late)} TERM; echo >device.ready; sleep 600 & wait"
    scene.start(script, "--job", "job", env=cluster.socket("node1"))
    cluster("cancel", "job", "--detach")
    until(lambda: len(scene.device.lines("ready")) == 2)
    # The shell and its sleep make two.
    until(lambda: cluster.job("job")["parts"][0]["receipt"]["signalledCount"] > 2)
    assert scene.device.held()
    assert outcomes(cluster.cancel("job", "--grace", 0)) == {"node1": "VERIFIED"}
    assert not scene.device.held()


@on(*ALL)
def test_what_was_only_created_is_removed_and_what_has_exited_is_not(engine, scene):
    script = scene.command(DEAF, verb="create", name="unstarted") + " && "
    script += scene.command("echo $ALLSTOP_JOB_ID >id", name="finished")
    [warning] = scene.start(script, "--job", "job", ready=False).end(0)["receipt"]["warnings"]
    assert "unstarted had never started" in warning
    assert engine.names() == ["finished"]
    assert (scene.dir / "id").read_text() == "job\n"


@on(Docker, Podman)
def test_a_container_is_the_jobs_if_the_job_starts_it(engine, scene):
    other = scene.bystander()
    engine(*scene.container(SAVES, verb="create"))
    script = "{0} start bystander; {0} exec bystander true; {0} start --attach task; true"
    run = scene.start(script.format(engine.cli))
    run.terminate()
    receipt = run.end(143)["receipt"]
    assert "the job has nothing left in bystander" in [c["detail"] for c in receipt["checks"]]
    assert scene.signals() == (1, "1")
    assert other.held() and not other.lines("checkpoint")


@on(Docker, Podman)
def test_one_that_it_restarts_is_either_handed_over_or_ended(engine, scene):
    scene.bystander()
    run = scene.start(f"{engine.cli} restart --time 0 bystander", grace=0, ready=False)
    receipt = run.end(0)["receipt"]
    handed_over = engine.cli == "docker"
    assert receipt["handedOver"] == ["docker restart bystander"] * handed_over
    assert len(receipt["resources"]) == (not handed_over)
    assert engine.inspect("bystander")["State"]["Running"] == handed_over


@on(PodmanApi)
def test_a_name_means_one_container_and_never_the_start_of_an_id(engine, scene):
    other = scene.bystander()
    prefix = engine.inspect("bystander")["Id"][:6]
    short = ["exec", "--standalone", "--resource", f"docker:{prefix}", "--", "true"]
    assert "12 characters" in allstop(*short, env=engine.env, code=125).stderr
    names = ["--resource", "docker:task", "--resource", f"docker:{prefix[:3]}"]
    run = scene.start(scene.command(SAVES) + "; true", *names)
    run.terminate()
    run.end(143)
    assert scene.signals() == (1, "1")
    assert other.held() and not other.lines("checkpoint")


@on(Podman)
def test_docker_may_be_a_wrapper_around_podman(engine, scene):
    wrapper = scene.dir / "docker"
    wrapper.write_text('#!/bin/sh\necho Emulating Docker >&2\nexec podman "$@"\n')
    wrapper.chmod(0o755)
    script = (
        shlex.join(["docker", *scene.container(SAVES, verb="create")])
        + "; docker start -a task; true"
    )
    run = scene.start(script, env={"PATH": f"{scene.dir}:{engine.env['PATH']}"})
    run.terminate()
    receipt = run.end(143)["receipt"]
    assert containers_check(receipt)["resource"].startswith("docker:label=")
    assert scene.signals() == (1, "1")


@on(Docker)
def test_a_name_also_means_a_container_that_is_made_anew_during_the_grace(scene):
    first = scene.command("trap exit TERM; stubborn plain device & wait", "--rm")
    again = scene.engine.unseen + scene.command(DEAF, "--detach")
    script = f"trap '' TERM; /usr/bin/{first}; until {again}; do :; done; touch made; sleep 600"
    run = scene.start(script, "--resource", "docker:task")
    run.terminate()
    until(lambda: len(scene.device.lines("ready")) == 2 and (scene.dir / "made").exists())
    run.send_signal(signal.SIGINT)
    run.end(137)
    assert not scene.device.held()
