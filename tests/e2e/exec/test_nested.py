"""A job that runs `allstop exec`, and whose kill may cut that short."""

import shlex
import signal
import subprocess

import pytest
from support.engines import Docker
from support.harness import BIN, PATIENCE, STUBBORN, Device, Exec, checks_of, outcomes, stays, until
from support.scenes import DEAF, on

DEAF_SHELL = "sh -c 'trap : TERM; touch up; while :; do sleep 1; done'"


def inner(*flags, command=DEAF_SHELL):
    words = [BIN / "allstop", "exec", "--standalone", "--job=inner", *flags]
    return f"{shlex.join(map(str, words))} -- {command} 2>>inner-errors"


@pytest.fixture
def service(confined_root, tmp_path):
    """A device that is held outside all jobs, and hooks that find it by the inner job's id."""
    device = Device(tmp_path / "inner")
    process = subprocess.Popen([STUBBORN, "deaf", device.path])
    until(lambda: device.lines("ready"))
    hooks = {
        "stop": "echo stop >>log",
        "kill": f"kill -KILL {process.pid}",
        "check": "flock -xn $ALLSTOP_JOB_ID true",
        "cleanup": "echo cleanup $ALLSTOP_JOB_ID >>log",
    }
    yield device, [f"--{which}-hook={command}" for which, command in hooks.items()]
    process.kill()
    process.wait()


def test_it_can_be_nested(confined_root, tmp_path):
    device = Device(tmp_path / "device")
    command = [BIN / "allstop", "exec", "--standalone", "--", STUBBORN, "hopper", device.path]
    run = Exec("--standalone", "--grace", "200ms", "--", *command)
    until(lambda: device.lines("ready"))
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert not device.held()


@on(Docker)
@pytest.mark.parametrize(("inner_grace", "outer_grace"), [(60, 0), (60, 0.2), (0, PATIENCE)])
def test_a_container_that_it_has_named_ends_whichever_grace_is_shorter(
    engine, scene, inner_grace, outer_grace
):
    engine(*scene.container(DEAF, "--detach"))
    script = inner("--resource=docker:task", "--grace", inner_grace) + "; true"
    run = scene.start(script, grace=outer_grace)
    until((scene.dir / "up").exists)
    run.terminate()
    assert run.end(run.wait(PATIENCE))["outcome"] == "VERIFIED"
    assert not scene.device.held()


@on(Docker)
def test_its_shims_tell_an_outer_job_that_only_the_path_shows(engine, scene):
    script = shlex.quote(scene.command(DEAF, "--detach") + "; sleep 600")
    command = inner("--grace=10m", command=f"sh -c {script}")
    run = scene.start(f"env -i PATH=$PATH DOCKER_HOST=$DOCKER_HOST {command}; true", grace=0)
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert not scene.device.held()


@on(Docker)
def test_a_name_that_it_has_finished_with_is_not_the_outer_jobs(engine, scene):
    script = inner("--resource=docker:task", command="true") + "; touch up; sleep 600"
    run = scene.start(script, grace=0, ready=False)
    until((scene.dir / "up").exists)
    engine(*scene.container(DEAF, "--detach"))
    until(scene.device.held)
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert scene.device.held()


@on(Docker)
def test_a_retry_that_names_its_container_does_not_get_the_running_one(engine, scene):
    engine(*scene.container(DEAF, "--detach"))
    run = scene.start(inner("--resource=docker:task", "--grace=10m") + "; true")
    until((scene.dir / "up").exists)
    run.terminate()
    retry = scene.start("touch retried; sleep 600", "--resource=docker:task", grace=0, ready=False)
    until((scene.dir / "retried").exists)
    run.send_signal(signal.SIGINT)
    assert run.end(run.wait(PATIENCE))["outcome"] == "VERIFIED"
    assert not scene.device.held()
    retry.terminate()
    retry.end(137)


def test_what_it_was_refused_is_not_the_outer_jobs(up, service, tmp_path):
    cluster = up(1)
    device, hooks = service
    cluster.shell("job", inner(*hooks, "--device=/dev/missing") + "; test $? = 125")
    assert cluster.ended("job")["state"] == "SUCCEEDED"
    assert device.held() and not (tmp_path / "log").exists()


@pytest.mark.parametrize("launch", ["{}", "env -i PATH=$PATH {}", "middle"])
def test_the_outer_job_takes_over_its_hooks(up, service, tmp_path, launch):
    cluster = up(1)
    device, hooks = service
    script = inner(*hooks)
    script = inner(command=script) if launch == "middle" else launch.format(script)
    cluster.shell("job", script, grace="1s")
    until((tmp_path / "up").exists)
    job = cluster.cancel("job")
    assert not device.held()
    assert checks_of(job) == {"processes": "GONE", "hooks": "GONE"}
    assert (tmp_path / "log").read_text().splitlines() == ["stop", "cleanup inner"]


def test_the_outer_job_is_not_gone_before_the_hooks_of_a_job_of_the_agents(up, service, tmp_path):
    cluster = up(1)
    device, hooks = service
    hooks[1] = hooks[1].replace("=kill", "=sleep 1; kill")
    script = inner(*hooks, "--grace=10m").replace("--standalone ", "")
    cluster.shell("job", script, grace=0, env="=".join(*cluster.socket("node1").items()))
    until((tmp_path / "up").exists)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"} and not device.held()


