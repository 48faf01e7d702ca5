"""Fences in a whole cluster, through each kind of provider and through their failures."""

import pytest
from support.clouds.probe import need
from support.fencing import Lab, give_each_node_a_set, hang_and_cancel, use_provider
from support.gpus import EVERY_CALL, GIB, UNKNOWN_ERROR, start
from support.harness import BIN, outcomes, pause, resume, stays, until


def preempt_command(cluster, node):
    return [str(BIN / "allstop"), "local", "preempt", "--dir", str(cluster.dir), node]


@pytest.mark.parametrize("fallback", ["stop", "terminate"])
@pytest.mark.parametrize("kind", ["aws", "gcp", "azure"])
def test_a_cloud_fences_the_set_and_nothing_else(up, request, kind, fallback):
    cluster = up(2)
    cloud = request.getfixturevalue({"aws": "ec2", "gcp": "gcloud", "azure": "az"}[kind])
    ids = [cloud.launch(node, when_off=preempt_command(cluster, node)) for node in cluster.nodes]
    bystander = cloud.launch("node3")
    running = cloud.power(bystander)
    use_provider(cluster, cloud.provider(), ids, "--fallback", fallback)
    devices = cluster.start("job")
    pause(cluster.pid("node2"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED", "node2": "FENCED"}
    assert devices.held() == []
    wanted = {"stop": "STOPPED", "terminate": "TERMINATED"}[fallback]
    until(lambda: [node["power"] for node in cluster.json("nodes")["nodes"]] == [wanted] * 2)
    assert [cloud.power(id) == running for id in (*ids, bystander)] == [False, False, True]


def test_a_fence_agent_fences_and_is_not_believed_while_the_node_answers(up, tmp_path):
    cluster = up(2)
    switches = [tmp_path / node for node in cluster.nodes]
    for switch in switches:
        switch.write_text("on")
    keys = {
        "type": "fence-agent",
        "program": [need("fence_dummy")],
        "instance_option": "status_file",
    }
    use_provider(cluster, keys, switches, "--fallback", "stop")
    devices = cluster.start("job")
    cluster.local("preempt", "node2")  # fence_dummy's machines are only files.
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED", "node2": "FENCED"}
    assert devices.held() == []
    until(lambda: [switch.read_text() for switch in switches] == ["off", "off"])
    until(lambda: "is the instance id right?" in cluster.node("node1")["problem"])
    assert cluster.node("node1")["power"] == "ON"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("throttled", "limit exceeded"),
        ("expired", "has expired"),
        ("garbage", "their heads"),
        ("hang", "did not finish"),
    ],
)
def test_a_failing_provider_shows_and_is_retried_across_a_head_restart(up, fault, message):
    cluster = up(2)
    # From the start: a head that knew the node's launch would wait to compare it.
    failing = {"off": "throttled" if fault == "garbage" else fault, "status": fault}
    lab = Lab(cluster, "--fallback", "stop", failing=failing)
    devices = hang_and_cancel(cluster, "node2")
    until(lambda: lab.count("stop node2") >= 2)
    assert outcomes(cluster.cancel("job", "--timeout", "0", code=4))["node2"] == "UNREACHABLE"
    assert message in cluster.json("set", "show", "local")["nodeSet"]["providerError"]
    assert cluster.events("FENCE_FAILED")
    assert devices.held() == ["node2"]
    # Nobody has said that node2 is on, so it may just have been preempted.
    assert lab.count("stop node1") == 0

    cluster.kill("head")
    lab.mend()
    cluster.restart("head")
    assert outcomes(cluster.ended("job"))["node2"] == "FENCED"
    assert devices.held() == []


def test_a_request_that_was_taken_is_no_evidence(up):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "stop")
    lab.fail("off", "garbage")  # Exits with 0, and does nothing.
    devices = hang_and_cancel(cluster, "node1")
    until(lambda: lab.count("stop node1"))
    assert cluster.cancel("job", "--timeout", "1s", code=4)["parts"][0]["fencePending"]
    assert devices.all_held()
    assert "being fenced" in cluster("run", "--nodes", "node1", "--", "true", code=125).stderr


