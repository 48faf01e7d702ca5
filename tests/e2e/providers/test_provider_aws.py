"""The provider `aws`, with the real CLI against moto."""

import json

import pytest
from support.clouds.probe import Probe

UNKNOWN = "i-0123456789abcdef0"


@pytest.fixture
def probe(ec2, tmp_path):
    return Probe(tmp_path, ec2.provider())


def test_a_launch_keeps_its_id_through_stop_and_terminate(ec2, probe):
    id, bystander = ec2.launch(), ec2.launch()
    [running] = probe("describe", id)
    power, launch = running.split()
    assert power == "on"
    assert probe("stop", id) == ["ok"]
    assert probe("describe", id) == [f"stopped {launch}"]
    assert probe("terminate", id) == ["ok"]
    assert probe("describe", id) == [f"terminated {launch}"]
    assert probe("stop", id) == ["ok"]
    assert ec2.power(bystander) == "running"


def test_states(ec2, probe):
    stopped = {"instanceState/name": "stopped"}
    can_hibernate = stopped | {"hibernationOptions/configured": "true"}
    cases = [
        ({"launchTime": "2030-01-02T03:04:05.000Z"}, "on launch=2030-01-02T03:04:05"),
        ({"instanceState/name": "shutting-down"}, "stopping"),
        ({"instanceState/name": "resting"}, "error"),
        (stopped | {"stateReason/code": "Client.UserInitiatedHibernate"}, "on"),
        (can_hibernate | {"stateReason/code": "Server.SpotInstanceShutdown"}, "on"),
        (can_hibernate | {"stateReason/code": "Client.UserInitiatedShutdown"}, "stopped"),
    ]
    ids = [ec2.launch() for _ in cases]
    for id, (fields, _) in zip(ids, cases, strict=True):
        ec2.overlay(id, fields)
    *answers, unknown = probe("describe", *ids, UNKNOWN)
    for answer, (_, expected) in zip(answers, cases, strict=True):
        assert answer.startswith(expected)
    assert unknown.startswith("error EC2 lists no such instance")
    assert ec2.calls() == ["DescribeInstances"]
    assert "hibernated" in probe("stop", ids[3])[0]


def test_bad_ids_shield_no_others(ec2, probe):
    protected, denied = ec2.launch(), ec2.launch()
    ec2.client.modify_instance_attribute(
        InstanceId=protected, DisableApiTermination={"Value": True}
    )
    ec2.deny(denied)
    good = [ec2.launch(), ec2.launch()]
    words = probe.words("terminate", UNKNOWN, "i-*", protected, denied, *good)
    assert words == ["error"] * 4 + ["ok"] * 2
    powers = [ec2.power(id) for id in [protected, denied, *good]]
    assert powers == ["running", "running", "terminated", "terminated"]


def test_a_persistent_spot_request_is_cancelled_first(ec2, probe):
    ids = [ec2.launch(spot="persistent"), ec2.launch(spot="one-time")]
    ec2.fail("throttled", only="Cancel")
    assert probe.words("terminate", *ids) == ["error", "ok"]
    assert ec2.power(ids[0]) == "running"
    ec2.fail(None)
    assert probe("terminate", ids[0]) == ["ok"]
    assert ec2.calls()[-2:] == ["CancelSpotInstanceRequests", "TerminateInstances"]
    assert [request["state"] for request in ec2.spot_requests.values()] == ["cancelled", "active"]


def test_check_finds_obstacles_and_does_no_harm(ec2, probe):
    ids = [
        ec2.launch(spot="persistent"),
        ec2.launch(spot="one-time"),
        ec2.launch(DisableApiStop=True),
    ]
    persistent, one_time, protected = probe("check-stop", *ids)
    assert persistent == "ok"
    assert "one-time" in one_time
    assert "disableApiStop" in protected
    assert probe("check-terminate", ids[0]) == ["ok"]
    ec2.deny(ids[2])
    assert "UnauthorizedOperation" in probe("check-terminate", ids[2])[0]
    assert {ec2.power(id) for id in ids} == {"running"}
    assert {request["state"] for request in ec2.spot_requests.values()} == {"active"}


