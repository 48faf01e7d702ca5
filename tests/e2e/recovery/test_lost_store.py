"""A head that starts again on an empty store learns of jobs only from their agents."""

import shutil

import pytest
from support.faults import restart_without_state
from support.harness import STUBBORN, Device, Exec, outcomes, stays, until


def test_agents_follow_a_head_with_an_empty_store_only_once_an_admin_allows_it(up):
    cluster = up(2)
    devices = cluster.start("job")
    restart_without_state(cluster, "head")
    cluster("set", "create", "again", "--nodes", "node[1-2]")
    assert "another store" in cluster.node("node1")["problem"]
    stays(lambda: not cluster.node("node1")["connected"], 2.5)
    cluster("cancel", "-l", "any=label", "-y", code=4)
    cluster("cancel", "unknown", code=4)
    cluster("node", "take-over", "node[1-2]")
    until(
        lambda: all(
            node["jobIds"] == ["job"] and node["connected"]
            for node in cluster.json("nodes")["nodes"]
        )
    )
    assert devices.all_held()
    cluster("cancel", "job")
    assert devices.held() == []


def test_who_does_not_take_a_new_store_for_an_empty_cluster(up):
    cluster = up(1)
    cluster.kill("node1")
    restart_without_state(cluster, "head")
    assert list(cluster.json("who", code=4)["errors"]) == ["any node that has yet to call"]


def recover_without_node2(up, taken_over, *policy):
    """Leaves the new head with the job "both", whose node2 is off and has never called."""
    cluster = up(2)
    cluster.start("both", grace=0)
    cluster.kill("head")
    cluster.local("preempt", "node2")
    shutil.rmtree(cluster.home("head") / "state")
    cluster.restart("head")
    policy = ["--provider=local", "--fallback=stop", *policy]
    cluster("set", "create", "again", "--nodes", "node[1-2]", *policy)
    cluster("node", "take-over", taken_over)
    until(lambda: cluster.events("JOB_ADOPTED") and cluster.events("NODE_OFF"))
    return cluster


@pytest.mark.parametrize("taken_over", ["node[1-2]", "node1"])
def test_a_node_that_was_never_heard_is_not_vouched_for(up, taken_over):
    cluster = recover_without_node2(up, taken_over)
    assert cluster.json("cancel", "-l", "any=label", "-y", code=4)["unsearchedNodes"] == ["node2"]
    cluster("cancel", "both", "--timeout=2s", code=4)
    until(lambda: "confirm-off" in cluster.node("node2")["problem"])
    cluster("node", "confirm-off", "node2", "--reason", "it held nothing beyond itself")
    assert outcomes(cluster.ended("both")) == {"node1": "VERIFIED", "node2": "ATTESTED"}
    cluster("cancel", "-l", "any=label", "-y")


def test_such_a_node_may_boot_slowly_without_harm_to_its_set(up):
    cluster = recover_without_node2(up, "node[1-2]", "--ack-timeout=2s", "--fence-delay=1s")
    cluster("cancel", "both", "--detach")
    until(lambda: outcomes(cluster.job("both")) == {"node1": "VERIFIED", "node2": "UNREACHABLE"})
    assert cluster.job("both")["parts"][0]["reusable"]
    bystander = cluster.start("bystander", nodes=["node1"])

    switch = cluster.home("node2") / "power"
    switch.write_text("on\n")
    until(lambda: cluster.node("node2")["power"] == "ON")
    cluster.kill("head")
    cluster.restart("head")
    stays(lambda: not cluster.events("FENCE_STARTED"), 5)

    switch.write_text("stopped\n")  # So that the restart is a boot.
    cluster.restart("node2")
    assert outcomes(cluster.ended("both")) == {"node1": "VERIFIED", "node2": "VERIFIED"}
    assert bystander.all_held() and cluster.power() == ["on", "on"]


def test_such_a_node_can_still_be_fenced_when_it_is_on_again(up):
    cluster = recover_without_node2(up, "node[1-2]")
    (cluster.home("node2") / "power").write_text("on\n")
    until(lambda: cluster.node("node2")["power"] == "ON")
    cluster("set", "fence", "again", "--nodes=node2", "-y")
    assert cluster.power() == ["on", "stopped"]


def test_such_a_node_does_not_delay_a_new_job_that_it_has_no_part_of(up):
    cluster = recover_without_node2(up, "node1")
    run = Exec("--job=new", "--num-nodes=2", "--", "sleep", "600", env=cluster.socket("node1"))
    until(lambda: "new" in cluster.node("node1")["jobIds"])
    assert outcomes(cluster.cancel("new")) == {"node1": "VERIFIED"}
    run.communicate()


def test_a_node_that_was_refused_is_forgotten_on_an_admins_word(up):
    cluster = up(1)
    restart_without_state(cluster, "head")
    cluster("set", "create", "again", "--nodes", "node1")
    until(lambda: "another store" in cluster.node("node1")["problem"])
    cluster.local("preempt", "node1")
    cluster("cancel", "-l", "any=label", "-y", code=4)
    cluster("node", "confirm-off", "node1", "--reason", "it was scrapped")
    cluster("cancel", "-l", "any=label", "-y")


