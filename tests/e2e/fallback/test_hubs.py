"""Without the head, in a set that is too large for each node to know every other."""

import re
import sqlite3
from contextlib import closing

import pytest
from support.harness import STUBBORN, Device, Devices, Exec, outcomes, pause, resume, until


def roster_of(cluster, pb, node):
    with closing(
        sqlite3.connect(f"file:{cluster.home(node)}/state/agent.db?mode=ro", uri=True)
    ) as store:
        rows = store.execute("SELECT value FROM records WHERE key = 'roster'").fetchall()
    return pb.Roster.FromString(rows[0][0]) if rows else pb.Roster()


def await_hubs(cluster, pb, nodes):
    """Returns the hubs, once all of `nodes` have stored the same three."""

    def agreed():
        rosters = {node: roster_of(cluster, pb, node) for node in nodes}
        hubs = set(rosters[nodes[0]].hubs)
        same = all(set(roster.hubs) == hubs for roster in rosters.values())
        return same and len(hubs) == 3 and hubs <= set(nodes) and sorted(hubs)

    return until(agreed)


@pytest.fixture
def large(up, pb):
    """Eight nodes, of which three are hubs. Clients know only one of the others, the `leaves`."""

    def start(**policy):
        cluster = up(8, **{"ack_timeout": "2s"} | policy)
        cluster.reconfigure("head", lambda text: "hubs_above = 4\nhubs = 3\n" + text)
        cluster.hubs = await_hubs(cluster, pb, cluster.nodes)
        cluster.leaves = [node for node in cluster.nodes if node not in cluster.hubs]
        assert not roster_of(cluster, pb, cluster.leaves[0]).addresses
        return cluster

    return start


def lose_head(cluster, entry):
    """From now on the client knows no agent but that of `entry`."""
    cluster.kill("head")
    address = re.search(r'listen = "(.*)"', cluster.config(entry).read_text())[1]
    config = cluster.dir / "client.toml"
    rest = re.sub(r"(?ms)^agents = \[.*?\]\n|^cache_dir = .*?\n", "", config.read_text())
    config.write_text(f'agents = ["{address}"]\ncache_dir = "{cluster.work}/no-cache"\n{rest}')


@pytest.mark.parametrize("entry", ["hubs", "leaves"])
def test_a_cancel_through_any_agent_reaches_every_node(large, entry):
    cluster = large()
    by_id, by_label = cluster.start("by-id"), cluster.start("by-label", label="a=b")
    small = cluster.start("small", nodes=cluster.leaves[1:3])
    lose_head(cluster, getattr(cluster, entry)[0])
    assert cluster.job("small")["state"] == "RUNNING"
    assert outcomes(cluster.cancel("by-id")) == dict.fromkeys(cluster.nodes, "VERIFIED")
    assert by_id.held() == [] and by_label.all_held()
    cluster("cancel", "--label", "a=b", "-y")
    assert by_label.held() == [] and small.all_held()
    cluster("cancel", "--node", cluster.leaves[1], "-y")
    assert small.held() == []
    cluster("status", "unknown", code=3)
    cluster("who")


@pytest.mark.parametrize("fault", ["die", "hang"])
def test_one_hub_is_enough_and_the_silent_nodes_are_named(large, fault):
    cluster = large()
    devices = cluster.start("job", label="a=b")
    lost = sorted([*cluster.hubs[:2], cluster.leaves[-1]])
    agents = [cluster.pid(node) for node in lost]
    lose_head(cluster, cluster.leaves[0])
    for node, agent in zip(lost, agents, strict=True):
        cluster.kill(node) if fault == "die" else pause(agent)
    job = cluster.cancel("job", code=4)
    assert devices.held() == lost
    assert outcomes(job) == {n: "UNREACHABLE" if n in lost else "VERIFIED" for n in cluster.nodes}
    assert "could not be searched" in cluster("cancel", "--label", "c=d", "-y", code=4).stderr

    for node, agent in zip(lost, agents, strict=True):
        cluster.restart(node) if fault == "die" else resume(agent)
    devices.wait_free(40)  # Before the lease runs out.


def test_without_any_hub_nothing_is_taken_for_gone(large):
    cluster = large()
    devices = cluster.start("job", nodes=cluster.leaves[1:], label="a=b")
    lose_head(cluster, cluster.leaves[0])
    cluster.kill(*cluster.hubs)
    cluster("cancel", "--label", "a=b", "-y", code=4)
    cluster("cancel", "job", code=4)
    assert devices.all_held()


def test_a_hub_that_falls_silent_is_replaced(large, pb):
    cluster = large(lease=3)
    cluster.kill(*cluster.hubs)
    assert set(await_hubs(cluster, pb, cluster.leaves)) < set(cluster.leaves)


def test_a_killed_exec_leaves_it_to_a_hub_to_tell_the_other_nodes(large, tmp_path):
    cluster = large(lease="1h")
    devices = Devices({node: Device(tmp_path / node) for node in cluster.leaves})
    calls = [
        Exec(
            "--job",
            "job",
            "--num-nodes",
            6,
            "--grace",
            0,
            "--",
            STUBBORN,
            "deaf",
            device.path,
            env=cluster.socket(node),
        )
        for node, device in devices.items()
    ]
    until(lambda: all(devices.lines("ready")))
    lose_head(cluster, cluster.leaves[1])
    calls[0].terminate()
    devices.wait_free()
    assert all(call.end(137)["outcome"] == "VERIFIED" for call in calls)
    # The job lacks a node, so it is gone only once the whole set has said that it has no part.
    assert cluster.cancel("job")["state"] == "CANCELLED"
