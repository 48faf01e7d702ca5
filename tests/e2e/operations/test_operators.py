"""The admin's commands: init, local, set, node and doctor."""

import json
import os
import subprocess

import pytest
from support.clouds.probe import toml_table
from support.harness import BIN, BUILD, allstop, outcomes, pause, until


def test_local_status_restart_and_down(up):
    cluster = up(2)
    status = cluster.status()
    assert status["head"].keys() == {"pid", "address"}
    assert [node.keys() for node in status["nodes"]] == [
        {"name", "agentPid", "socket", "power"}
    ] * 2
    assert "is up" in cluster.local("up", "--nodes", 1, code=1).stderr
    assert "still running" in cluster.local("restart", "head", code=1).stderr
    assert "no node 'node9'" in cluster.local("preempt", "node9", code=1).stderr
    cluster.local("preempt", "../head", code=2)

    devices = cluster.start("job", "hopper")
    group = cluster.cgroup("node1").parent
    cluster.local("down")
    assert devices.held() == []
    assert not group.exists()
    assert (cluster.pid("head"), cluster.power()) == (None, ["stopped"] * 2)
    cluster.local("up", "--nodes", 1)
    cluster("run", "--job", "job", "--nodes", "node1", "--", "true")


def test_local_up_overwrites_nothing_of_anyone_elses(confined_root, tmp_path):
    (tmp_path / "client.toml").write_text("mine")
    allstop("local", "up", "--dir", tmp_path, "--nodes", 1, code=1)
    assert [path.name for path in tmp_path.iterdir()] == ["client.toml"]


def test_a_local_cluster_works_in_a_deep_directory_with_odd_characters(confined_root, tmp_path):
    directory = tmp_path / ("d" * 120) / "a \"b\" 'c' é\\"
    export = allstop("local", "up", "--dir", directory, "--nodes", 1).stdout
    try:
        script = f"{export}{BIN}/allstop run --nodes node1 -- echo hello"
        assert subprocess.check_output(["sh", "-c", script], text=True) == "hello\n"
    finally:
        allstop("local", "down", "--dir", directory)


def test_sets_are_defined_changed_and_deleted(up):
    cluster = up(3)
    cluster.start("job", nodes=["node1"])
    assert "unfinished job" in cluster("set", "delete", "local", code=1).stderr
    assert (
        "unfinished job"
        in cluster("set", "update", "local", "--remove-nodes", "node[1-2]", code=1).stderr
    )
    assert "already in the set" in cluster("set", "create", "b", "--nodes", "node3", code=1).stderr
    cluster("set", "update", "local", "--remove-nodes", "node3")
    create = ["set", "create", "b", "--nodes", "node3", "--nodes", "far=i-123", "--lease", "2m"]
    assert cluster.json(*create) == cluster.json(*create)
    assert "different node set" in cluster("set", "create", "b", code=1).stderr
    cluster("run", "--nodes", "node3", "--", "true")
    assert "of one set" in cluster("run", "--nodes", "node[2-3]", "--", "true", code=125).stderr

    cluster("set", "update", "b", "--lease", "1500ms")
    cluster("set", "update", "b", "--add-nodes", "x[08-10]")
    cluster.kill("head")
    cluster.restart("head")
    shown = cluster.json("set", "show", "b")["nodeSet"]
    assert (shown["policy"]["lease"], shown["policy"]["ackTimeout"]) == ("1.500s", "30s")
    assert {"name": "far", "instanceId": "i-123"} in shown["members"]
    assert "far,node3,x[08-10]" in cluster("set", "list").stdout
    cluster("set", "delete", "b")
    assert [s["name"] for s in cluster.json("set", "list")["nodeSets"]] == ["local"]


def test_a_shorter_lease_does_not_end_running_jobs(up):
    cluster = up(1, lease="10m")
    devices = cluster.start("job", "plain")
    cluster(
        "wait", "job", "--timeout", "2s", code=125
    )  # Longer than the new lease, with no heartbeat.
    cluster("set", "update", "local", "--lease", "1500ms")
    cluster("wait", "job", "--timeout", "2s", code=125)
    assert devices.all_held()
    cluster.kill("head")
    devices.wait_free()


def test_a_node_that_leaves_an_armed_set_does_not_power_itself_off(up):
    cluster = up(2, fallback="terminate", lease=2, fence_delay=0)
    cluster.start("job", nodes=["node1"])
    cluster("set", "update", "local", "--remove-nodes", "node2")
    cluster("wait", "job", "--timeout", "5s", code=125)
    assert cluster.power() == ["on", "on"]


def test_set_fence_lets_ladders_end_and_asks_first(up):
    cluster = up(3)
    devices = cluster.start("job", "checkpoint", argument=1, grace="1m")
    fence = ["set", "fence", "local", "--nodes", "node[1-2]"]
    assert "stop, terminate or reboot" in cluster(*fence, "-y", code=2).stderr
    assert "-y" in cluster(*fence, "--action", "stop", code=2).stderr
    assert (
        cluster(*fence, "--action", "stop", "--dry-run").stdout
        == "would stop node[1-2] and cancel job\n"
    )
    assert devices.all_held()
    cluster(*fence, "--action", "stop", "-y", "--reason", "smoke")
    assert cluster.power() == ["stopped", "stopped", "on"]
    assert cluster.ended("job")["cause"]["actor"] == "admin"
    assert devices.lines("checkpoint") == [["1"]] * 3
    cluster("set", "fence", "local", "--action", "terminate", "-y")
    assert cluster.power() == ["terminated"] * 3