def test_another_job_of_the_same_id_does_not_end_an_agents_doubt(up):
    cluster = up(2)
    device = Device(cluster.work / "device")
    run = Exec("--job=job", "--", STUBBORN, "deaf", device.path, env=cluster.socket("node2"))
    until(lambda: device.lines("ready"))
    restart_without_state(cluster, "node2")
    until(lambda: outcomes(cluster.job("job")) == {"node2": "STUCK"})
    restart_without_state(cluster, "head")
    cluster("set", "create", "again", "--nodes", "node[1-2]")
    cluster("node", "take-over", "node[1-2]")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    cluster("run", "--job=job", "--nodes=node1", "--", "true")
    stays(lambda: "dropping the job" not in (cluster.home("node2") / "agent.log").read_text(), 4)
    cluster.kill("node2")
    cluster.restart("node2")
    until(lambda: "forgotten job" in cluster.node("node2")["problem"])
    assert cluster.json("cancel", "-l", "any=label", "-y", code=4)["unsearchedNodes"] == ["node2"]
    cluster.kill("head")
    assert "node2" in cluster.json("cancel", "-l", "any=label", "-y", code=4)["unsearchedNodes"]
    run.kill()
    run.wait()


@pytest.mark.parametrize("head_restarts", [False, True])
def test_with_both_stores_lost_nobody_says_that_a_part_never_started(up, head_restarts):
    cluster = up(2)
    devices = cluster.start("job")
    restart_without_state(cluster, "node2", "head")
    cluster("set", "create", "again", "--nodes", "node[1-2]")
    if head_restarts:
        until(lambda: cluster.node("node2")["connected"])
        cluster("run", "--nodes", "node2", "--", "true")  # By now it has stored the welcome.
        cluster.kill("head")
        cluster.restart("head")
    cluster("node", "take-over", "node1")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "VERIFIED", "node2": "STUCK"}
    assert devices.held() == ["node2"]
    cluster("node", "confirm-off", "node2", "--reason", "looked by hand")
    cluster("cancel", "job")

    until(lambda: "dropping the job" in (cluster.home("node2") / "agent.log").read_text())
    stays(lambda: cluster.node("node2")["jobIds"] == [], 2)  # The head has had a tick meanwhile.
    cluster("set", "hold", "again", "--for", "10m")  # Once a node confirms, it has had a renewal.
    cluster.kill("head")
    cluster("cancel", "-l", "any=label", "-y")


def lose_both_stores_and_then_the_head(cluster):
    """node1 is down meanwhile, and so comes back as the only one that knows of the job."""
    restart_without_state(cluster, "node2", "head")
    cluster("set", "create", "again", "--nodes", ",".join(cluster.nodes))
    until(lambda: cluster.node("node2")["connected"])
    cluster("run", "--nodes", "node2", "--", "true")  # By now it has stored the welcome.
    cluster.kill("head")
    cluster.restart("node1")


def test_nor_does_a_peer_believe_it(up):
    cluster = up(2, lease="5m")
    devices = cluster.start("job")
    cluster.kill("node1")
    lose_both_stores_and_then_the_head(cluster)
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "VERIFIED", "node2": "STUCK"}
    assert devices.held() == ["node2"]

    cluster.restart("head")
    cluster("node", "take-over", "node1")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "VERIFIED", "node2": "STUCK"}


def test_nor_that_its_node_never_joined_a_job_that_lacks_nodes(up):
    cluster = up(3, lease="5m")
    runs = []
    for node in ("node1", "node2"):
        device = Device(cluster.work / node)
        flags = ["--job=job", "--num-nodes=3", "--grace=0"]
        runs.append(Exec(*flags, "--", STUBBORN, "deaf", device.path, env=cluster.socket(node)))
        until(lambda device=device: device.lines("ready"))
        cluster.kill(node)  # So node1 never hears of node2's part.
    cluster.restart("node2")
    lose_both_stores_and_then_the_head(cluster)
    assert outcomes(cluster.cancel("job", code=4))["node2"] == "STUCK"

    cluster.restart("head")
    cluster("node", "take-over", "node[1,3]")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    until(lambda: outcomes(cluster.job("job")) == {"node1": "VERIFIED", "node2": "STUCK"})
    cluster("cancel", "job", code=4)
    assert not cluster.node("node2")["quarantined"]  # The job was never seen there.
    for run in runs:
        run.kill()
        run.wait()


@pytest.mark.parametrize("kind", ["run", "exec"])
def test_a_part_whose_job_both_have_forgotten_may_have_any_label(up, kind):
    cluster = up(1)
    if kind == "run":
        cluster.start("job", label="run=7")
    else:
        command = [STUBBORN, "deaf", cluster.work / "device"]
        Exec("--job=job", "-l", "run=7", "--", *command, env=cluster.socket("node1"))
        until(lambda: Device(command[-1]).lines("ready"))
    restart_without_state(cluster, "node1")
    until(lambda: outcomes(cluster.job("job")) == {"node1": "STUCK"})
    restart_without_state(cluster, "head")
    cluster("set", "create", "again", "--nodes", "node1")
    cluster("node", "take-over", "node1")
    until(lambda: cluster.node("node1")["connected"])

    def cancel_by_label():
        return cluster("cancel", "-l", "run=7", "-y", code=None).returncode

    stays(lambda: cancel_by_label() == 4, 2)
    assert "`allstop confirm-gone job" in cluster.node("node1")["problem"]
    cluster("confirm-gone", "another", "--reason", "a typo", code=3)
    cluster("confirm-gone", "job", "--reason", "looked by hand")
    until(lambda: cancel_by_label() == 0)
