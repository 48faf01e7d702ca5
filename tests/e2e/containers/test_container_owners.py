"""Whose a container is, and on which engine, when a job names it."""

import copy
import shlex
import signal
import subprocess

import pytest
from support.engines import IMAGE, Docker, Podman, PodmanApi
from support.faults import bound_over, hanging_directory
from support.harness import (
    BIN,
    PATIENCE,
    Device,
    free_ports,
    kill,
    until,
)
from support.scenes import DEAF, containers_check, on

# Ends at the polite signal.
POLITE = "trap exit TERM; stubborn plain device & wait"
# Outlasts its containers, so that the job's grace goes on.
LINGERS = "; trap '' TERM; echo >lingers; sleep 600"


def begin_grace(scene, script, *flags):
    """Starts a job and cancels it. Returns once its container has ended, and the job has not."""
    run = scene.start(script + LINGERS, *flags)
    until((scene.dir / "lingers").exists)
    run.terminate()
    scene.device.wait_free()
    until(lambda: scene.engine("ps", "--quiet") == "")
    return run


def assert_only_the_retry_ends_it(scene, first, script, *flags):
    retry = scene.start(script + "; echo >retried; sleep 600", *flags, grace=0)
    until(lambda: (scene.dir / "retried").exists() and len(scene.device.lines("ready")) == 2)
    first.send_signal(signal.SIGINT)
    assert first.end(137)["outcome"] == "VERIFIED"
    assert scene.device.held() and scene.engine.status("task") == "running"
    retry.terminate()
    retry.end(137)
    assert not scene.device.held()


@pytest.mark.parametrize(
    "engine, which, retry_unseen",
    [
        (Docker, "task", False),
        (Podman, "label=app=web", False),
        (Docker, "task", True),
        (Docker, "label=app=web", True),
    ],
    indirect=["engine"],
)
def test_a_retry_that_takes_the_name_keeps_its_container(engine, scene, which, retry_unseen):
    flags = ["--resource", f"{engine.cli}:{which}"]
    command = scene.command(POLITE, "--detach", "--label=app=web")
    first = begin_grace(scene, engine.unseen + command, *flags)
    engine("rm", "task")
    assert_only_the_retry_ends_it(
        scene, first, engine.unseen * retry_unseen + command, *flags * retry_unseen
    )


@on(Docker)
@pytest.mark.parametrize("how", ["run", "start", "name"])
def test_a_retry_that_starts_the_same_container_keeps_it(engine, scene, how):
    if how != "run":
        engine(*scene.container(POLITE, verb="create"))
    script, *flags = {
        "run": [scene.command(POLITE, "--detach")],
        "start": ["docker start task"],
        "name": [f"{engine.unseen}docker start task", "--resource", "docker:task"],
    }[how]
    assert_only_the_retry_ends_it(scene, begin_grace(scene, script, *flags), "docker start task")


@on(Docker)
def test_a_command_in_a_container_that_another_job_has_taken_is_still_the_makers(engine, scene):
    script = f"""{scene.command(DEAF, verb="create")}; echo >made
        until [ -e device ]; do sleep 0.02; done
        rm -rf /dev/shm/.allstop-containers-*  # As at a logout.
        docker exec --detach task stubborn plain guest; sleep 600"""
    maker = scene.start(script, grace=0, ready=False)
    until((scene.dir / "made").exists)
    taker = scene.start("docker start task; sleep 600", grace=0)
    guest = Device(scene.dir / "guest")
    until(lambda: guest.lines("ready"))
    maker.terminate()
    assert maker.end(137)["outcome"] == "VERIFIED"
    assert not guest.held() and scene.device.held()
    taker.terminate()
    taker.end(137)


@on(Docker)
def test_a_name_means_a_container_of_a_job_that_has_ended_but_not_of_one_that_runs(engine, scene):
    by_name = ["--resource", "docker:task"]
    owner = scene.start(scene.command(DEAF, "--detach") + "; sleep 600", grace=0)
    receipt = scene.start("true", *by_name, grace=0).end(0)["receipt"]
    assert scene.device.held()
    assert containers_check(receipt)["detail"] == "task is another job's"
    owner.terminate()
    owner.end(137)

    engine("start", "task")
    until(scene.device.held)
    scene.start("true", *by_name, grace=0).end(0)
    assert not scene.device.held()


@on(Docker)
@pytest.mark.parametrize("how", ["run", "start"])
def test_a_job_whose_keeper_was_replaced_keeps_its_container(up, engine, scene, how):
    cluster = up(1)
    if how == "start":
        engine(*scene.container(DEAF, verb="create"))
    script = {"run": scene.command(DEAF, "--detach"), "start": "docker start task"}[how]
    scene.start(script + "; sleep 600", "--job", "owner", env=cluster.socket("node1"), grace=0)
    [first] = cluster.keepers("node1")
    kill(first)
    until(lambda: cluster("attach", "owner", "--cleanup-hook", "true", code=None).returncode == 0)
    receipt = scene.start("true", "--resource", "docker:task", grace=0).end(0)["receipt"]
    assert scene.device.held()
    assert containers_check(receipt)["detail"] == "task is another job's"
    cluster.cancel("owner")
    assert not scene.device.held()


