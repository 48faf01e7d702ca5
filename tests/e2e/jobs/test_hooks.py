"""Hooks, and through them how a keeper treats any resource."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support.harness import (
    BIN,
    PATIENCE,
    STUBBORN,
    Device,
    Exec,
    allstop,
    checks_of,
    kill,
    outcomes,
    stays,
    until,
)


@pytest.fixture
def service(confined_root, tmp_path):
    """Something of the job's that runs outside it, and the hooks that stand for it."""
    device = Device(tmp_path / "service")
    process = subprocess.Popen([STUBBORN, "deaf", device.path])
    until(lambda: device.lines("ready"))
    yield (
        device,
        {
            "stop_hook": "echo stop $ALLSTOP_SIGNAL $ALLSTOP_JOB_ID >>log",
            "kill_hook": f"echo kill >>log; kill -KILL {process.pid}",
            "check_hook": f"flock -xn {device.path} true",
            "cleanup_hook": "echo cleanup >>log",
        },
    )
    process.kill()
    process.wait()


def log_of(directory):
    return list(dict.fromkeys((directory / "log").read_text().splitlines()))


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_hooks_follow_the_ladder(up, service, tmp_path, containment):
    cluster = up(1, containment=containment)
    device, hooks = service
    cluster.start("job", "plain", grace="1s", **hooks)
    job = cluster.cancel("job", "--signal", "INT")
    assert not device.held()
    assert log_of(tmp_path) == ["stop INT job", "kill", "cleanup"]
    assert (tmp_path / "log").read_text().count("stop") == 1
    assert checks_of(job) == {"processes": "GONE", "hooks": "GONE"}


def test_sglang_28089_a_cleanup_hook_removes_what_the_kill_left_in_dev_shm(confined_root, tmp_path):
    segment, device = Path(f"/dev/shm/{tmp_path.name}"), Device(tmp_path / "device")
    script = f"touch {segment}; exec {STUBBORN} hopper {device.path}"
    cleanup = f"flock -xn {device.path} rm {segment}"
    run = Exec("--standalone", "--grace", 0.2, "--cleanup-hook", cleanup, "--", "sh", "-c", script)
    until(lambda: device.lines("ready"))
    run.terminate()
    assert run.end(143)["receipt"]["warnings"] == []
    assert not segment.exists()


def test_a_resource_is_checked_again_once_the_processes_are_gone(up, tmp_path):
    cluster = up(1)
    script = "trap 'sleep 0.5; touch made; exit' TERM; touch ready; sleep 600 & wait"
    cluster.shell("job", script, grace="1s", check_hook="! test -e made", kill_hook="rm made")
    until((tmp_path / "ready").exists)
    assert "killTime" in cluster.cancel("job")["parts"][0]["receipt"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("check", "result", "code"),
    [("exit 1", "ALIVE", 5), ("exit 2", "UNKNOWN", 4), ("sleep 600", "UNKNOWN", 4)],
)
def test_a_check_that_does_not_say_gone_is_no_proof_and_the_rest_is_still_killed(
    up, tmp_path, check, result, code
):
    cluster = up(1, kill_timeout="1500ms")
    devices = cluster.start("job", check_hook=f"test -e fixed || {check}", hook_timeout="300ms")
    job = cluster.cancel("job", code=code)
    assert devices.held() == []
    assert outcomes(job) == {"node1": "STUCK"}
    expected = {"processes": "GONE", "hooks": result}
    # A check hook that has just been killed for its timeout is listed while it dies.
    assert checks_of(job) in (expected, expected | {"hook-processes": "RESULT_UNSPECIFIED"})
    (tmp_path / "fixed").touch()
    assert cluster.ended("job")["state"] == "CANCELLED"


def test_a_stop_hook_that_hangs_does_not_put_off_the_kill(up, service):
    cluster = up(1)
    device, hooks = service
    cluster.start("job", **hooks | {"stop_hook": "sleep 600", "hook_timeout": "10m"})
    cluster("cancel", "job")
    assert not device.held()


@pytest.mark.parametrize("which", ["stop_hook", "kill_hook"])
@pytest.mark.parametrize(("hook", "code"), [("sleep 600", 4), ("exit 7", 4), ("false", 0)])
def test_without_a_check_the_last_hook_has_to_succeed_or_find_nothing(up, which, hook, code):
    cluster = up(1)
    cluster.shell("job", "touch up; sleep 600", hook_timeout="200ms", **{which: hook})
    until((cluster.work / "up").exists)
    cluster.cancel("job", code=code)
    assert not cluster.node("node1")["quarantined"]


