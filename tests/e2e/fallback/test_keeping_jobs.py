"""A pilot's set, whose jobs run on without the head."""

import pytest
from support.harness import outcomes, stays, until
from support.network import NetworkCluster

LEASE = 2


@pytest.mark.parametrize("loss", ["head dies", "head is cut off", "head and agents die"])
def test_jobs_run_on_and_can_still_be_cancelled(up, loss):
    cluster = up(2, kind=NetworkCluster, lease=LEASE, on_head_lost="keep")
    devices = cluster.start("job")
    dead = {"head dies": ["head"], "head and agents die": ["head", *cluster.nodes]}.get(loss, [])
    cluster.kill(*dead) if dead else cluster.cut("head")
    stays(devices.all_held, 2.5 * LEASE)
    cluster.restart(*dead) if dead else cluster.heal("head")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    assert cluster.job("job")["state"] == "RUNNING" and devices.all_held()
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}
    assert devices.held() == []


def test_the_set_says_that_the_promise_is_off_until_it_is_on_again(up):
    cluster = up(1, lease=LEASE)
    devices = cluster.start("job")
    for command in ("set update local --on-head-lost keep", "set show local", "doctor", "status"):
        assert "the Bounded promise is off" in cluster(*command.split()).stdout
    for command in ("set update local", "set create other --nodes n --on-head-lost keep"):
        refused = cluster(*command.split(), "--fallback", "stop", code=2)
        assert "only a set with the fallback kill-jobs" in refused.stderr
    assert "Bounded" not in cluster("set", "update", "local", "--on-head-lost", "cancel").stdout
    cluster("set", "hold", "local", "--for", "0")  # It returns once the node has the terms.
    cluster.kill("head")
    devices.wait_free()