@on(Docker)
@pytest.mark.parametrize("how", ["start", "name"])
def test_jobs_with_private_mounts_leave_each_others_containers_alone(up, engine, scene, how):
    cluster = up(1)

    def exec_privately(*arguments):
        mounts = "mount -t tmpfs none /dev/shm && mount -t tmpfs none /var/tmp"
        private = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"']
        command = [*private, "sh", BIN / "allstop", "exec", "--grace=0", *arguments]
        return subprocess.Popen(command, env=engine.env | cluster.socket("node1"), cwd=scene.dir)

    by_name = f"--resource={engine.cli}:task"
    engine(*scene.container(DEAF, verb="create"))
    flags, program = ([by_name], engine.unseen) if how == "name" else ([], "")
    script = f"{program}{engine.cli} start task; sleep 600"
    owner = exec_privately("--job=owner", *flags, "--", "sh", "-c", script)
    until(lambda: scene.device.lines("ready"))
    assert exec_privately(by_name, "--", "true").wait(PATIENCE) == 0
    assert scene.device.held()
    cluster("cancel", "owner")
    assert not scene.device.held()
    owner.wait(PATIENCE)


@on(Docker)
def test_a_job_keeps_its_container_after_a_logout_and_however_long_it_runs(engine, scene):
    engine(*scene.container(DEAF, verb="create"))
    owner = scene.start("docker start task; sleep 600", grace=0)
    # As logind does under RemoveIPC=yes, and systemd-tmpfiles after a month.
    subprocess.run("rm -rf /dev/shm/.allstop-containers-*", shell=True, check=True)
    (scene.dir / "rules.conf").write_text("e /var/tmp/.allstop-containers-0 - - - 0\n")
    subprocess.run(["systemd-tmpfiles", "--clean", scene.dir / "rules.conf"], check=True)
    scene.start("true", "--resource", "docker:task", grace=0).end(0)
    assert scene.device.held()
    owner.terminate()
    owner.end(137)


@on(Docker)
def test_a_job_keeps_its_container_while_var_tmp_is_full(engine, scene):
    engine(*scene.container(DEAF, verb="create"))
    fill = "mount -t tmpfs -o size=4k none /var/tmp && head -c 4096 /dev/zero >/var/tmp/all"
    job = f"{BIN}/allstop exec --standalone --grace=0 -- sh -c 'docker start task; sleep 600'"
    owner = subprocess.Popen(["unshare", "-m", "sh", "-c", f"{fill} && exec {job}"], env=engine.env)
    until(lambda: scene.device.lines("ready"))
    scene.start("true", "--resource", "docker:task", grace=0).end(0)
    assert scene.device.held()
    owner.terminate()
    owner.wait(PATIENCE)
    assert not scene.device.held()


@on(Docker)
@pytest.mark.parametrize("mode", ["agent", "standalone"])
def test_a_container_is_killed_and_found_gone_while_var_tmp_hangs(up, engine, scene, mode):
    disk = scene.dir / "disk"
    disk.mkdir()
    with hanging_directory(disk) as hang, bound_over("/var/tmp", disk):
        env = up(1).socket("node1") if mode == "agent" else {}
        # The shims may be on that disk, so the job itself must be done with them and with its PATH.
        script = scene.command(DEAF, "--detach") + "; : >returned; exec /bin/sleep 600"
        run = scene.start(script, env=env, grace=0)
        until((scene.dir / "returned").exists)
        hang()
        run.terminate()
        scene.device.wait_free()
        assert run.end(137)["outcome"] == "VERIFIED"


@on(Docker)
def test_a_job_may_hand_its_container_to_an_inner_exec(engine, scene):
    inner = f"{BIN}/allstop exec --standalone --grace 0 --resource docker:task -- true"
    status = "docker inspect --format={{.State.Status}} task >status"
    scene.start(f"{scene.command(DEAF, '--detach')}; {inner}; {status}", ready=False, grace=0).end(
        0
    )
    assert (scene.dir / "status").read_text() == "exited\n"


@on(Docker)
@pytest.mark.parametrize("inherited", [False, True], ids=["its own", "its image's"])
def test_the_label_of_a_job_on_another_machine(engine, scene, inherited):
    labels = {"allstop.part.far": "1", "allstop.keepers": "elsewhere-2f-7-7"}
    arguments = scene.container(DEAF, "--detach")
    if inherited:
        changes = [f"--change=LABEL {key}={value}" for key, value in labels.items()]
        engine("import", *changes, engine.dir / "image.tar", "committed")
        arguments[arguments.index(IMAGE)] = "committed"
    else:
        arguments[1:1] = [f"--label={key}={value}" for key, value in labels.items()]
    script = engine.unseen + shlex.join(["docker", *arguments]) + "; echo >up; sleep 600"
    run = scene.start(script, "--resource", "docker:task", grace=0)
    until((scene.dir / "up").exists)
    run.terminate()
    run.end(137)
    assert scene.device.held() != inherited