@pytest.mark.parametrize("grace", ["0", "300ms"])
def test_so_does_a_lone_stop_hook_that_the_kill_has_overtaken(up, grace):
    cluster = up(1)
    cluster.start("job", grace=grace, stop_hook="sleep 600")
    assert checks_of(cluster.cancel("job", code=4))["hooks"] == "UNKNOWN"


def test_a_kill_hook_that_has_worked_is_not_repeated(up, tmp_path):
    cluster = up(1)
    hooks = {"kill_hook": "echo kill >>log", "check_hook": "test -e log"}
    cluster.start("job", "deaf", grace="200ms", **hooks)
    cluster("cancel", "job")
    assert (tmp_path / "log").read_text().split() == ["kill"]


def test_the_end_of_the_grace_does_not_interrupt_a_cleanup_hook(up, tmp_path):
    cluster = up(1)
    cleanup = "echo begun >>log; sleep 3; echo done >>log"
    cluster.start("job", "plain", grace="2s", cleanup_hook=cleanup)
    cluster("cancel", "job")
    assert (tmp_path / "log").read_text().split() == ["begun", "done"]


def test_an_interrupted_cleanup_hook_is_the_only_one_to_run_again(up, tmp_path):
    cluster = up(1)
    cleanup = "echo cleanup >>log; mkdir once && kill -KILL $PPID; true"
    hooks = {"stop_hook": "echo stop >>log", "cleanup_hook": cleanup}
    cluster.start("job", "plain", grace=PATIENCE, **hooks)
    cluster("cancel", "job")
    assert (tmp_path / "log").read_text().split() == ["stop", "cleanup", "cleanup"]


def exec_with_private_files(cluster, tmp_path):
    """Starts a job whose hooks find what they look for only in its own mount namespace."""
    (tmp_path / "private").mkdir()
    hooks = ["--check-hook=test ! -e private/pid", "--kill-hook=mv private/pid killed"]
    script = 'mount -t tmpfs none private && touch private/pid && exec "$@"'
    command = [BIN / "allstop", "exec", "--job=job", "--grace=0", *hooks, "--"]
    run = subprocess.Popen(
        [
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            "sh",
            *command,
            "sh",
            "-c",
            "touch up; sleep 600",
        ],
        env=os.environ | cluster.socket("node1"),
        cwd=tmp_path,
    )
    until((tmp_path / "up").exists)
    return run


@pytest.mark.parametrize("new_keeper", [False, True])
def test_hooks_run_in_the_jobs_mount_namespace(up, tmp_path, new_keeper):
    cluster = up(1)
    run = exec_with_private_files(cluster, tmp_path)
    if new_keeper:
        kill(*cluster.keepers("node1"))
    assert checks_of(cluster.cancel("job")) == {"processes": "GONE", "hooks": "GONE"}
    assert (tmp_path / "killed").exists()
    run.wait(PATIENCE)


def test_hooks_do_not_run_elsewhere_once_that_namespace_has_ended(up, tmp_path):
    cluster = up(1)
    run = exec_with_private_files(cluster, tmp_path)
    cluster.kill("head")
    cluster.local("preempt", "node1")
    run.kill()
    run.wait()
    cluster.restart("node1", "head")
    until(lambda: checks_of(cluster.cancel("job", code=4)).get("hooks") == "UNKNOWN")
    assert "mount namespace has ended" in cluster("status", "job").stdout


def test_a_hook_that_fails_is_in_the_receipt(confined_root):
    done = allstop("exec", "--standalone", "--cleanup-hook", "echo no >&2; exit 3", "--", "true")
    assert "the cleanup hook exited with 3: no" in done.stderr


def test_a_new_keeper_knows_the_resources(up, service):
    cluster = up(1)
    device, hooks = service
    cluster.start("job", **hooks)
    kill(*cluster.keepers("node1"))
    cluster("cancel", "job")
    assert not device.held()


