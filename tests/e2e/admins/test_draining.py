"""Taking a node out for repair, and back."""

import subprocess

from support.api import Code, connect, failure
from support.harness import STUBBORN, Device, allstop, outcomes, pause, resume, until


def test_a_drained_node_takes_no_job_of_any_kind_until_it_is_resumed(up, pb, tmp_path):
    cluster = up(2)
    running = cluster.start("running")
    shown = cluster("node", "drain", "node1", "--reason", "bad fan")
    assert "draining" in shown.stdout and "the jobs there run on" in shown.stderr
    assert running.all_held()
    parts = cluster.cancel("running")["parts"]
    assert [part["reusable"] for part in parts] == [False, True]

    cluster.kill("head", "node1")
    cluster.restart("head", "node1")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    node = cluster.node("node1")
    assert (node["reusable"], node["drain"]["reason"], node["drain"]["actor"]) == (
        False,
        "bad fan",
        "admin",
    )
    touch = ["--", "touch", tmp_path / "started"]
    for refused in (
        cluster("run", "--nodes", "node[1-2]", *touch, code=125),
        allstop("exec", *touch, env=cluster.socket("node1"), code=125),
    ):
        assert "node1 cannot take a job: drained by admin: bad fan" in refused.stderr
    create = pb.CreateJobRequest(job_id="reserved", spec=pb.JobSpec(nodes=["node1"]))
    reason = failure(pb.JobServiceStub(connect(cluster)).CreateJob, create)
    assert reason == (Code.FAILED_PRECONDITION, "NODE_DRAINED")
    assert not (tmp_path / "started").exists()

    assert "ready" in cluster("node", "resume", "node1").stdout
    cluster("node", "resume", "node[1-2]")
    allstop("exec", *touch, env=cluster.socket("node1"))
    assert (tmp_path / "started").exists()
    events = cluster.events("NODE_DRAINED") + cluster.events("NODE_RESUMED")
    assert [(e["nodes"], e["actor"], e["detail"]) for e in events] == [
        ("node1", "admin", "bad fan"),
        ("node1", "admin", ""),
    ]


def test_with_cancel_it_ends_the_jobs_there_and_waits_for_the_proof(up):
    cluster = up(3, ack_timeout="1s")
    there = cluster.start("there", nodes=["node1", "node2"])
    elsewhere = cluster.start("elsewhere", nodes=["node3"])
    drain = ["node", "drain", "node1", "--reason", "repair", "--cancel"]
    assert "would cancel there" in cluster(*drain, "--dry-run").stdout
    assert there.all_held() and cluster.node("node1")["reusable"]

    pause(agent := cluster.pid("node2"))
    assert "UNREACHABLE" in cluster(*drain, code=4).stdout
    assert there.held() == ["node2"]
    resume(agent)
    until(lambda: cluster(*drain, code=None).returncode == 0)
    assert there.held() == [] and elsewhere.all_held()
    job = cluster.job("there")
    assert set(outcomes(job).values()) == {"VERIFIED"} and job["cause"]["reason"] == "repair"
    cluster.kill("node1")
    until(lambda: "drained by admin: repair; no agent is connected" in cluster("nodes").stdout)


def test_a_leak_on_a_drained_node_can_still_be_adopted(up, tmp_path):
    cluster = up(1)
    device = Device(tmp_path / "device")
    with subprocess.Popen([STUBBORN, "deaf", device.path]) as leak:
        until(lambda: device.lines("ready"))
        cluster("node", "drain", "node1", "--reason", "leak")
        cluster("adopt", "--node", "node1", "--pid", leak.pid, "--job", "leak", "--grace", 0)
        cluster.cancel("leak")
        assert not device.held()


def test_a_mistake_drains_nothing(up):
    cluster = up(2)
    assert (
        "no node set has node3"
        in cluster("node", "drain", "node[2-3]", "--reason", "x", code=1).stderr
    )
    cluster("node", "drain", "node1", code=2)
    cluster("node", "drain", "node1", "--reason", " ", code=2)
    cluster("node", "drain", "node1", "--reason", "x", "--grace", 0, code=2)
    assert all(node["reusable"] for node in cluster.json("nodes")["nodes"])
