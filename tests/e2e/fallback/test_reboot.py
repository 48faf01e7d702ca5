"""`--fallback reboot`, on pretend machines. tests/vm has real ones."""

from support.clouds.probe import Probe
from support.fencing import QUICK, Lab, hang_and_cancel
from support.harness import outcomes, pause, stays, until

REBOOT = {"fallback": "reboot", "ack_timeout": "1s", "fence_delay": "200ms"}


def boot_ids(cluster):
    return [(cluster.home(node) / "boot_id").read_text() for node in cluster.nodes]


def test_a_hung_node_comes_back_clean_and_takes_jobs_again(up):
    cluster = up(2, scope="failed-nodes", **REBOOT)
    for round in range(4):  # The bound is on reboots in a row.
        before = boot_ids(cluster)
        devices = cluster.start(f"job{round}")
        pause(cluster.pid("node2"))
        job = cluster.cancel(f"job{round}")
        assert outcomes(job)["node1"] == "VERIFIED" and devices.held() == []
        until(lambda: cluster.node("node2")["reusable"])
        changed = [old != new for old, new in zip(before, boot_ids(cluster), strict=True)]
        assert changed == [False, True]


def test_nodes_that_lose_the_head_reboot_once_and_tell_it_later(up):
    cluster = up(2, lease="1s", **REBOOT)
    before = boot_ids(cluster)
    devices = cluster.start("job")
    cluster.kill("head")
    until(lambda: not set(before) & set(boot_ids(cluster)))
    after = boot_ids(cluster)
    stays(lambda: boot_ids(cluster) == after, 3)
    assert devices.held() == []
    cluster.restart("head")
    assert cluster.ended("job")["cause"]["kind"] == "HEAD_LOST"
    events = cluster.events("NODE_SELF_FENCED")
    assert sorted(event["nodes"] for event in events) == cluster.nodes
    assert events[0]["detail"].endswith("so the fallback had it reboot")


def test_a_returning_head_says_why_its_nodes_are_off(up):
    cluster = up(1, lease="1s", **REBOOT | {"fallback": "terminate"})
    cluster.start("job")
    cluster.kill("head")
    until(lambda: cluster.power() == ["terminated"])
    cluster.restart("head")
    why = "nodes power off by themselves when the head is lost"
    assert why in cluster.ended("job")["cause"]["reason"]
    assert why in cluster.events("NODE_OFF")[0]["detail"] and why in cluster("nodes").stdout


def test_the_attempts_are_bounded_even_across_a_restart_of_the_head(up):
    cluster = up(1)
    lab = Lab(cluster, "--fallback", "reboot", "--lease", "1s", failing={"off": "throttled"})
    cluster.reconfigure("node1", lambda text: text.partition("[power_off")[0])
    hang_and_cancel(cluster, "node1")
    until(lambda: "after 3 attempts" in cluster.node("node1")["problem"])
    cluster.kill("head")
    cluster.restart("head")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "UNREACHABLE"}
    stays(lambda: lab.count("reboot node1") == 3, 2)


def test_a_program_that_can_only_power_off_is_not_asked_to_reboot(confined_root, tmp_path):
    keys = {"type": "command", "off": ["touch", f"{tmp_path}/{{instance}}"]}
    probe = Probe(tmp_path, keys | {"status": ["sh", "-c", "echo on", "{instance}"]})
    assert all("has no {action}" in probe(verb, "gpu1")[0] for verb in ("check-reboot", "reboot"))
    assert not (tmp_path / "gpu1").exists()
    assert probe("stop", "gpu1") == ["ok"]


def test_an_admin_can_reboot_a_node(up):
    cluster = up(2)
    cluster("set", "update", "local", *QUICK)
    before = boot_ids(cluster)
    devices = cluster.start("job", nodes=["node1"])
    cluster("set", "fence", "local", "--nodes", "node1", "--action", "reboot", "-y")
    assert devices.held() == [] and cluster.node("node1")["reusable"]
    assert boot_ids(cluster)[0] != before[0] and boot_ids(cluster)[1] == before[1]
    cluster("set", "fence", "local", "--nodes", "node2", "--action", "stop", "-y")
    again = ["set", "fence", "local", "--nodes", "node2", "--action", "reboot", "-y"]
    assert "is off" in cluster(*again, code=1).stderr
