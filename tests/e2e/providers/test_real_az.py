"""The provider `azure`, with the real az against a mock of Azure's API."""

import pytest
from support.clouds.arm import Arm
from support.clouds.probe import Probe


@pytest.fixture
def arm(confined_root, tmp_path):
    with Arm(tmp_path / "azure") as cloud:
        yield cloud


@pytest.fixture
def probe(arm, tmp_path):
    return Probe(tmp_path, arm.provider())


@pytest.mark.parametrize("names", [("gpu1", "gpu2", "gpu3"), ("pool/1", "pool/10", "pool/2")])
def test_a_vm_or_a_member_of_a_scale_set_is_powered_off(arm, probe, names):
    id, bystander, lost = map(arm.launch, names)
    assert probe("addresses", id) == ["10.0.0.4"]
    assert probe("check-terminate", id) == ["ok"]
    assert probe("reboot", id) == ["ok"] and arm.power(id) == "starting"
    assert probe("stop", id) == ["ok"] and arm.power(id) == "deallocated"
    assert probe("terminate", id) == ["ok"] and arm.power(id) is None
    arm.forget(lost)
    assert probe.words("describe", id, bystander, lost) == ["terminated", "on", "error"]


def test_a_scale_set_that_would_grow_back_is_refused(arm, probe):
    ids = [arm.launch("pool/1"), arm.launch("pool_0a1b", flexible=True), arm.launch("alone")]
    assert probe("holds-terminate", ids[0]) == ["ok"]
    arm.minimum = 2
    *members, alone = probe("holds-terminate", *ids)
    assert all("minimum size of 2" in answer for answer in members) and alone == "ok"
    assert probe("holds-stop", *ids) == ["ok"] * 3