def test_a_new_keeper_that_cannot_know_them_proves_nothing(up, service):
    cluster = up(1, kill_timeout="300ms")
    devices = cluster.start("job", **service[1])
    (cluster.home("node1") / "state/parts/job/holdings").unlink()
    kill(*cluster.keepers("node1"))
    assert checks_of(cluster.cancel("job", code=4)) == {"processes": "GONE", "resources": "UNKNOWN"}
    assert devices.held() == []
    assert not cluster.node("node1")["quarantined"]  # Hooks hold no node.


def test_but_it_still_hears_the_reaper_of_another_user(up, nobody):
    cluster = up(1, kill_timeout="3s")
    cluster.open_to_all()
    device = Device(nobody.home / "device")
    command = [nobody.programs / "stubborn", "deaf", device.path]
    flags = ["--job=job", "--grace=0", "--kill-hook=true"]
    Exec(*flags, "--", *command, env=cluster.socket("node1"), user=nobody)
    until(lambda: device.lines("ready"))
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    (cluster.home("node1") / "state/parts/job/holdings").unlink()
    kill(*cluster.keepers("node1"))
    assert checks_of(cluster.cancel("job", code=4)) == {"processes": "GONE", "resources": "UNKNOWN"}
    assert not device.held()


def test_a_new_keeper_ends_what_a_hook_has_left_outside_its_cgroup(up, tmp_path):
    cluster = up(1)
    left = Device(tmp_path / "left")
    (outside := cluster.cgroup("node1") / "outside").mkdir()
    start = f"echo $$ >{outside}/cgroup.procs; exec {STUBBORN} deaf {left.path}"
    hook = f"mkdir once && setsid -f sh -c {shlex.quote(start)} >/dev/null 2>&1; true"
    cluster.start("job", stop_hook=hook, check_hook="true", grace="1h")
    cluster("cancel", "job", "--detach")
    until(lambda: left.lines("ready"))
    kill(*cluster.keepers("node1"))
    assert outcomes(cluster.cancel("job", "--grace=0")) == {"node1": "VERIFIED"}
    assert not left.held()


def test_a_check_that_is_due_again_proves_nothing_without_its_directory(up, tmp_path):
    cluster = up(1, kill_timeout="500ms")
    (work := tmp_path / "work").mkdir()
    (docker := tmp_path / "docker").write_text(f"#!/bin/sh\n[ ! -e {tmp_path}/down ]\n")
    docker.chmod(0o755)
    flags = ["--job=job", "--resource=docker:web", "--check-hook=true"]
    env = cluster.socket("node1") | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    Exec(*flags, "--", "touch", tmp_path / "down", env=env, cwd=work).wait(PATIENCE)
    until(lambda: checks_of(cluster.job("job"))["hooks"] == "GONE")
    work.rmdir()
    (tmp_path / "down").unlink()
    expected = {"processes": "GONE", "docker:web": "GONE", "hooks": "UNKNOWN"}
    until(lambda: checks_of(cluster.job("job")) == expected)


def test_an_exec_that_is_refused_leaves_its_other_resources_alone(way, service, tmp_path):
    flags, env = way
    device, hooks = service
    named = [f"--{which.replace('_', '-')}={command}" for which, command in hooks.items()]
    command = ["exec", *flags, "--job=job", *named, "--device=/dev/missing", "--", "true"]
    assert "cannot claim" in allstop(*command, env=env, cwd=tmp_path, code=125).stderr
    stays(lambda: device.held() and not (tmp_path / "log").exists(), 1)


def test_an_attach_that_is_refused_attaches_nothing(up, tmp_path):
    cluster = up(1)
    cluster.start("job", "plain")
    cluster("attach", "job", "--cleanup-hook=touch refused", "--device=/dev/missing", code=1)
    cluster("attach", "job", "--cleanup-hook=touch accepted")
    assert checks_of(cluster.cancel("job")) == {"processes": "GONE", "hooks": "GONE"}
    assert (tmp_path / "accepted").exists() and not (tmp_path / "refused").exists()


def test_a_reboot_proves_only_the_processes_gone(up, service):
    cluster = up(1)
    device, hooks = service
    cluster.start("job", **hooks)
    cluster.kill("head")
    cluster.local("preempt", "node1")
    cluster.restart("node1", "head")
    job = cluster.ended("job")
    assert not device.held()
    assert checks_of(job) == {"processes": "GONE", "hooks": "GONE"}
