"""What is particular to the provider `azure`."""

import pytest
from support.clouds.az import VMS
from support.clouds.probe import Probe


@pytest.fixture
def probe(az, tmp_path):
    return Probe(tmp_path, az.provider())


def test_states(az, probe):
    expected = {"starting": "on", "deallocating": "stopping", "unknown": "error", "": "error"}
    ids = [az.launch(f"vm{power}", power=power) for power in expected]
    assert probe.words("describe", *map(str.upper, ids)) == list(expected.values())


def test_a_guest_shutdown_is_off_but_still_gets_deallocated(az, probe):
    id = az.launch("gpu1", power="stopped")
    power, launch, billed = probe("describe", id)[0].split()
    assert (power, billed) == ("stopped", "still-billed")
    assert probe("stop", id) == ["ok"]
    assert az.power(id) == "deallocated"
    assert probe("describe", id) == [f"stopped {launch}"]


def test_a_hibernated_vm_is_on_until_it_is_deallocated_again(az, probe):
    id = az.launch("gpu1", power="deallocated", hibernated=True)
    assert probe.words("describe", id) == ["on"]
    assert probe("stop", id) == ["ok"]
    assert probe.words("describe", id) == ["stopped"]


def test_a_partial_failure_is_put_on_the_right_vm(az, probe):
    free, locked = az.launch("a"), az.launch("b", lock="ReadOnly")
    for_free, for_locked = probe("stop", free, locked)
    assert for_free == "ok"
    assert "ScopeLocked" in for_locked


def test_only_a_real_end_is_evidence(az, probe):
    ids = accepted, failed, no_content, evicted = [az.launch(name) for name in "abcd"]
    for id in ids:
        az.delete(id, operation=None)
    az.record(accepted, "delete", status="Accepted")
    az.record(failed, "delete", status="Failed")
    az.record(no_content, "delete", detail="NoContent")
    az.record(accepted, "extensions/delete")
    az.record(evicted, "evictSpotVM/action")
    assert probe.words("describe", *ids) == ["error", "error", "error", "terminated"]


def test_a_vm_that_is_listed_is_not_gone_whatever_the_log_says(az, probe):
    id = az.launch("gpu1")
    az.record(id, "delete")
    az.fail("throttled", only="get-instance-view")
    assert "TooManyRequests" in probe("describe", id)[0]


def test_check_finds_obstacles(az, probe):
    ids = [az.launch("a1"), az.launch("a", lock="CanNotDelete"), az.launch("b", ephemeral=True)]
    assert probe.words("check-stop", *ids) == ["ok", "ok", "error"]
    assert probe.words("check-terminate", *ids) == ["ok", "error", "ok"]
    az.deny(f"{VMS}/deallocate/*")
    assert "deallocate/action" in probe("check-stop", ids[0])[0]


def test_the_subscription_is_an_id(az, tmp_path):
    assert "not its name" in Probe(tmp_path, az.provider(subscription="Prod")).config_error()
