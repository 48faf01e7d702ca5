"""A job may have used up its user's processes or descriptors. Its kill needs none of them."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import PATIENCE, STUBBORN, Device, Exec, allstop, stays, until


@pytest.fixture
def user(nobody):
    """An account of the test's own, since a limit on processes counts those of other test runs."""
    id = 100_000 + os.stat("/proc/self/ns/pid").st_ino % 100_000
    os.chown(nobody.home, id, id)
    nobody.identity |= {"user": id, "group": id}
    return nobody


def limited(kind, soft, hard=None):
    return lambda: resource.setrlimit(kind, (soft, hard or soft))


def hog(mebibytes=0):
    """A command that takes every process that it can get, and ignores TERM."""
    script = f"""
import fcntl, os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
fcntl.flock(os.open("device", os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)
memory = None
while True:
    try:
        if os.fork() == 0:
            time.sleep(600)
    except BlockingIOError:
        memory = memory or b"x" * ({mebibytes} << 20)
        open("full", "w").close()
        time.sleep(0.001)
"""
    return ["/usr/bin/python3", "-c", script]


def test_a_large_process_is_killed_when_no_thread_can_be_started(user):
    delegated = Path(f"/sys/fs/cgroup/delegated-{user.home.name}")
    delegated.mkdir()
    for path in (delegated, delegated / "cgroup.procs"):
        os.chown(path, user.identity["user"], -1)
    enter = f'echo 0 >{delegated}/cgroup.procs && exec setpriv --reuid {user.identity["user"]} "$@"'
    command = [user.programs / "allstop", "exec", "--standalone", "--containment", "cgroup"]
    run = subprocess.Popen(
        ["sh", "-c", enter, "sh", *command, "--grace", "0.2", "--", *hog(mebibytes=300)],
        cwd=user.home,
        preexec_fn=limited(resource.RLIMIT_NPROC, 40),
    )
    until((user.home / "full").exists)
    run.terminate()
    assert run.wait(PATIENCE) == 137
    assert not Device(user.home / "device").held()
    until(lambda: not (delegated / "cgroup.procs").read_text())
    delegated.rmdir()


def test_a_stop_hook_that_cannot_start_runs_as_soon_as_it_can(user):
    hook = ["--stop-hook", "echo stopped >>log"]
    flags = ["--standalone", "--grace", 0.5, *hook]
    run = Exec(*flags, "--", *hog(), user=user, preexec_fn=limited(resource.RLIMIT_NPROC, 20))
    until((user.home / "full").exists)
    run.terminate()
    warnings = run.end(137)["receipt"]["warnings"]
    assert warnings == ["the stop hook could not be started during the grace"]
    assert (user.home / "log").read_text() == "stopped\n"


def test_doctor_does_not_abort_an_agent_that_can_start_no_thread(user):
    cluster = user.home / "cluster"
    user("local", "up", "--dir", cluster, "--nodes", 1)
    try:
        env = {"ALLSTOP_CONFIG": str(cluster / "client.toml")}
        [node] = json.loads(user("local", "status", "--dir", cluster, "-o", "json").stdout)["nodes"]
        limit = ["prlimit", "--nproc=1", f"--pid={node['agentPid']}"]
        subprocess.run(limit, check=True, **user.identity)
        assert "Resource temporarily unavailable" in allstop("doctor", env=env, code=1).stdout
        [after] = json.loads(user("local", "status", "--dir", cluster, "-o", "json").stdout)[
            "nodes"
        ]
        assert after["agentPid"] == node["agentPid"]
    finally:
        user("local", "down", "--dir", cluster)


@pytest.mark.parametrize("hard", [256, 4096])
def test_every_process_gets_the_signal_with_few_descriptors(confined_root, tmp_path, hard):
    script = "for i in $(seq 300); do sleep 600 & done; touch up; wait"
    flags = ["--standalone", "--containment", "cgroup", "--grace", "20s"]
    limit = limited(resource.RLIMIT_NOFILE, 256, hard)
    run = Exec(*flags, "--", "sh", "-c", script, cwd=tmp_path, preexec_fn=limit)
    until((tmp_path / "up").exists)
    run.terminate()
    receipt = run.end(143)["receipt"]
    assert receipt["signalledCount"] >= 301
    assert "killTime" not in receipt


@pytest.mark.alone
def test_a_fork_storm_without_a_cgroup_does_not_outlast_the_kill(user):
    storm = shutil.copy(STUBBORN.with_name("fork_storm"), user.home)
    device = Device(user.home / "device")
    flags = ["--standalone", "--containment", "subreaper", "--grace", 0, "--kill-timeout", "5s"]
    limit = limited(resource.RLIMIT_NPROC, 300)
    run = Exec(*flags, "--", storm, device.path, 100, user=user, preexec_fn=limit)
    until(lambda: device.path.exists() and device.held())
    stays(device.held, 0.5)  # For the storm to reach its full force.
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert not device.held()