@pytest.mark.parametrize("why", ["a failed check", "an admin"])
def test_a_node_that_is_fenced_alone_takes_no_other_along_as_it_shuts_down(up, driver, why):
    cluster = up(2)
    lab = Lab(cluster, "--fallback", "stop")
    cluster("set", "update", "local", "--ack-timeout", "3s", "--kill-timeout", "2s")
    lab.fail("off", "garbage")  # The provider takes the request, and the node is still on.
    other = cluster.start("other", "plain", nodes=["node2"])
    if why == "an admin":
        cluster.start("job", nodes=["node1"], grace="10m")
        cluster("set", "fence", "local", "--nodes", "node1", "-y", "--timeout", "100ms", code=4)
    else:
        start(cluster, driver, "job", (0, "compute", GIB))
        driver.fail(EVERY_CALL, UNKNOWN_ERROR)
        cluster("cancel", "job", "--detach")
        until(lambda: lab.count("stop node1"))
    cluster.kill("node1")
    until(lambda: cluster.events("PART_UNREACHABLE"))
    stays(lambda: other.all_held() and len(cluster.events("FENCE_STARTED")) == 1, 2)
    assert not cluster.node("node2")["fencePending"]


@pytest.mark.parametrize("scope", ["node-set", "failed-nodes"])
def test_the_heads_node_is_not_fenced_alone_while_others_need_the_head(up, driver, scope):
    cluster = up(2, head_on="node1", fallback="stop", scope=scope, kill_timeout=2, fence_delay=3)
    other = cluster.start("other", "plain", nodes=["node2"])
    fence = ["set", "fence", "local", "--nodes", "node1", "-y", "--timeout", "1s"]
    assert "node2 needs it" in cluster(*fence, code=1).stderr
    start(cluster, driver, "job", (0, "compute", GIB))
    driver.fail(EVERY_CALL, UNKNOWN_ERROR)
    assert not cluster.cancel("job", code=4)["parts"][0]["fencePending"]
    assert cluster.node("node1")["quarantined"]
    stays(lambda: other.all_held() and not cluster.events("FENCE_STARTED"), 4)

    # What comes next has a fence delay of its own.
    cluster("set", "update", "local", "--ack-timeout", "2s")
    pause(agent := cluster.pid("node1"))
    until(lambda: cluster.events("PART_UNREACHABLE"))
    resume(agent)
    assert not cluster.events("FENCE_STARTED")


def test_an_admins_fence_of_the_heads_node_leaves_no_idle_node_armed(up):
    cluster = up(2, head_on="node1", fallback="stop")
    cluster.start("job", nodes=["node1"], check_hook="no-such-program")
    cluster("cancel", "job", code=4)
    fence = ["set", "fence", "local", "--nodes", "node1", "-y", "--timeout", "1s"]
    assert "node2 needs it" in cluster(*fence, code=1).stderr


def test_one_bad_instance_does_not_shield_the_others(up):
    cluster = up(3)
    lab = Lab(cluster, "--fallback", "stop")
    lab.fail("off.node1", "hang")
    hang_and_cancel(cluster, "node3")
    assert outcomes(cluster.ended("job"))["node3"] == "FENCED"
    until(lambda: cluster.power() == ["on", "stopped", "stopped"])

    cluster("set", "update", "local", "--fallback", "kill-jobs")
    assert cluster.json("set", "show", "local")["nodeSet"]["fencingNodes"] == []
    cluster("run", "--nodes", "node1", "--", "true")