def test_skip_os_shutdown_works_with_a_cli_of_any_age(ec2, tmp_path):
    id = ec2.launch()
    assert Probe(tmp_path, ec2.provider(skip_os_shutdown=True))("stop", id) == ["ok"]
    assert ec2.power(id) == "stopped"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("throttled", "RequestLimitExceeded"), ("expired", "RequestExpired"), ("garbage", "XML")],
)
def test_a_failure_of_the_whole_call_does_not_fan_out(ec2, probe, fault, message):
    ids = [ec2.launch() for _ in range(3)]
    ec2.fail(fault, only="Terminate")
    assert all(a.startswith("error") and message in a for a in probe("terminate", *ids))
    ec2.fail(fault)
    assert probe.words("describe", *ids) == ["error"] * 3
    assert ec2.calls() == ["DescribeInstances", "TerminateInstances", "DescribeInstances"]


def test_the_search_for_denied_ids_is_bounded(tmp_path):
    ids = [f"i-{number:017x}" for number in range(100)]
    (tmp_path / "listed").write_text(json.dumps([{"InstanceId": id} for id in ids]))
    script = """
        [ "$2" = describe-instances ] && exec cat "$0/listed"
        echo "$2" >>"$0/calls"
        echo 'An error occurred (UnauthorizedOperation) when calling it' >&2
        exit 254
    """
    probe = Probe(tmp_path, {"type": "aws", "program": ["sh", "-c", script, str(tmp_path)]})
    assert probe.words("stop", *ids) == ["error"] * 100
    assert (tmp_path / "calls").read_text().split() == ["stop-instances"] * 16


def test_a_hanging_cli_is_cut_off(ec2, tmp_path):
    ids = [ec2.launch(), ec2.launch()]
    ec2.fail("hang")
    answers = Probe(tmp_path, ec2.provider(timeout="2s"))("stop", *ids)
    assert all("did not finish within 2s" in answer for answer in answers)
    assert len(ec2.calls()) <= 1


@pytest.mark.parametrize("output", ["", "stopped", "{}", "[7]", f'[{{"InstanceId":"{UNKNOWN}"}}]'])
def test_garbage_from_the_cli_is_an_error(tmp_path, output):
    probe = Probe(tmp_path, {"type": "aws", "program": ["sh", "-c", 'echo "$0"', output]})
    assert probe.words("describe", UNKNOWN) == ["error"]


def test_addresses_are_those_of_every_interface_while_the_instance_runs(ec2, probe):
    id = ec2.launch()
    [reservation] = ec2.client.describe_instances(InstanceIds=[id])["Reservations"]
    [instance] = reservation["Instances"]
    interface = ec2.client.create_network_interface(SubnetId=instance["SubnetId"])
    second = interface["NetworkInterface"]
    ec2.client.attach_network_interface(
        InstanceId=id, NetworkInterfaceId=second["NetworkInterfaceId"], DeviceIndex=1
    )
    first = "networkInterfaceSet/item"
    ec2.overlay(id, {f"{first}/ipv6AddressesSet/item/ipv6Address": "2001:db8:0::7"})
    ec2.overlay(id, {f"{first}/privateIpAddressesSet/item/association/publicIp": "192.0.2.7"})
    own = [instance["PrivateIpAddress"], instance["PublicIpAddress"], second["PrivateIpAddress"]]
    assert probe("addresses", id)[0].split() == sorted([*own, "192.0.2.7", "2001:db8::7"])
    ec2.client.stop_instances(InstanceIds=[id])
    stopped, unknown = probe("addresses", id, UNKNOWN)
    assert "not running" in stopped and "no such instance" in unknown
