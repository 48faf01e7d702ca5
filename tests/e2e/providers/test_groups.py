"""Autoscaling groups, which must not undo a fence. test_real_az.py has Azure's."""

import pytest
from support.clouds.probe import Probe, toml_table
from support.harness import allstop


@pytest.fixture(params=["ec2", "gcloud"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def probe(cloud, tmp_path):
    return Probe(tmp_path, cloud.provider())


def test_terminating_a_member_shrinks_its_group_once(cloud, probe):
    group, (id, bystander) = cloud.launch_group(2)
    assert probe("check-terminate", id) == probe("holds-terminate", id) == ["ok"]
    assert probe("terminate", id) == probe("terminate", id) == ["ok"]
    assert cloud.members(group) == [bystander]
    assert probe.words("describe", id, bystander) == ["terminated", "on"]


def test_a_member_is_not_stopped(cloud, probe):
    group, [id] = cloud.launch_group(1)
    alone = cloud.launch("alone")
    for verb in ("holds-stop", "check-stop", "stop"):
        for_member, for_other = probe(verb, id, alone)
        assert group in for_member and "choose terminate" in for_member and for_other == "ok"
    assert probe.words("describe", id, alone) == ["on", "stopped"]


def test_a_group_that_will_not_shrink_keeps_no_machine_on(cloud, probe):
    _, [id] = cloud.launch_group(1, minimum=1)
    assert "minimum size of 1" in probe("holds-terminate", id)[0]
    assert probe("terminate", id) == ["ok"]
    assert probe.words("describe", id) == ["terminated"]


def test_a_throttled_group_is_asked_again_before_its_member_goes(cloud, probe):
    group, [id] = cloud.launch_group(1)
    cloud.fail("throttled", only=cloud.SHRINK)
    assert probe.words("terminate", id) == ["error"]
    assert cloud.members(group) == [id]
    cloud.fail(None)
    assert probe("terminate", id) == ["ok"]
    assert cloud.members(group) == []


def test_an_instance_that_its_group_has_abandoned_is_on_its_own(gcloud, tmp_path):
    group, [id] = gcloud.launch_group(1)
    with gcloud.state() as state:
        state["groups"][group]["members"].clear()
    probe = Probe(tmp_path, gcloud.provider())
    assert probe("stop", id) == probe("terminate", id) == ["ok"]
    assert gcloud.power(id) is None


def test_a_reboot_leaves_the_machine_and_its_group_as_they_are(cloud, probe):
    group, [id] = cloud.launch_group(1)
    assert probe("check-reboot", id) == probe("reboot", id) == ["ok"]
    assert any("Reboot" in call or "reset" in call for call in cloud.calls())
    assert probe.words("describe", id) == ["on"] and cloud.members(group) == [id]


def test_the_head_refuses_a_policy_that_a_group_would_undo(gcloud, site):
    cluster = site(more_tables=toml_table("providers.gcp", gcloud.provider()))
    _, [id] = gcloud.launch_group(1, minimum=1, networkInterfaces=[{"networkIP": "127.0.0.1"}])
    member = f"gpu1={id}"
    stop = ["--provider", "gcp", "--fallback", "stop"]

    def refusal(*arguments):
        return cluster("set", *arguments, code=1).stderr

    assert "choose terminate" in refusal("create", "pool", "--nodes", member, *stop)
    cluster("set", "update", "main", *stop)
    assert "choose terminate" in refusal("update", "main", "--add-nodes", member)
    join = [*cluster.line, "--dir", cluster.dir / "gpu1", "--instance-id", id]
    assert "choose terminate" in allstop(*join, code=1).stderr
    assert cluster.json("nodes")["nodes"] == []

    cluster("set", "update", "main", "--fallback", "terminate", "--scope", "failed-nodes")
    cluster("set", "update", "main", "--add-nodes", member)
    assert "minimum size" in refusal("update", "main", "--scope", "node-set")
    assert "choose terminate" in refusal("update", "main", "--fallback", "stop")