def test_a_fence_is_dropped_when_the_instance_has_been_launched_anew(up):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "terminate")
    lab.fail("off", "throttled")
    hang_and_cancel(cluster, "node1")
    until(lambda: lab.count("terminate node1"))
    cluster.kill("head")
    lab.mend()
    cluster.local("preempt", "node1")
    cluster.restart("node1")
    cluster.kill("node1")  # The new launch has no agent yet.
    cluster.restart("head")
    until(lambda: cluster.events("FENCE_DROPPED"))
    stays(lambda: cluster.power() == ["on"], 2.5)
    cluster.restart("node1")
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}


def test_a_stranger_that_has_taken_the_name_of_a_lost_node_is_not_fenced(up):
    cluster = up(2)
    lab = Lab(cluster, "--fallback", "terminate", head_keys='provider_check_interval = "200ms"\n')
    cluster.start("job")
    looks = lab.count("status node2")
    until(lambda: lab.count("status node2") > looks + 4)
    cluster.kill("node2")
    (cluster.home("node2") / "boot_id").write_text("a-stranger")
    cluster("cancel", "job", "--detach")
    until(lambda: cluster.events("FENCE_DROPPED"))
    stays(lambda: cluster.power() == ["on", "on"], 1)


def test_an_admins_fence_can_be_called_off(up):
    cluster = up(1)
    Lab(cluster, "--fallback", "kill-jobs").fail("off", "expired")
    cluster("set", "fence", "local", "--action", "stop", "-y", "--timeout", "500ms", code=4)
    cluster("set", "update", "local", "--fallback", "kill-jobs")
    cluster("run", "--nodes", "node1", "--", "true")


def test_a_backup_does_not_bring_it_back(up, tmp_path):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "kill-jobs")
    lab.fail("off", "expired")
    cluster("set", "fence", "local", "--action", "stop", "-y", "--timeout", "500ms", code=4)
    cluster("backup", tmp_path / "backup.db")
    cluster("set", "update", "local", "--fallback", "kill-jobs")
    cluster.stop("head")
    lab.mend()
    cluster("restore", tmp_path / "backup.db", "--replace", "--head-config", cluster.config("head"))
    cluster.restart("head")
    cluster("run", "--nodes", "node1", "--", "true")
    assert cluster.power() == ["on"]


def test_a_wrong_instance_id_never_gives_fenced(up):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "terminate", head_keys='provider_check_interval = "500ms"\n')
    lab.fail("status", "stopped")
    until(lambda: "instance id" in cluster.json("set", "show", "local")["nodeSet"]["providerError"])
    assert "instance id" in cluster("doctor", code=1).stdout
    devices = hang_and_cancel(cluster, "node1")
    cluster("cancel", "job", "--timeout", "3s", code=4)
    assert devices.all_held()
    assert lab.count("terminate node1") == 0


def test_the_head_checks_its_provider_ahead_of_need(up):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "stop", head_keys='provider_check_interval = "200ms"\n')
    lab.fail("status", "expired")
    until(lambda: cluster.events("PROVIDER_CHECK_FAILED"))
    assert "has expired" in cluster("set", "list").stdout
    assert "has expired" in cluster("nodes").stdout
    lab.mend()
    until(lambda: "has expired" not in cluster("set", "list").stdout)
    assert lab.count("stop node1") == 0


def test_a_head_that_has_fenced_too_many_sets_waits_for_an_admin(up):
    cluster = up(3)
    cluster.reconfigure("head", lambda text: "fence_limit = 1\n" + text)
    give_each_node_a_set(cluster)
    devices = [cluster.start(node, nodes=[node]) for node in cluster.nodes]
    for node, code in zip(cluster.nodes, [0, 0, 4], strict=True):
        pause(cluster.pid(node))
        cluster("cancel", node, code=code)
    cluster.kill("head")
    cluster.restart("head")
    until(lambda: cluster.json("set", "show", "node3")["nodeSet"]["fenceBlocked"])
    assert devices[2].all_held()
    assert "resume-fencing" in cluster("doctor", code=1).stdout
    assert cluster.json("resume-fencing")["nodeSets"] == ["node3"]
    assert outcomes(cluster.ended("node3")) == {"node3": "FENCED"}
