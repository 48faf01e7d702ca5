"""Where hooks run, and what becomes of the processes that they leave."""

import shutil
import time
from pathlib import Path

import pytest
from support.harness import STUBBORN, Device, Exec, allstop, checks_of, outcomes, until


def leaving(device, mode):
    """A hook that leaves a daemon behind."""
    ready = f"until [ -e {device.path}.ready ]; do sleep 0.01; done"
    return f"(setsid {STUBBORN} {mode} {device.path} >/dev/null 2>&1 &); {ready}"


@pytest.mark.parametrize("hook", ["stop", "kill", "check", "cleanup"])
def test_what_a_hook_of_exec_leaves_behind_is_ended(way, tmp_path, hook):
    flags, env = way
    device = Device(tmp_path / "device")
    hooks = [f"--{hook}-hook", leaving(device, "hopper")]
    run = Exec(*flags, "--grace", "1s", *hooks, "--", "true", env=env)
    assert run.end(0)["outcome"] == "VERIFIED"
    assert device.lines("ready") and not device.held()


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_what_a_hook_leaves_behind_gets_the_signal_and_the_grace(up, tmp_path, containment):
    cluster = up(1, containment=containment)
    device = Device(tmp_path / "device")
    cluster.start("job", "plain", grace="1m", cleanup_hook=leaving(device, "checkpoint"))
    job = cluster.cancel("job")
    assert not device.held()
    assert device.lines("checkpoint") == ["1"]
    assert checks_of(job) == {"processes": "GONE", "hooks": "GONE"}


def test_a_hook_runs_under_the_limits_of_the_jobs_caller(up, tmp_path):
    cluster = up(1)
    limited = cluster.cgroup("node1") / "limited"
    limited.mkdir()
    allstop(
        *("exec", "--cleanup-hook", "grep ^0:: /proc/self/cgroup >group", "--", "true"),
        env=cluster.socket("node1"),
        cwd=tmp_path,
        preexec_fn=lambda: (limited / "cgroup.procs").write_text("0"),
    )
    group = Path("/sys/fs/cgroup" + (tmp_path / "group").read_text().strip().removeprefix("0::"))
    assert group.parent == limited
    assert [path for path in limited.iterdir() if path.is_dir()] == []


def test_hooks_that_come_while_the_directory_is_missing_take_no_later_one_for_it(up, tmp_path):
    cluster = up(1, kill_timeout="10m")
    (work := tmp_path / "work").mkdir()
    run = ["run", "--job=job", "--nodes=node1", "--detach"]
    cluster(*run, "--", "sh", "-c", "touch pidfile; exec sleep 600", cwd=work)
    until((work / "pidfile").exists)
    shutil.rmtree(work)
    cluster("attach", "job", "--check-hook", "test ! -e pidfile")
    work.mkdir()
    assert "has taken the place of" in cluster("cancel", "job", code=4).stdout


@pytest.mark.parametrize("fate", ["removed", "made again", "moved", "moved and made again"])
def test_hooks_are_run_in_no_other_directory_than_the_jobs(up, tmp_path, fate):
    cluster = up(1, kill_timeout="10m")
    work = tmp_path / "work"
    work.mkdir()
    hooks = ["--check-hook", f"touch {tmp_path}/ran; test ! -e pidfile"]
    run = ["run", "--job", "job", "--nodes", "node1", "--detach", *hooks]
    cluster(*run, "--", "sh", "-c", "touch pidfile; exec sleep 600", cwd=work)
    until((work / "pidfile").exists)
    if fate.startswith("moved"):
        work.rename(tmp_path / "old")
    else:
        shutil.rmtree(work)
    if "again" in fate:
        work.mkdir()
    started = time.monotonic()
    done = cluster("cancel", "job", code=4)
    assert time.monotonic() - started < 30
    cause = "has taken the place of" if "again" in fate else "cannot enter"
    assert f'{cause} "{work}"' in done.stdout.replace("'", '"')
    assert "confirm-gone" in done.stderr
    assert checks_of(cluster.job("job")) == {"processes": "GONE", "hooks": "UNKNOWN"}
    assert not (tmp_path / "ran").exists()

    if fate.startswith("moved"):
        (tmp_path / "old/pidfile").unlink()
        (tmp_path / "old").rename(work)
        assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}


def test_hooks_stay_with_the_jobs_directory_when_a_link_to_it_moves_on(up, tmp_path):
    cluster = up(1)
    current = tmp_path / "current"
    for release in ("first", "second"):
        (tmp_path / release).mkdir()
    current.symlink_to("first")
    run = ["run", "--job", "job", "--nodes", "node1", "--detach", "--chdir", current]
    cluster(*run, "--stop-hook", "touch saved", "--", "sh", "-c", "touch up; exec sleep 600")
    until((current / "up").exists)
    current.unlink()
    current.symlink_to("second")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert list(tmp_path.glob("*/saved")) == [tmp_path / "first/saved"]


def test_a_cleanup_hook_whose_directory_is_gone_does_not_hold_up_the_end(way, tmp_path):
    flags, env = way
    work = tmp_path / "work"
    work.mkdir()
    hook = ["--cleanup-hook", f"touch {tmp_path}/ran"]
    run = Exec(*flags, *hook, "--", "rmdir", work, env=env, cwd=work)
    [warning] = run.end(0)["receipt"]["warnings"]
    assert "the hooks were not run" in warning
    assert not (tmp_path / "ran").exists()


def test_a_caller_whose_directory_was_removed_can_start_jobs(up, tmp_path, monkeypatch):
    cluster = up(1)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    (tmp_path / "work").rmdir()
    assert cluster("run", "--nodes", "node1", "--", "echo", "ran", cwd=".").stdout == "ran\n"
    run = Exec("--standalone", "--cleanup-hook", f"touch {tmp_path}/ran", "--", "true", cwd=".")
    [warning] = run.end(0)["receipt"]["warnings"]
    assert "directory was removed" in warning
    assert not (tmp_path / "ran").exists()


def test_hooks_run_where_the_job_did_if_it_could_not_enter_the_callers_directory(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    nobody.home.chmod(0o777)
    closed = cluster.work / "closed"
    closed.mkdir(mode=0o700)
    hook = ["--cleanup-hook", f"pwd >{nobody.home}/hook"]
    done = cluster("run", "--nodes", "node1", "--user", "daemon", *hook, "--", "pwd", cwd=closed)
    assert (nobody.home / "hook").read_text() == done.stdout != "/\n"


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_confirm_gone_ends_a_hook_that_hangs(up, tmp_path, containment):
    cluster = up(1, containment=containment, kill_timeout="500ms")
    device = Device(tmp_path / "device")
    cluster.start("job", check_hook=f"{leaving(device, 'deaf')}; sleep 600", hook_timeout="10m")
    cluster.cancel("job", code=4)
    until(lambda: device.lines("ready"))
    cluster("confirm-gone", "job", "--reason", "it hangs")
    device.wait_free()
