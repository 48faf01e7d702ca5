"""The fallback when the head is well and a node is not."""

import contextlib
import os

import pytest
from support.faults import StalledMount, run
from support.harness import PATIENCE, Device, nodes_where, outcomes, pause, resume, stays, until

QUICK = {"ack_timeout": "1s", "fence_delay": "500ms"}


def test_a_hung_agent_gives_4_under_kill_jobs_and_the_cancel_completes_when_it_returns(up):
    cluster = up(3, **QUICK)
    devices = cluster.start("job")
    pause(cluster.pid("node2"))
    job = cluster.cancel("job", code=4)
    assert job["state"] == "CANCELLING"
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "UNREACHABLE", "node3": "VERIFIED"}
    assert nodes_where(job, "reusable") == ["node1", "node3"]
    cluster("cancel", "job", "--timeout", "1500ms", code=4)  # Well past the fence delay.
    assert devices.held() == ["node2"]
    assert cluster.power() == ["on"] * 3

    resume(cluster.pid("node2"))
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert devices.held() == []


@pytest.mark.parametrize(("fallback", "power"), [("stop", "stopped"), ("terminate", "terminated")])
def test_a_hung_agent_takes_its_set_down(up, fallback, power):
    cluster = up(3, fallback=fallback, **QUICK)
    devices = cluster.start("job")
    bystander = cluster.start("bystander", "checkpoint", nodes=["node3"], grace="1m")
    pause(cluster.pid("node2"))
    job = cluster.cancel("job")
    assert devices.held() == []
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "FENCED", "node3": "VERIFIED"}
    assert nodes_where(job, "reusable") == []
    assert "cannot take a job" in cluster("run", "--nodes", "node3", "--", "true", code=125).stderr

    until(lambda: cluster.power() == [power] * 3)
    # A healthy node goes only when its ladders have ended.
    assert bystander.lines("checkpoint") == [["1"]]
    assert cluster.job("bystander")["cause"]["kind"] == "FENCING"


def test_the_scope_failed_nodes_spares_the_rest(up):
    cluster = up(3, fallback="stop", scope="failed-nodes", **QUICK)
    devices = cluster.start("job")
    bystander = cluster.start("bystander", nodes=["node3"])
    pause(cluster.pid("node2"))
    job = cluster.cancel("job")
    assert devices.held() == []
    assert outcomes(job)["node2"] == "FENCED"
    assert nodes_where(job, "reusable") == ["node1", "node3"]
    stays(lambda: cluster.power() == ["on", "stopped", "on"] and bystander.all_held(), 1)

    cluster.restart("node2")
    cluster("run", "--nodes", "node[1-3]", "--", "true")


def test_an_agent_that_returns_within_the_fence_delay_saves_the_set(up):
    cluster = up(2, fallback="stop", ack_timeout="500ms", fence_delay="4s")
    cluster.start("job")
    pause(cluster.pid("node2"))
    cluster("cancel", "job", "--detach")
    until(lambda: outcomes(cluster.job("job"))["node2"] == "UNREACHABLE")
    assert nodes_where(cluster.job("job"), "fencePending") == ["node1", "node2"]
    resume(cluster.pid("node2"))
    assert nodes_where(cluster.ended("job"), "reusable") == ["node1", "node2"]
    stays(lambda: cluster.power() == ["on", "on"], 4.5)


def test_a_node_that_is_silent_for_its_lease_loses_its_jobs_with_no_cancel(up):
    cluster = up(2, lease="2s", fallback="stop", **QUICK)
    devices = cluster.start("job")
    cluster.kill("node2")
    job = cluster.ended("job")
    assert devices.held() == []
    assert (job["cause"]["kind"], job["cause"]["node"]) == ("NODE_LOST", "node2")
    until(lambda: cluster.power() == ["stopped"] * 2)


def test_skypilot_1998_a_worker_is_preempted_and_the_rest_stay_up(up):
    cluster = up(4, head_on="node1", fallback="terminate", **QUICK)
    devices = cluster.start("job", "daemon")
    cluster.local("preempt", "node3")
    job = cluster.cancel("job")
    assert devices.held() == []
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED") | {"node3": "FENCED"}
    assert nodes_where(job, "reusable") == ["node1", "node2", "node4"]
    assert nodes_where(job, "fencePending") == []
    stays(lambda: cluster.power() == ["on", "on", "stopped", "on"], 2)
    cluster("run", "--nodes", "node[1-2,4]", "--", "true")


def test_the_head_fences_its_own_node_last_and_answers_first(up):
    cluster = up(3, head_on="node1", fallback="stop", **QUICK)
    devices = cluster.start("job")
    pause(cluster.pid("node3"))
    job = cluster.cancel("job")
    assert devices.held() == []
    assert (outcomes(job)["node3"], job["parts"][0]["power"]) == ("FENCED", "ON")
    until(lambda: cluster.power()[0] == "stopped")
    assert cluster.power() == ["stopped"] * 3

    # The stored fence was for the boot before.
    cluster.restart("node1", "head")
    cluster("run", "--nodes", "node1", "--", "true")
    stays(lambda: cluster.power()[0] == "on", 2)


def test_a_head_on_a_node_that_may_go_serves_no_other_set(up):
    cluster = up(1, head_on="node1", fallback="stop")
    assert "cannot also serve" in cluster("set", "create", "other", "--nodes", "x", code=1).stderr


