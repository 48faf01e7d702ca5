"""What is particular to the provider `gcp`."""

import pytest
from support.clouds.probe import Probe
from support.harness import BUILD


@pytest.fixture
def probe(gcloud, tmp_path):
    return Probe(tmp_path, gcloud.provider())


def test_states(gcloud, probe):
    expected = {
        "TERMINATED": "stopped",
        "STOPPING": "stopping",
        "SUSPENDED": "on",
        "REPAIRING": "on",
        "STAGING": "error",
        "RESTING": "error",
    }
    ids = [gcloud.launch(status.lower(), status=status) for status in expected]
    assert probe.words("describe", *ids) == list(expected.values())


def test_a_start_is_a_new_launch(gcloud, probe):
    id = gcloud.launch("gpu1", local_ssd=True)
    [before] = probe("describe", id)
    assert probe("stop", id) == ["ok"]
    gcloud.start(id)
    [after] = probe("describe", id)
    assert after.startswith("on launch=") and after != before


def test_a_deletion_may_outlast_the_timeout(gcloud, tmp_path):
    id = gcloud.launch("gpu1", slow_delete=True)
    probe = Probe(tmp_path, gcloud.provider(timeout="2s"))
    assert probe("terminate", id) == ["ok"]
    assert probe.words("describe", id) == ["stopping"]
    gcloud.delete(id)
    assert probe("describe", id) == ["terminated"]


def test_only_a_finished_end_is_evidence(gcloud, probe):
    ids = failed, running, preempted = [gcloud.launch(name) for name in "abc"]
    for id in ids:
        gcloud.delete(id, operation=None)
    gcloud.record(failed, "delete", error={"errors": [{"code": "RESOURCE_NOT_FOUND"}]})
    gcloud.record(running, "delete", status="RUNNING")
    gcloud.record(preempted, "compute.instances.preempted")
    assert probe.words("describe", *ids) == ["error", "stopping", "terminated"]
    gcloud.forget_history()
    assert probe.words("describe", preempted) == ["error"]


def test_what_compute_engine_ends_by_itself_is_gone(gcloud, probe):
    histories = {
        ("deferredDelete",): "terminated",
        ("guestTerminate", "deferredDelete"): "terminated",
        ("hostError",): "terminated",
        ("terminateOnHostMaintenance",): "terminated",
        ("hostError", "automaticRestart"): "error",
        ("preempted", "repair.recreateInstance"): "error",
        ("deferredStop",): "error",
    }
    ids = [gcloud.launch(f"gpu{number}") for number in range(len(histories))]
    for id, history in zip(ids, histories, strict=True):
        gcloud.delete(id, operation=None)
        for operation in history:
            gcloud.record(id, f"compute.instances.{operation}")
    assert probe.words("describe", *ids) == list(histories.values())
    gcloud.record(ids[0], "compute.instances.deferredDelete", status="RUNNING")
    assert probe.words("describe", ids[0]) == ["stopping"]


def test_all_zones_are_asked_on_a_machine_without_threads(gcloud, tmp_path):
    ids = [gcloud.launch("gpu1", zone=f"us-central1-{letter}") for letter in "abc"]
    starved = {
        "LD_PRELOAD": str(BUILD / "tests/libno_threads.so"),
        "NO_THREADS": str(tmp_path),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }
    probe = Probe(tmp_path, gcloud.provider(), environment=starved)
    assert probe.words("describe", *ids) == ["on"] * 3


def test_a_partial_list_is_an_error(gcloud, tmp_path):
    id = gcloud.launch("gpu1")
    gcloud.record(id, "compute.instances.preempted")
    gcloud.fail("throttled", only="instances list")
    old = ["env", "-u", "CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR", str(gcloud.program)]
    assert "Rate Limit" in Probe(tmp_path, gcloud.provider(program=old))("describe", id)[0]


def test_check_finds_obstacles(gcloud, probe):
    free, protected = gcloud.launch("free"), gcloud.launch("kept", deletionProtection=True)
    assert probe("check-stop", free, protected) == ["ok", "ok"]
    assert "deletionProtection" in probe("check-terminate", protected)[0]
    gcloud.deny("compute.instances.stop")
    assert "compute.instances.stop" in probe("check-stop", free)[0]
    gcloud.deny("compute.zoneOperations.list")
    assert "could not be confirmed" in probe("check-terminate", free)[0]
    assert probe.words("terminate", protected) == ["error"]


def test_the_project_must_be_named(tmp_path):
    assert "project" in Probe(tmp_path, {"type": "gcp", "program": ["false"]}).config_error()