def test_a_job_of_the_agents_may_have_another_account(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    become = f"cd /; setpriv --reuid={nobody.ID} --regid={nobody.ID} --clear-groups"
    script = f"{become} {nobody.programs}/allstop exec --check-hook=true -- true"
    cluster.shell("job", script, env="=".join(*cluster.socket("node1").items()))
    assert cluster.ended("job")["state"] == "SUCCEEDED"


def test_the_same_hooks_in_two_directories_are_both_taken_over(up, tmp_path):
    cluster = up(1)
    attach = f"{BIN}/allstop attach --kill-hook='touch killed' --check-hook='test -e killed'"
    script = f"for d in a b; do mkdir $d; (cd $d; {attach}); done; exec {DEAF_SHELL}"
    cluster.shell("job", inner(command=f"sh -c {shlex.quote(script)}"), grace=0)
    until((tmp_path / "up").exists)
    cluster("cancel", "job")
    assert (tmp_path / "a/killed").exists() and (tmp_path / "b/killed").exists()


def test_hooks_that_the_outer_job_was_refused_do_not_bar_its_own(up, tmp_path):
    cluster = up(1)
    task = inner("--check-hook=true", command="true")
    refused = f"{BIN}/allstop attach --check-hook=false --device=/dev/missing"
    cluster.shell("job", f"{task} && ! {refused} && {task}")
    assert cluster.ended("job")["state"] == "SUCCEEDED"


def test_its_hooks_run_once_if_it_ends_within_the_outer_grace(up, service, tmp_path):
    cluster = up(1)
    device, hooks = service
    cluster.shell("job", inner(*hooks, "--grace=1s"), grace=PATIENCE)
    until((tmp_path / "up").exists)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"} and not device.held()
    assert (tmp_path / "log").read_text().splitlines() == ["stop", "cleanup inner"]


def test_what_the_job_in_the_middle_has_taken_over_is_ended_once(up, service, tmp_path):
    cluster = up(1)
    device, hooks = service
    middle = inner("--grace=0", command=inner(*hooks))
    cluster.shell("job", middle, grace=PATIENCE)
    until((tmp_path / "up").exists)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"} and not device.held()
    assert (tmp_path / "log").read_text().splitlines() == ["cleanup inner"]


def test_its_hooks_are_taken_over_in_its_mount_namespace(up, tmp_path):
    cluster = up(1)
    (tmp_path / "private").mkdir()
    script = inner("--check-hook=test ! -e private/pid", "--kill-hook=mv private/pid killed")
    script = f"mount -t tmpfs none private && touch private/pid && {script}"
    cluster.shell("job", f"unshare --mount sh -c {shlex.quote(script)}", grace=0)
    until((tmp_path / "up").exists)
    assert checks_of(cluster.cancel("job")) == {"processes": "GONE", "hooks": "GONE"}
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize("isolation", ["--pid --fork --mount-proc", "--user --map-root-user"])
def test_what_it_has_named_from_a_container_is_a_doubt_until_it_has_finished(
    up, tmp_path, isolation
):
    cluster = up(1)
    hooks = "--check-hook=echo check >>log"
    cluster.shell("done", f"unshare {isolation} {inner(hooks, command='true')}")
    assert cluster.ended("done")["state"] == "SUCCEEDED"
    (tmp_path / "log").unlink()
    cluster.shell("cut", f"unshare {isolation} {inner(hooks)}", grace=0)
    until((tmp_path / "up").exists)
    assert checks_of(cluster.cancel("cut", code=4)) == {"processes": "GONE", "hooks": "UNKNOWN"}
    assert not (tmp_path / "log").exists()


def test_it_refuses_a_proc_that_shows_other_pids(confined_root):
    command = ["unshare", "--pid", "--fork", BIN / "allstop", "exec", "--standalone", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 125 and "--mount-proc" in done.stderr


def test_a_reboot_does_not_end_what_it_has_named(up, service, tmp_path):
    cluster = up(1)
    device, hooks = service
    cluster.shell("job", inner(*hooks), grace="1s")
    until((tmp_path / "up").exists)
    cluster.kill("head")
    cluster.local("preempt", "node1")
    cluster.restart("node1", "head")
    assert checks_of(cluster.ended("job")) == {"processes": "GONE", "hooks": "GONE"}
    assert not device.held()


def test_a_power_off_does_not_end_what_it_has_named(up, service, tmp_path):
    cluster = up(2, fallback="stop", kill_timeout="1s")
    device, hooks = service
    cluster.shell("job", inner(*hooks), grace="1s")
    until((tmp_path / "up").exists)
    cluster.kill("node1")
    cluster("set", "fence", "local", "--nodes", "node1", "-y")
    job = cluster.cancel("job", code=4)
    assert device.held() and job["state"] == "CANCELLING"
    assert [part["outcome"] for part in job["offNodeParts"]] == ["STUCK"]


# The first is longer than any deadline of a keeper's that does not depend on the head.
@pytest.mark.parametrize(("seconds", "launcher"), [(48, ""), (3, "env -i PATH=$PATH ")])
def test_it_waits_out_an_outage_before_it_reaches_beyond_the_node(up, tmp_path, seconds, launcher):
    cluster = up(1, lease="5m")
    script = launcher + inner("--check-hook=true", command="touch started")
    cluster.shell("job", f"touch up; until [ -e go ]; do sleep 0.05; done; {script}")
    until((tmp_path / "up").exists)
    cluster.kill("head")
    (tmp_path / "go").touch()
    stays(lambda: not (tmp_path / "started").exists(), seconds)
    cluster.restart("head")
    assert cluster.ended("job")["state"] == "SUCCEEDED"


def test_a_job_may_run_more_of_them_than_it_can_have_resources(up, tmp_path):
    cluster = up(1)
    task = inner(command="true").replace(" -- ", ' --cleanup-hook "echo $task >>log #$pad" -- ')
    cluster.shell("job", f"set -e; for task in $(seq 70); do pad=$pad.; {task}; done")
    assert cluster.ended("job")["state"] == "SUCCEEDED"
    assert (tmp_path / "log").read_text().split() == [str(task) for task in range(1, 71)]
