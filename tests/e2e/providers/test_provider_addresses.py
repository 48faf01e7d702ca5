"""The addresses by which a provider confirms that a caller is some instance."""

import pytest
from support.clouds.az import Az
from support.clouds.gcloud import Gcloud
from support.clouds.probe import Probe


def test_gcp_gives_those_of_every_interface(tmp_path):
    cloud = Gcloud(tmp_path)
    interfaces = [
        {"networkIP": "10.0.0.2", "accessConfigs": [{"natIP": "192.0.2.7"}], "subnetwork": "x"},
        {"networkIP": "10.1.0.2", "ipv6Address": "fd20:0:0:0:0:0:0:2", "accessConfigs": [{}]},
        {"ipv6AccessConfigs": [{"externalIpv6": "2001:DB8:0:1:0:0:0:0"}]},
    ]
    id = cloud.launch("gpu1", networkInterfaces=interfaces)
    cloud.launch("gpu10")
    assert Probe(tmp_path, cloud.provider())("addresses", id) == [
        "10.0.0.2 10.1.0.2 192.0.2.7 2001:db8:0:1:: fd20::2"
    ]


def test_azure_gives_private_and_public_ones(tmp_path):
    cloud = Az(tmp_path)
    id = cloud.launch("gpu1", private=["10.0.0.2", "fd00:0::2"], public=["192.0.2.7"])
    probe = Probe(tmp_path, cloud.provider())
    assert probe("addresses", id) == ["10.0.0.2 192.0.2.7 fd00::2"]
    cloud.deny("Microsoft.Network/networkInterfaces/read")
    assert "AuthorizationFailed" in probe("addresses", id)[0]


@pytest.mark.parametrize(
    ("kind", "asleep"),
    [(Gcloud, {"status": "SUSPENDED"}), (Az, {"power": "deallocated", "hibernated": True})],
)
def test_only_a_running_instance_has_any(tmp_path, kind, asleep):
    cloud = kind(tmp_path)
    probe = Probe(tmp_path, cloud.provider())
    running, stopped, deleted = (cloud.launch(name) for name in "abc")
    probe("stop", stopped)
    cloud.delete(deleted)
    assert probe("addresses", running) == ["10.0.0.2"]
    others = [stopped, deleted, cloud.launch("d", **asleep), running[:-1] + ".*", "--all"]
    assert probe.words("addresses", *others) == ["error"] * 5
    for fault in ("throttled", "garbage"):
        cloud.fail(fault)
        assert probe.words("addresses", running) == ["error"]


def test_a_command_gives_what_its_program_prints(tmp_path):
    def ask(status, printed, id="a"):
        (tmp_path / "a.status").write_text(status)
        (tmp_path / "a.addresses").write_text(printed)
        return Probe(tmp_path, keys)("addresses", id)[0]

    keys = {
        "type": "command",
        "off": ["false", "{instance}"],
        "status": ["cat", f"{tmp_path}/{{instance}}.status"],
    }
    assert "no `addresses` program" in ask("on", "10.0.0.2")
    keys["addresses"] = ["cat", f"{tmp_path}/{{instance}}.addresses"]
    assert ask("on", "10.0.0.2\r\n\n FD00:0::2\t10.0.0.2\n") == "10.0.0.2 fd00::2"
    assert "not running" in ask("off", "10.0.0.2")
    assert "no address" in ask("on", "\n")
    assert "not a valid instance id" in ask("on", "10.0.0.2", id="--help")
    for bad in ("10.0.0.0/8", "gpu01", "10.0.0.3\0x"):
        assert "expected an IP address" in ask("on", f"10.0.0.2 {bad}")


def test_a_local_node_is_on_loopback_while_it_is_on(up, tmp_path):
    cluster = up(2)
    cluster.local("preempt", "node2")
    probe = Probe(tmp_path, {"type": "local", "dir": str(cluster.dir)})
    assert probe("addresses", "node1") == ["127.0.0.1 ::1"]
    assert probe.words("addresses", "node2", "node3") == ["error"] * 2
