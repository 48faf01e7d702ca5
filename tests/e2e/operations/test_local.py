"""Local clusters without root, and parts that are outside their machine's cgroup."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import (
    PATIENCE,
    ROOT,
    STUBBORN,
    Cluster,
    Device,
    Devices,
    Exec,
    kill,
    outcomes,
    pause,
    until,
)

QUICK = {"ack_timeout": "1s", "fence_delay": 0}


class OwnCluster(Cluster):
    """The cluster of an ordinary user, who may write to no cgroup."""

    def __init__(self, _directory, nodes, user, **options):
        self.user = user
        super().__init__(user.home, nodes, **options)

    def __call__(self, *arguments, **options):
        return self.user(*arguments, env=self.env, **options)

    def local(self, verb, *arguments, **options):
        return self.user("local", verb, "--dir", self.dir, *arguments, **options)

    def start(self, job, mode="hopper"):
        self.shell(
            job,
            f"exec {self.user.programs}/stubborn {mode} {job}-$ALLSTOP_NODE",
            ",".join(self.nodes),
            grace="200ms",
        )
        devices = Devices({node: Device(self.work / f"{job}-{node}") for node in self.nodes})
        until(lambda: all(devices.lines("ready")))
        return devices


def stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def parent(pid):
    return int(stat(pid)[1])


def processes_of(user):
    found = set()
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if path.stat().st_uid == user.ID and stat(path.name)[0] != "Z":
                found.add(int(path.name))
    return found


@pytest.fixture
def own(nobody, up):
    """Like `up`, for an ordinary user, who also has a process that must come to no harm."""
    bystander = subprocess.Popen(["sleep", "600"], **nobody.identity)
    yield lambda nodes, **options: up(nodes, kind=OwnCluster, user=nobody, **options)
    state = stat(bystander.pid)[0]
    bystander.kill()
    bystander.wait()
    assert state == "S"


def test_an_ordinary_user_restarts_preempts_and_ends_a_cluster(own, nobody):
    before = processes_of(nobody)
    cluster = own(2)
    assert "is up" in cluster.local("up", "--nodes", 1, code=1).stderr
    assert "still running" in cluster.local("restart", "node1", code=1).stderr
    devices = cluster.start("job")
    cluster.kill("head", "node1")
    cluster.restart("head", "node1")
    assert devices.all_held()

    # The job is below the first agent's subreaper, and the new agent below another.
    pause(cluster.pid("head"))
    cluster.local("preempt", "node1")
    assert (devices.held(), cluster.pid("node1")) == (["node2"], None)
    assert cluster.power() == ["stopped", "on"]
    cluster.kill("head")
    cluster.restart("node1", "head")
    assert set(outcomes(cluster.cancel("job")).values()) <= {"VERIFIED", "FENCED"}

    devices = cluster.start("second")
    cluster.local("down")
    assert devices.held() == []
    assert (cluster.pid("head"), cluster.power()) == (None, ["stopped"] * 2)
    until(lambda: processes_of(nobody) <= before)
    assert "is down" in cluster.local("restart", "head", code=1).stderr
    cluster.local("up", "--nodes", 1)


def test_an_ordinary_users_head_fences_its_own_node_too(own):
    cluster = own(2, fallback="terminate", head_on="node1", **QUICK)
    devices = cluster.start("job")
    pause(cluster.pid("node2"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED", "node2": "FENCED"}
    assert devices.held() == []
    until(lambda: cluster.power() == ["terminated"] * 2)
    assert cluster.pid("head") is None
    assert "terminated" in cluster.local("restart", "node2", code=1).stderr


def test_a_machine_whose_subreaper_was_killed_is_not_called_off(own, nobody):
    before = processes_of(nobody)
    cluster = own(1)
    devices = cluster.start("job", "deaf")
    kill(parent(cluster.pid("node1")))
    assert "may have got away" in cluster.local("preempt", "node1", code=1).stderr
    assert cluster.power() == ["on"]
    assert "may have got away" in cluster.local("down").stderr
    assert devices.held() == []
    until(lambda: processes_of(nobody) <= before)


def test_an_ordinary_user_cannot_insist_on_cgroups(nobody):
    up = ["local", "up", "--dir", "cluster", "--nodes", 1, "--containment", "cgroup"]
    assert "needs root" in nobody(*up, code=1).stderr
    assert list(nobody.home.iterdir()) == []


def test_the_demo_passes_its_own_checks_for_an_ordinary_user(nobody):
    for folder in ("tests", "build"):
        (nobody.home / folder).mkdir()
    (nobody.home / "build/bin").symlink_to(nobody.programs)
    script = shutil.copy(ROOT / "tests/demo", nobody.home / "tests")
    demo = subprocess.run(
        [script], capture_output=True, text=True, timeout=3 * PATIENCE, **nobody.identity
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.count("train is CANCELLED: gone on 4 of 4 nodes") == 3


def test_another_user_reaches_the_socket_whatever_the_umask(nobody, up):
    (nobody.home / "cluster").mkdir(0o755)
    umask = os.umask(0o077)
    try:
        cluster = up(1, kind=lambda _, nodes: Cluster(nobody.home, nodes))
    finally:
        os.umask(umask)
    nobody("exec", "--", "true", env=cluster.socket("node1"))


@pytest.fixture(params=["cgroup", "subreaper", "ordinary user"])
def with_exec(request, nobody, up, own):
    """with_exec(**flags) gives a one-node cluster, and the device of an `allstop exec` on it."""
    started = []

    def start(**options):
        user = nobody if request.param == "ordinary user" else None
        cluster = own(1, **options) if user else up(1, containment=request.param, **options)
        device = Device(cluster.work / "device")
        command = ["--", nobody.programs / "stubborn", "hopper", device.path]
        env = cluster.socket("node1")
        started.append(Exec("--job", "job", "--grace", 600, *command, env=env, user=user))
        until(lambda: device.lines("ready"))
        return cluster, device

    yield start
    for process in started:
        process.kill()
        process.wait()


def cgroups():
    return set(Path("/sys/fs/cgroup").glob("*/"))


def test_fencing_kills_what_exec_started(with_exec):
    cluster, device = with_exec(fallback="stop", **QUICK)
    pause(cluster.pid("node1"))
    assert outcomes(cluster.cancel("job")) == {"node1": "FENCED"}
    assert not device.held()


def test_down_kills_what_exec_started_and_removes_its_cgroup(with_exec):
    before = cgroups()
    cluster, device = with_exec()
    assert cluster.local("down").stderr == ""
    assert not device.held()
    assert cgroups() == before


def test_a_machine_that_powers_itself_off_kills_what_exec_started(with_exec):
    cluster, device = with_exec()
    agent = Path(f"/proc/{cluster.pid('node1')}/exe").readlink()
    off = f"{agent} --config {cluster.config('node1')} --power-off stop --instance node1"
    cluster.shell("off", f"until [ -e go ]; do sleep 0.02; done; exec {off}")
    (cluster.work / "go").touch()
    until(lambda: cluster.power() == ["stopped"])
    assert not device.held()


def test_a_machine_is_not_off_while_what_exec_started_lives(with_exec):
    cluster, device = with_exec()
    # Only the switch and the daemons go, as if the power-off had died halfway.
    (cluster.home("node1") / "power").write_text("stopped")
    pause(agent := cluster.pid("node1"))
    for pid in Path(f"/proc/{agent}/task/{agent}/children").read_text().split():
        kill(int(pid))
    kill(agent)
    assert (cluster.power(), device.held()) == (["on"], True)
    cluster.local("preempt", "node1")
    assert (cluster.power(), device.held()) == (["stopped"], False)


def test_a_machine_with_a_killed_reaper_is_not_called_off(up, tmp_path):
    cluster = up(1, containment="subreaper")
    script = f"echo $PPID >{tmp_path}/reaper; exec {STUBBORN} deaf {tmp_path}/device"
    caller = Exec("--grace", 600, "--", "sh", "-c", script, env=cluster.socket("node1"))
    device = Device(tmp_path / "device")
    until(lambda: device.lines("ready"))
    kill(int((tmp_path / "reaper").read_text()))
    assert "may have got away" in cluster.local("preempt", "node1", code=1).stderr
    assert cluster.power() == ["on"]
    device.wait_free()
    caller.kill()
    caller.wait()


def test_powering_off_kills_the_hooks_of_an_exec(up, tmp_path):
    before = cgroups()
    cluster = up(1)
    device = Device(tmp_path / "device")
    flags = ["--job=job", "--grace=600", f"--stop-hook={STUBBORN} deaf {device.path}"]
    script = f"touch {tmp_path}/up; sleep 600"
    caller = Exec(*flags, "--", "sh", "-c", script, env=cluster.socket("node1"))
    until((tmp_path / "up").exists)
    cluster("cancel", "job", "--detach")
    until(lambda: device.lines("ready"))
    cluster.local("preempt", "node1")
    assert not device.held()
    caller.kill()
    caller.communicate()
    cluster.local("down")
    assert cgroups() == before


def test_powering_off_kills_an_adopted_process(up, tmp_path):
    before = cgroups()
    cluster = up(1)
    device = Device(tmp_path / "device")
    stranger = subprocess.Popen([STUBBORN, "deaf", device.path])
    until(lambda: device.lines("ready"))
    cluster("adopt", "--node", "node1", "--pid", stranger.pid)
    cluster.local("preempt", "node1")
    assert not device.held()
    assert stranger.wait() == -9
    assert cgroups() - before == {cluster.cgroup("node1").parent}
