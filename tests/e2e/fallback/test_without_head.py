"""Cancel, status and wait through the agents."""

import json
import os
import pty
import shutil
import time

import pytest
from support.client_config import hide_a_set, strip_client_config
from support.harness import allstop, kill, outcomes, pause, resume, until


@pytest.mark.parametrize("fault", [kill, pause])
def test_a_cancel_goes_through_the_agents_and_the_head_learns_of_it(up, fault):
    cluster = up(3)
    devices = cluster.start("job", "checkpoint", argument=1, nodes=["node2", "node3"], grace="1m")
    neighbour = cluster.start("neighbour", "plain")
    head = cluster.pid("head")
    fault(head)
    # Of several agents, the client takes whichever answers first.
    first = strip_client_config(cluster)[0]
    response = cluster.json("cancel", "job", "--reason", "headless", "--agent", first)
    assert devices.held() == []
    assert devices.lines("checkpoint") == [["1"]] * 2
    assert response["relayNode"] == "node1"  # Which has no part of the job.
    assert neighbour.all_held()
    cluster.restart("head") if fault is kill else resume(head)
    job = cluster.ended("job")
    assert (job["state"], job["cause"]["reason"]) == ("CANCELLED", "headless")


def test_one_address_is_enough_for_a_config_that_has_never_reached_the_head(up):
    cluster = up(3)
    devices = cluster.start("job", nodes=["node1", "node2"], label="run=7")
    cluster.kill("head")
    agent = strip_client_config(cluster)[2]
    assert "--agent" in cluster("cancel", "job", code=1).stderr
    assert cluster.json("status", "job", "--agent", agent)["job"]["state"] == "RUNNING"
    cluster("cancel", "-l", "run=7", "-y", "--agent", agent)
    assert devices.held() == []
    cluster("wait", "job", "--agent", agent, code=137)
    cluster("cancel", "unknown", "--agent", agent, code=3)


def test_the_client_remembers_where_the_agents_are(up):
    cluster = up(2)
    strip_client_config(cluster)
    devices = cluster.start("job")
    cluster.kill("head")
    cluster("cancel", "job")
    assert devices.held() == []


@pytest.mark.parametrize("fault", [kill, pause])
def test_a_relayed_cancel_does_not_vouch_for_a_silent_peer_and_is_not_lost(up, fault):
    cluster = up(3, ack_timeout=1)
    devices = cluster.start("job")
    hidden = cluster.start("hidden", nodes=["node3"], label="run=7")
    cluster.kill("head")
    fault(cluster.pid("node3"))
    assert outcomes(cluster.cancel("job", code=4))["node3"] == "UNREACHABLE"
    assert devices.held() == ["node3"]
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["node3"]
    assert "node3 could not be searched" in cluster("cancel", "hidden", code=4).stderr

    cluster.kill("node1", "node2", *(["node3"] if fault is pause else []))
    cluster.restart(*cluster.nodes, "head")
    assert cluster.ended("job")["cause"]["kind"] == "REQUESTED"
    assert devices.held() == []
    hidden.wait_free()


@pytest.mark.parametrize("relay_restarts", [False, True])
def test_an_agent_goes_on_relaying_after_the_client_has_left(up, relay_restarts):
    cluster = up(2, lease="10m")
    devices = cluster.start("job")
    cluster.kill("head", "node2")
    cluster("cancel", "job", "--detach")
    if relay_restarts:
        cluster.kill("node1")
        cluster.restart("node1")
    cluster.restart("node2")
    devices.wait_free()


def test_a_cancel_covers_every_set_and_does_not_vouch_for_one_that_is_silent(up):
    cluster = up(3)
    cluster("set", "update", "local", "--remove-nodes", "node[2-3]")
    for node in ("node2", "node3"):
        cluster("set", "create", node, "--nodes", node)
    devices = [cluster.start(node, nodes=[node], label="run=7") for node in cluster.nodes]
    cluster.kill("head", "node3")
    cluster("cancel", "node3", code=4)
    assert len(cluster.json("cancel", "-l", "run=7", "-y", code=4)["jobs"]) == 2
    assert [device.held() for device in devices] == [[], [], ["node3"]]


def test_a_set_of_which_the_client_knows_no_agent_does_not_count_as_searched(up):
    cluster = up(2)
    devices = hide_a_set(cluster)
    for search in (["-l", "run=7", "-y"], ["job"]):
        assert "other node sets" in cluster("cancel", *search, code=4).stderr
    assert "other node sets" in cluster("who", code=4).stderr
    assert devices.all_held()