@pytest.fixture
def far(engine):
    """The address of the engine on a TCP port, where it may be on any machine."""
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with subprocess.Popen(
        ["podman", "system", "service", "--time=0", address], env=engine.env
    ) as server:
        until(lambda: engine("-H", address, "ps", check=False) is not None)
        yield address
        server.kill()


@on(PodmanApi)
def test_a_named_container_stays_on_the_context_that_was_current(engine, scene, far):
    engine(*scene.container(DEAF, "--detach"))
    # That variable would override the context.
    scene.engine = engine = copy.copy(engine)
    engine.env = {name: value for name, value in engine.env.items() if name != "DOCKER_HOST"}
    env = {"DOCKER_CONFIG": str(scene.dir / "config")}

    def context(*words):
        subprocess.run(["docker", "context", *words], env=engine.env | env, check=True)

    context("create", "far", f"--docker=host={far}")
    context("create", "nowhere", f"--docker=host=unix://{scene.dir}/none")
    context("use", "far")
    flags = ["--resource", "docker:task", "--kill-timeout", 5]
    run = scene.start("echo >up; sleep 600", *flags, env=env, grace=0)
    until((scene.dir / "up").exists)
    context("use", "nowhere")
    run.terminate()
    receipt = run.end(137)["receipt"]
    assert not scene.device.held()
    assert receipt["resources"][0]["containers"]["remoteHost"] == far
    assert containers_check(receipt)["offNode"]


@on(PodmanApi)
def test_a_container_is_ended_after_the_config_with_its_context_is_removed(engine, scene):
    host = engine.env["DOCKER_HOST"]
    script = (
        'unset DOCKER_HOST; export DOCKER_CONFIG="$PWD/config"; '
        f"docker context create own --docker=host={host}; docker context use own; "
        f"{shlex.join(['docker', *scene.container(DEAF, '--detach')])}; "
        "rm -r config; echo >up; sleep 600"
    )
    run = scene.start(script, "--kill-timeout", 5, grace=0)
    until(lambda: (scene.dir / "up").exists() and scene.device.held())
    run.terminate()
    assert containers_check(run.end(137)["receipt"])["result"] == "GONE"
    assert not scene.device.held()


@on(PodmanApi)
@pytest.mark.parametrize("cli", ["podman", "docker"])
def test_podmans_default_connection_is_off_the_node(engine, scene, far, cli):
    (scene.dir / "docker").write_text('#!/bin/sh\nexec podman "$@"\n')
    (scene.dir / "docker").chmod(0o755)
    config = scene.dir / "client.conf"
    config.write_text(
        '[engine]\nremote = true\nactive_service = "far"\n'
        f'[engine.service_destinations.far]\nuri = "{far}"\n'
    )
    env = {"CONTAINERS_CONF": str(config), "PATH": f"{scene.dir}:{engine.env['PATH']}"}
    script = shlex.join([cli, *scene.container("true", name="made")])
    run = scene.start(script, "--resource", f"{cli}:task", env=env, ready=False)
    resources = run.end(0)["receipt"]["resources"]
    assert [resource["containers"]["remoteHost"] for resource in resources] == [far, far]


@on(Podman)
def test_podman_without_a_service_is_on_the_node(engine, scene):
    run = scene.start(scene.command("true"), "--resource", "podman:other", ready=False)
    resources = run.end(0)["receipt"]["resources"]
    # The podman that cleans up after the container may be listed too.
    assert [r["containers"]["remoteHost"] for r in resources if "containers" in r] == ["", ""]


@on(Docker)
def test_a_retry_keeps_its_container_if_both_attempts_are_within_one_job(engine, scene):
    attempt = f"env --default-signal {BIN}/allstop exec --standalone"
    first = shlex.quote(engine.unseen + scene.command(POLITE, "--detach") + LINGERS)
    retry = shlex.quote(scene.command(DEAF, "--detach") + "; echo >retried; sleep 600")
    script = f"""
        {attempt} --grace 1m --resource docker:task -- sh -c {first} & first=$!
        until [ -e lingers ] && [ -e device.ready ]; do sleep 0.02; done
        kill $first
        until docker rm task; do sleep 0.02; done
        {attempt} --grace 0 -- sh -c {retry} &
        until [ -e retried ]; do sleep 0.02; done
        kill -INT $first; wait $first; touch ended; wait"""
    outer = scene.start(script, grace=0)
    until((scene.dir / "ended").exists)
    assert engine.status("task") == "running"
    outer.terminate()
    outer.wait()
