"""A minute of the chaos run: on each store, a round of short faults and one with a long outage."""

import pytest
from chaos.run import run_chaos


@pytest.mark.parametrize("store", ["sqlite", "etcd"])
def test_the_promises_hold(confined_root, tmp_path, store):
    counts, violations = run_chaos(tmp_path, store, 1, lambda counts: counts["rounds"] == 2)
    assert violations == []
    assert counts["faults"] >= 15
    assert counts["answers checked"] > 0 and counts["bounds checked"] == 1
