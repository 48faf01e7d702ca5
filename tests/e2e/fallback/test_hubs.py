"""Without the head, in a set that is too large for each node to know every other."""

import re
import sqlite3
from contextlib import closing

import grpc
import pytest
from support.api import connect, failure
from support.clouds.metadata import Metadata
from support.clouds.probe import toml_table
from support.harness import STUBBORN, Device, Devices, Exec, outcomes, pause, resume, stays, until


def roster_of(cluster, pb, node):
    with closing(
        sqlite3.connect(f"file:{cluster.home(node)}/state/agent.db?mode=ro", uri=True)
    ) as store:
        rows = store.execute("SELECT value FROM records WHERE key = 'roster'").fetchall()
    return pb.Roster.FromString(rows[0][0]) if rows else pb.Roster()


def await_hubs(cluster, pb, nodes, count=3):
    """Returns the hubs, once all of `nodes` have stored the same ones."""

    def agreed():
        rosters = {node: roster_of(cluster, pb, node) for node in nodes}
        hubs = set(rosters[nodes[0]].hubs)
        same = all(set(roster.hubs) == hubs for roster in rosters.values())
        return same and len(hubs) == count and hubs <= set(nodes) and sorted(hubs)

    return until(agreed)


@pytest.fixture
def large(up, pb):
    """Eight nodes, of which some are `hubs` and the others `leaves`."""

    def start(hubs=3, **policy):
        cluster = up(8, **{"ack_timeout": "2s"} | policy)
        cluster.reconfigure("head", lambda text: f"hubs_above = 7\nhubs = {hubs}\n" + text)
        cluster.hubs = await_hubs(cluster, pb, cluster.nodes, hubs)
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


def test_a_node_that_has_said_gone_is_not_asked_again(large):
    cluster = large(lease="1h")
    cluster.start("job")
    entry, away, later = cluster.leaves[:3]
    lose_head(cluster, entry)
    cluster.kill(away)
    assert outcomes(cluster.cancel("job", code=4))[later] == "VERIFIED"
    cluster.kill(later)
    cluster.restart(away)
    assert outcomes(cluster.cancel("job")) == dict.fromkeys(cluster.nodes, "VERIFIED")


@pytest.mark.parametrize("fault", ["die", "hang"])
def test_the_last_of_many_hubs_delivers_every_job(large, fault):
    cluster = large(hubs=6, lease="1h")
    jobs = {f"job{number}": cluster.start(f"job{number}") for number in range(4)}
    lost, away = cluster.hubs[1:], cluster.leaves[1]
    agents = [cluster.pid(node) for node in lost]
    lose_head(cluster, cluster.leaves[0])
    cluster.kill(away)
    for node, agent in zip(lost, agents, strict=True):
        cluster.kill(node) if fault == "die" else pause(agent)
    cluster("cancel", *jobs, "--detach", code=None)
    cluster.restart(away)
    until(lambda: all(devices.held() == lost for devices in jobs.values()), timeout=90)


def test_hubs_that_hang_do_not_keep_a_short_call_from_its_answer(large, pb):
    cluster = large(lease="1h")
    devices = cluster.start("job")
    entry, agents = cluster.leaves[0], [cluster.pid(hub) for hub in cluster.hubs]
    cluster.kill("head")
    for agent in agents:
        pause(agent)
    channel = connect(cluster, entry)
    grpc.channel_ready_future(channel).result()
    answer = pb.JobServiceStub(channel).CancelJobs(
        pb.CancelJobsRequest(job_ids=["job"]), timeout=1.9
    )
    assert [part.node for part in answer.jobs[0].parts] == cluster.nodes
    devices[entry].wait_free()


def test_a_user_who_leaves_early_spreads_no_cancel_of_anothers_job(large, pb):
    cluster = large(lease="1h")
    entry, alice = cluster.leaves[0], cluster.login("user", "alice")
    with Metadata("aws") as metadata:
        table = toml_table("preemption", metadata.table() | {"interval": "100ms"})
        cluster.reconfigure(entry, lambda text: text + table)
        devices = cluster.start("elastic", on_node_lost="continue")
        agents = [cluster.pid(hub) for hub in cluster.hubs]
        cluster.kill("head")
        metadata.preempt(4)
        devices[entry].wait_free()
    for agent in agents:
        pause(agent)
    jobs = pb.JobServiceStub(connect(cluster, entry, alice))
    call = jobs.CancelJobs.future(pb.CancelJobsRequest(job_ids=["elastic"]))
    failure(jobs.GetJob, pb.GetJobRequest())  # The agent has the call by now.
    call.cancel()
    for agent in agents:
        resume(agent)
    stays(lambda: len(devices.held()) == 7, 3)


def test_only_a_hub_passes_a_question_on(large, pb):
    cluster = large()
    peers = pb.PeerServiceStub(connect(cluster, cluster.leaves[0], cluster.home(cluster.hubs[0])))
    peers.Relay(pb.RelayRequest())
    for request in (pb.RelayRequest(for_node=cluster.hubs[1]), pb.RelayRequest(deliver=True)):
        assert failure(peers.Relay, request)[0] == grpc.StatusCode.FAILED_PRECONDITION


def test_a_search_by_an_agent_that_missed_a_new_node_is_incomplete(up, pb):
    cluster = up(3, lease="1h")
    cluster("set", "update", "local", "--remove-nodes", "node3")
    until(lambda: set(roster_of(cluster, pb, "node1").addresses) == {"node1", "node2"})
    cluster.kill("node1")
    cluster("set", "update", "local", "--add-nodes", "node3")
    until(lambda: "node3" in roster_of(cluster, pb, "node2").addresses)
    cluster.kill("head")
    cluster.restart("node1")
    jobs = pb.JobServiceStub(connect(cluster, "node1"))
    answer = jobs.CancelJobs(pb.CancelJobsRequest(label_selector={"a": "b"}))
    assert answer.unsearched_nodes == ["the set local"]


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