def test_set_fence_does_not_take_the_head_from_another_sets_jobs(up):
    cluster = up(2, head_on="node1")
    cluster("set", "update", "local", "--remove-nodes", "node2")
    cluster("set", "create", "other", "--nodes", "node2")
    cluster.start("job", nodes=["node2"])
    assert (
        "the set other needs it"
        in cluster("set", "fence", "local", "--action", "stop", "-y", code=1).stderr
    )
    assert cluster.power() == ["on", "on"]


def test_set_fence_works_with_head_and_agents_all_gone(up):
    cluster = up(2, fallback="terminate")
    devices = cluster.start("job", "daemon")
    cluster.kill("head", *cluster.nodes)
    response = cluster.json("set", "fence", "local", "-y")
    assert devices.held() == []
    assert [node["power"] for node in response["nodes"]] == ["TERMINATED"] * 2
    assert "[node_sets.other]" in cluster("set", "fence", "other", "-y", code=1).stderr

    (cluster.home("node2") / "power").write_text("smoking")
    assert "node2" in cluster("set", "fence", "local", "-y", "--timeout", "300ms", code=4).stderr


def test_set_fence_keeps_its_timeout_while_the_provider_hangs(up):
    cluster = up(1, fallback="stop")
    hang = ["sh", "-c", "sleep 600", "{instance}"]
    table = toml_table(
        "providers.slow", {"type": "command", "off": hang, "status": hang, "timeout": "10m"}
    )
    path = cluster.dir / "client.toml"
    path.write_text(path.read_text().replace('provider = "local"', 'provider = "slow"') + table)
    cluster("set", "fence", "local", "--direct", "-y", "--timeout", "1s", code=4)


def test_an_attestation_is_on_the_record_and_a_wrong_one_is_put_right(up):
    cluster = up(2, lease=20, ack_timeout="500ms")
    devices = cluster.start("job")
    confirm = ["node", "confirm-off", "node2"]
    cluster(*confirm, code=2)
    assert "is answering" in cluster(*confirm, "--reason", "a guess", code=1).stderr
    cluster.kill("node2")
    cluster(*confirm, "--reason", "I saw it burn")
    job = cluster.cancel("job")
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "ATTESTED"}
    assert "I saw it burn" in job["parts"][1]["receipt"]["checks"][0]["detail"]
    assert [(e["actor"], e["nodes"]) for e in cluster.events("NODE_ATTESTED")] == [
        ("admin", "node2")
    ]
    cluster.restart("node2")
    devices.wait_free(10)  # Half the lease.
    until(lambda: cluster.node("node2")["reusable"])


def test_doctor_passes_a_sound_cluster_and_harms_nothing(up):
    cluster = up(3, fallback="stop")
    devices = cluster.start("job", "plain")
    findings = cluster.json("doctor")["findings"]
    assert {finding["severity"] for finding in findings} == {"OK"}
    checks = {finding["check"] for finding in findings if finding["node"] == "node2"}
    assert checks == {"agent", "store", "containment", "provider", "power-off", "peers"}
    assert devices.all_held()
    assert cluster.power() == ["on"] * 3
    cluster.local("preempt", "node3")
    until(lambda: cluster.node("node3")["power"] == "STOPPED")
    assert "the node is off" in cluster("doctor").stdout


def test_doctor_warns_of_more_agents_than_a_restart_could_bring_back_within_a_lease(up):
    cluster = up(1, lease=2)
    cluster("set", "create", "swarm", "--nodes", "n[1-340]")
    swarm = [BUILD / "tests/swarm", cluster.status()["head"]["address"], cluster.dir / "ca", "340"]

    def warnings():
        findings = cluster.json("doctor", "--set", "local", code=None)["findings"]
        return [finding["detail"] for finding in findings if finding["check"] == "capacity"]

    assert warnings() == []
    with subprocess.Popen(swarm, stdin=subprocess.PIPE):
        assert "make it 2" in until(warnings, interval=0.5)[0]


def test_doctor_names_each_thing_that_would_fail(up):
    cluster = up(4, fallback="stop", lease=10)
    cluster.reconfigure("node1", lambda text: text.split("[power_off")[0])
    pause(cluster.pid("node4"))
    (cluster.home("node2") / "power").write_text("smoking")
    (cluster.cgroup("node3") / "cgroup.max.descendants").write_text("2")
    until(lambda: not cluster.node("node4")["connected"])
    findings = cluster.json("doctor", code=1)["findings"]
    assert {(f["node"], f["check"]) for f in findings if f["severity"] == "FAILURE"} == {
        ("node1", "power-off"),
        *(("node2", check) for check in ("provider", "power-off")),
        ("node3", "containment"),
        ("node4", "agent"),
        ("node4", "peers"),
    }


def test_events_follow_through_a_head_restart(up):
    cluster = up(1)
    events = cluster.spawn("events", "-f", "--job", "job", "-o", "json")
    cluster.start("job")
    assert json.loads(events.stdout.readline())["event"]["kind"] == "JOB_CREATED"
    cluster.kill("head")
    cluster.restart("head")
    cluster("cancel", "job")
    kinds = [json.loads(events.stdout.readline())["event"]["kind"] for _ in range(2)]
    assert kinds == ["JOB_CANCELLING", "JOB_ENDED"]


@pytest.mark.usefixtures("confined_root")
def test_the_demo_passes_its_own_checks():
    demo = subprocess.run(
        [BIN.parents[1] / "tests/demo"], capture_output=True, text=True, env=os.environ
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.count("train is CANCELLED: gone on 4 of 4 nodes") == 3


def test_programs_that_an_agent_starts_at_the_same_moment_do_not_hang(up):
    """For `doctor`, two of its threads do. The one child must need no lock of the other's."""
    cluster = up(1)
    for _ in range(40):
        assert "jobs can be started and killed" in cluster("doctor").stdout