def test_an_agent_that_knows_nothing_does_not_speak_for_its_set(up):
    cluster = up(2)
    devices = cluster.start("job", nodes=["node2"], label="run=7")
    cluster.kill("head", "node1")
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["node1"]
    assert devices.held() == []


def test_saying_yes_to_what_was_found_does_not_hide_what_was_not(up):
    cluster = up(2)
    found, hidden = (cluster.start(node, nodes=[node], label="run=7") for node in cluster.nodes)
    cluster.kill("head", "node2")
    master, terminal = pty.openpty()
    os.write(master, b"y\n")
    assert (
        "Cancel 1 job (node1) and any"
        in cluster("cancel", "-l", "run=7", stdin=terminal, code=4).stderr
    )
    assert (found.held(), hidden.held()) == ([], ["node2"])
    os.close(master)
    os.close(terminal)


def test_a_timeout_holds_however_many_servers_hang(up):
    cluster = up(4)
    devices = cluster.start("job")
    for pid in [cluster.pid(daemon) for daemon in ("head", "node1", "node2", "node3")]:
        pause(pid)
    start = time.monotonic()
    cluster("cancel", "job", "--timeout", "2s", code=4)
    assert time.monotonic() - start < 2 + 3
    devices["node4"].wait_free()


def test_an_agent_with_an_old_roster_does_not_hide_a_new_node(up):
    cluster = up(2)
    cluster("set", "update", "local", "--remove-nodes", "node2")
    cluster("run", "--nodes", "node1", "--", "true")
    cluster.kill("node1")
    cluster("set", "update", "local", "--add-nodes", "node2")
    devices = cluster.start("job", nodes=["node2"], label="run=7")
    cluster.kill("head")
    cluster.restart("node1")
    # node1 does not take node2 for a peer, so node2's search is incomplete.
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["node1"]
    assert devices.held() == []


def test_nor_does_it_hide_one_from_who(up):
    cluster = up(3)
    cluster("set", "update", "local", "--remove-nodes", "node3")
    cluster("set", "hold", "local", "--for", "10m")  # Once they confirm, they have the roster.
    known = cluster.node("node1")["agentAddress"]
    cluster.kill("node1")
    cluster("set", "update", "local", "--add-nodes", "node3")
    devices = cluster.start("job", nodes=["node2", "node3"])
    client = cluster.login("admin", "new")
    cluster.kill("head")
    cluster.restart("node1")
    who = ["-o", "json", "who", "--agent", known, "--device", devices["node3"].path]
    said = allstop(*who, env={"ALLSTOP_CONFIG": str(client / "client.toml")}, code=None).stdout
    assert "node3" in {holder["node"] for holder in json.loads(said)["holders"]}


@pytest.mark.parametrize("flags", [["-y"], [], ["-y", "--state=running"]])
def test_a_cancel_by_label_covers_a_job_that_has_reached_no_agent(up, flags):
    cluster = up(2)
    pause(cluster.pid("node2"))
    meant = cluster.start("meant", nodes=["node2"], label="run=7", wait=False)
    other = cluster.start("other", nodes=["node2"], label="run=8", wait=False)
    cluster.kill("head", "node2")
    cluster.restart("node2")
    master, terminal = pty.openpty()

    def cancel():
        os.write(master, b"y\n")
        return cluster("cancel", "-l", "run=7", *flags, stdin=terminal, code=None)

    until(lambda: cancel().returncode == 0)
    cluster.restart("head")
    assert cluster.ended("meant")["state"] == "CANCELLED"
    assert not meant["node2"].path.exists()
    until(other.all_held)


def test_a_node_that_has_left_its_set_does_not_speak_for_it(up):
    cluster = up(2)
    cluster("set", "update", "local", "--remove-nodes", "node1")
    devices = cluster.start("job", nodes=["node2"], label="run=7")
    cluster.kill("head")
    cluster("cancel", "-l", "run=7", "-y")
    assert devices.held() == []


def test_a_relay_goes_on_when_its_client_dies_in_mid_call(up):
    cluster = up(2, lease="10m")
    devices = cluster.start("job")
    cluster.kill("head", "node2")
    cancel = cluster.spawn("cancel", "job")
    devices["node1"].wait_free()
    kill(cancel.pid)
    cluster.restart("node2")
    devices.wait_free()
