"""What the providers `gcp` and `azure` have in common, against the stand-ins for their CLIs."""

import pytest
from support.clouds.az import Az
from support.clouds.gcloud import Gcloud
from support.clouds.probe import Probe


@pytest.fixture(params=[Gcloud, Az])
def cloud(request, tmp_path):
    return request.param(tmp_path)


@pytest.fixture
def probe(cloud, tmp_path):
    return Probe(tmp_path, cloud.provider())


def test_stop_then_terminate(cloud, probe, tmp_path):
    id = cloud.launch("gpu1", when_off=["touch", str(tmp_path / "off")])
    bystanders = [cloud.launch("gpu10"), cloud.launch("gpu1", "elsewhere")]
    power, launch = probe("describe", id)[0].split()
    assert power == "on"
    assert probe("check-stop", id) == probe("check-terminate", id) == ["ok"]
    assert not (tmp_path / "off").exists()
    assert probe("stop", id) == probe("stop", id) == ["ok"]
    assert (tmp_path / "off").exists()
    assert probe("describe", id) == [f"stopped {launch}"]
    assert probe("terminate", id) == probe("terminate", id) == ["ok"]
    assert cloud.power(id) is None
    assert probe.words("describe", id, *bystanders) == ["terminated", "on", "on"]


def test_a_deletion_by_someone_else_is_confirmed(cloud, probe):
    id = cloud.launch("gpu1")
    cloud.delete(id)
    assert probe("describe", id) == ["terminated"]


def test_absence_is_not_evidence(cloud, probe):
    id, neighbour = cloud.launch("gpu1"), cloud.launch("gpu10")
    cloud.delete(id, operation=None)
    cloud.delete(neighbour)
    assert probe.words("terminate", id) == ["error"]
    assert probe.words("describe", id, neighbour) == ["error", "terminated"]


def test_the_deletion_of_an_earlier_namesake_is_not_evidence(cloud, probe):
    id = cloud.launch("gpu1")
    [first] = probe("describe", id)
    cloud.delete(id)
    cloud.launch("gpu1")
    [second] = probe("describe", id)
    assert second.startswith("on launch=") and second != first
    cloud.delete(id, operation=None)
    assert probe.words("describe", id) == ["error"]


@pytest.mark.parametrize(("verb", "power"), [("stop", "stopped"), ("terminate", "terminated")])
def test_bad_ids_shield_no_others(cloud, probe, verb, power):
    first, last = cloud.launch("a"), cloud.launch("z")
    place = first.split("/")[0]
    ids = [first, f"{place}/missing", f"{place}/.*", f"{place}/..", "--all", "gpu1", last, first]
    assert probe.words(verb, *ids) == ["ok"] + ["error"] * 5 + ["ok", "ok"]
    assert probe.words("describe", first, last) == [power] * 2


def test_calls_are_batched(cloud, probe):
    ids = [cloud.launch(f"gpu{i}") for i in range(150)]
    assert probe.words("describe", *ids) == ["on"] * 150
    assert len(cloud.calls()) == 2


@pytest.mark.parametrize("fault", ["throttled", "expired", "garbage", "hang"])
def test_a_failure_is_never_off_and_does_not_fan_out(cloud, tmp_path, fault):
    cloud.delete(cloud.launch("gpu0"))
    ids = [cloud.launch(f"gpu{i}") for i in range(8)]
    probe = Probe(tmp_path, cloud.provider(timeout="500ms" if fault == "hang" else "30s"))
    cloud.fail(fault)
    # gcloud prints no result for a deletion, so there is nothing for garbage to spoil.
    for verb in ["describe", "check-stop"] + ([] if fault == "garbage" else ["terminate"]):
        before = len(cloud.calls())
        assert probe.words(verb, *ids) == ["error"] * 8
        assert len(cloud.calls()) - before <= 2


def test_an_unreadable_history_hides_only_the_deleted(cloud, probe):
    gone, running = cloud.launch("gone"), cloud.launch("running")
    cloud.delete(gone)
    cloud.fail("throttled", only="operations" if isinstance(cloud, Gcloud) else "activity-log")
    assert probe.words("describe", gone, running) == ["error", "on"]
