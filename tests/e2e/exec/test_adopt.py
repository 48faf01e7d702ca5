"""`allstop adopt`."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from support.api import Code, connect, failure
from support.harness import STUBBORN, Device, kill, outcomes, until


@pytest.fixture
def stray(confined_root, tmp_path):
    """stray(name, mode) starts a workload that Allstop knows nothing of."""
    started = []

    def start(name, mode):
        device = Device(tmp_path / name)
        started.append(subprocess.Popen([STUBBORN, mode, device.path], start_new_session=True))
        until(lambda: device.lines("ready"))
        return started[-1], device

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("mode", ["new-session", "respawn", "wide", "fork-on-signal"])
def test_an_adopted_tree_can_be_cancelled_and_its_receipt_says_so(up, stray, mode):
    cluster = up(2)
    process, device = stray("device", mode)
    _, bystander = stray("bystander", "plain")
    job = cluster("adopt", "--node", "node2", "--pid", process.pid).stdout.strip()
    assert device.held()
    assert "adopted" in cluster("cancel", job, "--grace", "200ms").stdout
    assert not device.held()
    assert bystander.held()
    ended = cluster.job(job)
    assert (outcomes(ended), ended["owner"]) == ({"node2": "VERIFIED"}, "admin")
    assert ended["parts"][0]["receipt"]["adopted"]


def test_a_repeated_request_does_not_succeed_if_the_first_was_called_off(up, pb, stray):
    cluster = up(1)
    process, device = stray("device", "plain")
    request = pb.AdoptProcessRequest(
        job_id="job", request_id="one", pid=process.pid, spec={"nodes": ["node1"]}
    )
    with closing(sqlite3.connect(cluster.home("node1") / "state/agent.db")) as store:
        store.execute("begin immediate")  # The agent adopts nothing before its record is written.
        first = pb.JobServiceStub(connect(cluster)).AdoptProcess.future(request)
        until(lambda: cluster("status", "job", code=None).returncode == 0)
        cluster.stop("head")
        until(lambda: "head" in cluster.log("node1").read_text().split("connected to the head")[-1])
    assert first.exception()
    cluster.restart("head")
    cluster.ended("job")
    code, _ = failure(pb.JobServiceStub(connect(cluster)).AdoptProcess, request)
    assert code == Code.FAILED_PRECONDITION and device.held()


def test_an_adopted_job_ends_with_its_root_and_survives_its_keeper(up, stray):
    cluster = up(1)
    process, device = stray("device", "new-session")
    cluster("adopt", "--node", "node1", "--pid", process.pid, "--job", "job", "--grace", "100ms")
    kill(*cluster.keepers("node1"))
    process.kill()
    assert cluster.ended("job")["state"] == "FAILED"
    assert not device.held()


def test_what_must_not_be_killed_is_not_adopted(up, stray):
    cluster = up(1)
    devices = cluster.start("job")
    [managed] = next(cluster.cgroup("node1").rglob("job-job/cgroup.procs")).read_text().split()
    gone = subprocess.Popen(["true"])
    gone.wait()

    def refusal(pid, *flags, node="node1", code=1):
        return cluster("adopt", "--node", node, "--pid", pid, *flags, code=code).stderr

    assert "the system's own" in refusal(1)
    assert "Allstop's own" in refusal(cluster.pid("node1"))
    assert "Allstop's own" in refusal(cluster.pid("head"))
    assert "already belongs to the job job" in refusal(managed)
    assert "has no process" in refusal(gone.pid)
    assert "not a number" in refusal(0, code=2)
    process, device = stray("device", "plain")
    assert "no node set has node9" in refusal(process.pid, node="node9")
    assert "is taken" in refusal(process.pid, "--job", "job")
    assert [job["id"] for job in cluster.json("list")["jobs"]] == ["job"]
    assert devices.all_held()
    assert device.held()


def test_an_agent_without_cgroups_cannot_adopt(up, stray):
    cluster = up(1, containment="subreaper")
    process, _ = stray("device", "plain")
    done = cluster("adopt", "--node", "node1", "--pid", process.pid, code=1)
    assert "only a cgroup can hold" in done.stderr


@pytest.mark.parametrize("moves", ["before", "after"])
def test_a_child_in_another_cgroup_that_later_daemonizes_is_found(up, tmp_path, moves):
    cluster = up(1)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    move, wait = f"echo 0 >{outside}/cgroup.procs", "touch up; until [ -e go ]; do sleep 0.02; done"
    steps = f"{move}; {wait}" if moves == "before" else f"{wait}; {move}"
    child = f"{steps}; setsid -f env -i {STUBBORN} daemon {device.path}"
    root = subprocess.Popen(["sh", "-c", f"sh -c '{child}'; exec sleep 600"], cwd=tmp_path)
    until((tmp_path / "up").exists)
    cluster("adopt", "--node", "node1", "--pid", root.pid, "--job", "job", "--grace", "100ms")
    (tmp_path / "go").touch()
    until(lambda: device.lines("ready"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()
    root.wait()


@pytest.mark.parametrize("keeper", ["lives", "is killed"])
def test_a_child_in_another_cgroup_is_found_though_it_resets_its_limits(up, tmp_path, keeper):
    """`su` and `runuser` do that, through PAM."""
    cluster = up(1)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    daemon = f"prlimit --locks=unlimited setsid -f {STUBBORN} daemon {device.path}"
    wait = "touch up; until [ -e go ]; do sleep 0.02; done"
    child = f"echo 0 >{outside}/cgroup.procs; {wait}; exec {daemon}"
    root = subprocess.Popen(["sh", "-c", f"sh -c '{child}'; exec sleep 600"], cwd=tmp_path)
    until((tmp_path / "up").exists)
    cluster("adopt", "--node", "node1", "--pid", root.pid, "--job", "job", "--grace", "100ms")
    if keeper == "is killed":
        cluster.kill("node1")
        kill(*cluster.keepers("node1"))
    (tmp_path / "go").touch()
    until(lambda: device.lines("ready"))
    if keeper == "is killed":
        cluster.restart("node1")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()
    assert [path for path in outside.iterdir() if path.is_dir()] == []
    root.wait()


def test_the_hooks_of_an_adopted_process_run_in_its_directory(up, tmp_path):
    cluster = up(1, kill_timeout="200ms")
    (tmp_path / "pidfile").touch()
    root = subprocess.Popen(["sleep", "600"], cwd=tmp_path)
    cluster("adopt", "--node", "node1", "--pid", root.pid, "--job", "job", "--grace", "100ms")
    cluster("attach", "job", "--check-hook", "test ! -e pidfile")
    cluster("cancel", "job", code=5)
    root.wait()


@pytest.mark.parametrize(("hooks", "code"), [([], 0), (["--kill-hook", "true"], 4)])
def test_hooks_that_run_without_shims_are_a_doubt(up, stray, tmp_path, hooks, code):
    cluster = up(1)
    cluster.shell("first", 'echo "$ALLSTOP_DOORS" >runtime')
    cluster.ended("first")
    directories = Path((tmp_path / "runtime").read_text().strip()).parent
    process, device = stray("device", "plain")
    # That leaves room for the part's directory and its socket.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=5", "none", directories], check=True)
    try:
        job = cluster("adopt", "--node", "node1", "--pid", process.pid).stdout.strip()
        if hooks:
            cluster("attach", job, *hooks)
        said = cluster("cancel", job, code=code).stdout
    finally:
        subprocess.run(["umount", "--lazy", directories], check=True)
    assert ("while their shims were missing" in said) == bool(hooks) and not device.held()
