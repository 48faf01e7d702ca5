"""Silent packet loss between network namespaces."""

import time

import pytest
from support.harness import outcomes, stays, until
from support.network import NetworkCluster

LEASE = 3
BOUND = 1.15 * LEASE + 0.2 + 0.5  # Lease, slack, grace, and the time to see it on a busy machine.
SHORT = {"kind": NetworkCluster, "lease": LEASE, "ack_timeout": "1s", "fence_delay": "500ms"}

pytestmark = pytest.mark.parametrize("size", [1, 2, 4])


def test_a_cut_off_worker_frees_itself_and_is_fenced_alone(up, size):
    cluster = up(size, fallback="stop", scope="failed-nodes", **SHORT)
    devices = cluster.start("job", "daemon")
    worker = cluster.nodes[-1]
    cluster.cut(worker)
    devices[worker].wait_free(BOUND)
    job = cluster.ended("job")
    assert devices.held() == []
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED") | {worker: "FENCED"}
    assert cluster.power() == ["on"] * (size - 1) + ["stopped"]


def test_a_cut_off_head_and_its_nodes_agree_to_terminate(up, size):
    cluster = up(size, fallback="terminate", **SHORT)
    devices = cluster.start("job", "daemon")
    cluster.cut("head")
    devices.wait_free(BOUND)
    assert set(outcomes(cluster.ended("job")).values()) == {"FENCED"}
    until(lambda: cluster.power() == ["terminated"] * size)


@pytest.mark.parametrize("lost", ["inbound", "outbound"])
def test_a_one_way_partition_is_never_taken_for_gone_and_heals(up, size, lost):
    cluster = up(size, **SHORT)
    devices = cluster.start("job", "daemon")
    worker = cluster.nodes[-1]
    cluster.cut(worker, inbound=lost == "inbound", outbound=lost == "outbound", only=["head"])
    cut_at = time.monotonic()
    job = cluster.cancel("job", code=4)
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED") | {worker: "UNREACHABLE"}
    devices.wait_free(cut_at + BOUND - time.monotonic())
    assert cluster.job("job")["state"] == "CANCELLING"
    cluster.heal(worker)
    assert set(outcomes(cluster.ended("job")).values()) == {"VERIFIED"}
    assert cluster.power() == ["on"] * size


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_an_outage_of_90_percent_of_the_lease_harms_nothing(up, size, daemon):
    lease = 6
    cluster = up(size, fallback="terminate", **SHORT | {"lease": lease, "fence_delay": 0})
    devices = cluster.start("job", "plain")
    cluster.cut(daemon)
    stays(devices.all_held, 0.9 * lease)
    cluster.heal(daemon)
    stays(devices.all_held, 0.5 * lease)
    assert cluster.job("job")["state"] == "RUNNING"
    assert all(node["reusable"] for node in cluster.json("nodes")["nodes"])
    assert cluster.power() == ["on"] * size