def test_an_elastic_job_goes_on_without_a_lost_node(up):
    cluster = up(3, fallback="stop", scope="failed-nodes", **QUICK)
    devices = cluster.start("job", on_node_lost="continue")
    cluster.local("preempt", "node2")
    until(lambda: outcomes(cluster.job("job"))["node2"] == "FENCED")
    stays(lambda: devices.held() == ["node1", "node3"], 1)
    job = cluster.job("job")
    assert (job["state"], job["parts"][1]["lost"]["kind"]) == ("RUNNING", "NODE_LOST")
    cluster("set", "update", "local", "--scope", "node-set", code=1)
    cluster("cancel", "job")
    assert devices.held() == []
    cluster("set", "update", "local", "--scope", "node-set")
    assert (
        "(node-set); on head lost cancel; lease "
        in cluster.events("NODE_SET_CHANGED")[-1]["detail"]
    )
    cluster("run", "--nodes", "node1", "--on-node-lost", "continue", "--", "true", code=125)


@pytest.fixture
def stalled(up, tmp_path):
    """Depends on `up`, so that it lets go before the cluster is taken down."""
    mount = StalledMount(tmp_path / "stalled")
    yield mount
    mount.release()


def start_unkillable(cluster, stalled):
    """node1 gets stuck on the mount with its device open, and node2 just sleeps."""
    device = Device(cluster.work / "device")
    script = "[ $ALLSTOP_NODE = node1 ] || exec sleep 600; "
    script += f"exec 3>{device.path}; flock -s 3; exec cat {stalled.path}/file"
    cluster.shell("job", script, "node[1-2]", grace="100ms")
    stalled.catch()
    return device


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_a_survivor_in_a_pid_namespace_outlasts_its_first_process(up, stalled, containment):
    cluster = up(1, kill_timeout="500ms", containment=containment)
    device = Device(cluster.work / "device")
    inside = f"(exec 3>{device.path}; flock -s 3; exec cat {stalled.path}/file); true"
    cluster.shell("job", f"unshare --pid --fork sh -c '{inside}'", grace="100ms")
    stalled.catch()
    job = cluster.cancel("job", code=5)
    assert device.held()
    assert [one["name"] for one in job["parts"][0]["receipt"]["survivors"]] == ["cat"]


def test_a_survivor_is_named_and_its_node_quarantined_until_it_goes(up, stalled):
    cluster = up(2, kill_timeout="500ms")
    device = start_unkillable(cluster, stalled)
    job = cluster.cancel("job", code=5)
    assert device.held()
    assert (job["state"], outcomes(job)) == ("CANCELLING", {"node1": "STUCK", "node2": "VERIFIED"})
    [survivor] = job["parts"][0]["receipt"]["survivors"]
    assert (survivor["name"], survivor["state"]) == ("cat", "D")
    assert survivor["waitChannel"]
    assert (
        f"pid {survivor['pid']} (cat), state D" in cluster("cancel", "job", "none", code=5).stdout
    )

    # The agent goes on answering, also after a restart.
    cluster.kill("node1")
    cluster.restart("node1")
    assert "quarantined" in cluster("run", "--nodes", "node1", "--", "true", code=125).stderr
    cluster("run", "--nodes", "node2", "--", "true")

    stalled.release()
    assert outcomes(cluster.ended("job"))["node1"] == "VERIFIED"
    assert not device.held()
    cluster("run", "--nodes", "node1", "--", "true")


def test_nhc_156_a_process_whose_memory_cannot_be_read_does_not_hang_the_agent(up, stalled):
    cluster = up(2, kill_timeout="500ms")
    device = start_unkillable(cluster, stalled)
    pid = cluster.json("who", "--device", device.path)["holders"][0]["pid"]
    # Opening a FIFO blocks, as reading these does while a stuck process holds its memory lock.
    os.mkfifo(fifo := cluster.work / "fifo")
    with contextlib.ExitStack() as mounts:
        for name in ("cmdline", "environ", "maps", "smaps", "smaps_rollup"):
            run("mount", "--bind", fifo, f"/proc/{pid}/{name}")
            mounts.callback(run, "umount", "--lazy", f"/proc/{pid}/{name}")
        [survivor] = cluster.cancel("job", code=5)["parts"][0]["receipt"]["survivors"]
        assert (survivor["pid"], survivor["name"]) == (pid, "cat")
        cluster("who", "--nodes", "node1", "--device", "/dev/zero", "--timeout", "1s", code=4)
        assert "cgroup" in cluster("doctor", code=None).stdout
        assert cluster.node("node1")["connected"] and device.held()


def test_a_survivor_is_fenced_but_not_called_gone_while_the_power_off_lasts(up, stalled):
    cluster = up(2, kill_timeout="500ms", fallback="stop", scope="failed-nodes", **QUICK)
    device = start_unkillable(cluster, stalled)
    cluster("cancel", "job", "--detach")
    until(lambda: cluster.node("node1")["power"] == "STOPPING")
    job = cluster.cancel("job", "--timeout", "1s", code=5)
    assert device.held()
    assert nodes_where(job, "fencePending") == ["node1"]
    stalled.release()
    assert outcomes(cluster.cancel("job", "--timeout", PATIENCE))["node1"] == "FENCED"
    assert not device.held()
    assert cluster.power() == ["stopped", "on"]


def test_without_the_head_only_a_node_with_survivors_powers_off_under_failed_nodes(up, stalled):
    cluster = up(
        2, lease="2s", kill_timeout="500ms", fallback="stop", scope="failed-nodes", **QUICK
    )
    start_unkillable(cluster, stalled)
    cluster.kill("head")
    until(lambda: cluster.pid("node1") is None)
    stalled.release()
    until(lambda: cluster.power()[0] == "stopped")
    stays(lambda: cluster.power() == ["stopped", "on"], 2)
