"""Jobs that join a PID namespace, as `apptainer exec instance://` and `lxc-attach` do.

An orphan in there goes to the namespace's first process, and not to the job's subreaper.
"""

import subprocess
from pathlib import Path

import pytest
from support.harness import BIN, STUBBORN, Device, Exec, until


@pytest.fixture
def enter(confined_root, tmp_path):
    """The command that joins a namespace, whose own process has to stay."""
    own = Device(tmp_path / "own")
    # The shell reaps the orphans.
    command = ["unshare", "--pid", "--kill-child", "sh", "-c", f"{STUBBORN} plain {own.path}; :"]
    with subprocess.Popen(command) as unshare:
        until(lambda: own.lines("ready"))
        first = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text().strip()
        yield f"nsenter --pid --target {first}"
        stayed = own.held()
        unshare.kill()
    assert stayed


# The first is orphaned by the polite signal, and the second long before.
WORKERS = ["{} & wait", "{} & exit"]


@pytest.mark.parametrize("worker", WORKERS)
@pytest.mark.parametrize("grace", ["0", "200ms"])
def test_a_tree_without_a_cgroup_ends_them(enter, tmp_path, worker, grace):
    device = Device(tmp_path / "device")
    script = f"{enter} sh -c '{worker.format(f'{STUBBORN} deaf {device.path}')}'; exec sleep 600"
    run = Exec(
        "--standalone", "--containment=subreaper", "--grace", grace, "--", "sh", "-c", script
    )
    until(lambda: device.lines("ready"))
    run.terminate()
    assert run.end(run.wait())["outcome"] == "VERIFIED"
    assert not device.held()


@pytest.mark.parametrize("worker", WORKERS)
def test_so_does_one_whose_cgroup_they_have_left(up, enter, tmp_path, worker):
    cluster = up(1)
    (outside := cluster.cgroup("node1") / "outside").mkdir()
    device = Device(tmp_path / "device")
    inside = f"echo 0 >{outside}/cgroup.procs; " + worker.format(f"{STUBBORN} deaf {device.path}")
    cluster.shell("job", f"{enter} sh -c '{inside}'; exec sleep 600")
    until(lambda: device.lines("ready"))
    cluster("cancel", "job", "--grace", "200ms")
    assert not device.held()


def test_a_worker_that_keeps_changing_its_pid_is_not_overlooked(enter, tmp_path):
    """Each one inherits the lock on the device."""
    device = Device(tmp_path / "device")
    (tmp_path / "hop").write_text("[ -e stop ] || sh hop &\n")
    script = f"exec 9>>{device.path} >/dev/null 2>&1; flock --shared 9; {enter} sh hop; sleep 0.1"
    flags = ["--standalone", "--containment=subreaper", "--grace=0", "--kill-timeout=500ms"]
    for _ in range(8):
        code = Exec(*flags, "--", "sh", "-c", script, cwd=tmp_path).wait()
        assert code == 125 or not device.held()
        (tmp_path / "stop").touch()
        until(lambda: not device.held())
        (tmp_path / "stop").unlink()


@pytest.mark.parametrize("containment", ["subreaper", "cgroup"])
def test_an_inner_exec_ends_its_own_and_not_the_outer_jobs(enter, tmp_path, containment):
    inner, outer = Device(tmp_path / "inner"), Device(tmp_path / "outer")
    (outside := Path("/sys/fs/cgroup/outside")).mkdir(exist_ok=True)
    (tmp_path / "worker").write_text(
        f"""echo 0 >{outside}/cgroup.procs
        {STUBBORN} deaf $1 >/dev/null 2>&1 &
        until [ -s $1.ready ]; do sleep 0.01; done"""
    )
    flags = ["--standalone", f"--containment={containment}", "--grace=0"]
    script = f"""{enter} sh worker outer
        {BIN}/allstop exec {" ".join(flags)} -- {enter} sh worker inner && touch done
        exec sleep 600"""
    run = Exec(*flags, "--", "sh", "-c", script, cwd=tmp_path)
    until((tmp_path / "done").exists)
    assert outer.held() and not inner.held()
    run.terminate()
    run.end(137)
    assert not outer.held()
    outside.rmdir()


def test_sudo_drops_the_mark_so_a_command_that_detaches_is_a_doubt(enter):
    receipt = Exec("--standalone", "--", "sh", "-c", f"sudo {enter} sh -c 'true &'").end(125)
    assert "unfollowed:sudo nsenter" in str(receipt)
