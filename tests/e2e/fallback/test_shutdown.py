"""An orderly shutdown of a node, with a stand-in for systemctl. tests/vm has the real one."""

import os
import select
import signal

import pytest
from support.harness import PATIENCE, outcomes, stays, until


@pytest.fixture
def cluster(up, tmp_path, monkeypatch):
    """Its set would be stopped within seconds if a node with a part fell silent."""
    (tmp_path / "systemctl").write_text("#!/bin/sh\necho stopping\nexit 1\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return up(2, fallback="stop", lease="4s", ack_timeout="1s", fence_delay="200ms")


def assert_nobody_else_is_harmed(cluster, bystander):
    stays(lambda: cluster.power() == ["on", "on"] and bystander.all_held(), 6)
    assert cluster.job("bystander")["state"] == "RUNNING"


def test_the_node_ends_its_parts_and_reports_before_it_goes(cluster):
    devices = cluster.start("job", grace="2s")
    bystander = cluster.start("bystander", nodes=["node2"])
    cluster.stop("node1")
    assert not devices["node1"].held()
    job = cluster.ended("job")
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "VERIFIED"}
    assert job["cause"]["reason"] == "the node is shutting down"
    assert cluster.node("node1")["problem"] == "it has shut down"
    assert_nobody_else_is_harmed(cluster, bystander)
    cluster.restart("node1")
    assert cluster.node("node1")["reusable"]


def test_it_takes_no_job_meanwhile(cluster):
    cluster.start("job", nodes=["node1"], grace="1m")
    os.kill(cluster.pid("node1"), signal.SIGTERM)
    until(lambda: cluster.events("NODE_SHUTTING_DOWN"))
    refusal = cluster("run", "--job", "late", "--nodes", "node1", "--", "true", code=None)
    assert refusal.returncode != 0 and "shutting down" in refusal.stderr


def test_a_job_that_cannot_be_verified_does_not_make_the_silence_a_failure(cluster, watchdog):
    watchdog.give_to(cluster, "node1")
    cluster("set", "update", "local", "--kill-timeout", "500ms")
    cluster.start("job", nodes=["node1"], check_hook="exit 7")
    bystander = cluster.start("bystander", nodes=["node2"])
    until(watchdog.fed)
    cluster.stop("node1")
    until(lambda: not cluster.keepers("node1"), timeout=3)
    assert watchdog.fed().endswith(".V")
    assert_nobody_else_is_harmed(cluster, bystander)
    cluster.local("reboot", "node1")
    until(lambda: cluster.node("node1")["reusable"])
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}


def test_it_waits_for_a_head_that_is_restarting(cluster):
    devices = cluster.start("job", nodes=["node1"])
    bystander = cluster.start("bystander", nodes=["node2"])
    agent = os.pidfd_open(cluster.pid("node1"))
    cluster.kill("head")
    signal.pidfd_send_signal(agent, signal.SIGTERM)
    devices.wait_free()
    cluster.restart("head")
    assert select.select([agent], [], [], PATIENCE)[0]
    os.close(agent)
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert_nobody_else_is_harmed(cluster, bystander)


def test_a_shutdown_that_is_cut_short_costs_only_its_own_node(cluster):
    cluster.start("job", nodes=["node1"], grace="1m")
    bystander = cluster.start("bystander", nodes=["node2"])
    os.kill(cluster.pid("node1"), signal.SIGTERM)
    until(lambda: cluster.events("NODE_SHUTTING_DOWN"))
    cluster.kill("node1")
    assert outcomes(cluster.ended("job")) == {"node1": "FENCED"}
    stays(lambda: cluster.power() == ["stopped", "on"] and bystander.all_held(), 2)
