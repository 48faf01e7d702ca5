"""A minute of the chaos run: on each store, a round of short faults and one with a long outage."""

import fcntl
from collections import Counter
from types import SimpleNamespace

import pytest
from support.chaos.oracle import Oracle
from support.chaos.run import run_chaos


@pytest.mark.parametrize("store", ["sqlite", "etcd"])
def test_the_promises_hold(confined_root, tmp_path, store):
    def enough(counts):
        # On a busy machine, etcd's elections can make a burst as long as a lease.
        return counts["rounds"] >= (2 if counts["short outages checked"] else 6)

    counts, violations = run_chaos(tmp_path, store, 1, enough)
    assert violations == []
    assert counts["faults"] >= 15
    assert counts["answers checked"] > 0 and counts["bounds checked"] > 0
    assert counts["short outages checked"] > 0


def test_the_oracle_sees_a_false_gone(confined_root, tmp_path):
    world = SimpleNamespace(cluster=SimpleNamespace(work=tmp_path))
    oracle = Oracle(world, None, Counter())
    answer = {"state": "CANCELLING", "parts": [{"node": "node1", "outcome": "VERIFIED"}]}
    with open(oracle.add_job("job", ["node1"]) + "node1", "w") as device:
        oracle.on_answer("job", answer, took=0, timeout=1)
        assert oracle.violations == []
        fcntl.flock(device, fcntl.LOCK_SH)
        oracle.on_answer("job", answer, took=0, timeout=1)
    assert ["false gone" in violation for violation in oracle.violations] == [True]
