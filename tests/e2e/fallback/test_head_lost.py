"""The fallback when the head is gone."""

import shutil
import time

import pytest
from support.clouds.probe import toml_table
from support.harness import STUBBORN, Device, kill, outcomes, pause, resume, stays, until

LEASE = 3
SLACK = 0.15 * LEASE
GRACE = 0.5
# From the kill to the test seeing the lock free, on a busy machine.
OBSERVATION = 0.5
SHORT = {"lease": LEASE, "fence_delay": "500ms"}
# By then a node that was going to power itself off has done so.
FALLBACK_OVER = LEASE + SLACK + 3.5


def assert_freed_in_time(devices, lost_at):
    devices.wait_free(lost_at + LEASE + SLACK + GRACE + OBSERVATION - time.monotonic())
    assert time.monotonic() - lost_at >= LEASE


@pytest.mark.parametrize(("fallback", "power"), [("stop", "stopped"), ("terminate", "terminated")])
def test_with_the_head_killed_nodes_free_themselves_and_power_off(up, fallback, power):
    cluster = up(4, fallback=fallback, **SHORT)
    devices = cluster.start("job", "hopper", nodes=cluster.nodes[:3], grace=GRACE)
    cluster.kill("head")
    assert_freed_in_time(devices, time.monotonic())
    until(lambda: cluster.power() == [power] * 4)  # node4 too, which had no part.
    cluster.restart("head")
    assert set(outcomes(cluster.ended("job")).values()) == {"FENCED"}


@pytest.mark.parametrize("policy", [{}, {"fallback": "stop", "scope": "failed-nodes"}])
def test_nodes_stay_on_if_the_policy_says_so(up, policy):
    cluster = up(2, **SHORT, **policy)
    devices = cluster.start("job", grace=GRACE)
    cluster.kill("head")
    assert_freed_in_time(devices, time.monotonic())
    stays(lambda: cluster.power() == ["on"] * 2, 3)
    cluster.restart("head")
    job = cluster.ended("job")
    assert (job["state"], job["cause"]["kind"]) == ("CANCELLED", "HEAD_LOST")


@pytest.mark.parametrize("outage", ["killed", "paused"])
def test_a_head_that_is_back_inside_the_lease_harms_nothing(up, outage):
    cluster = up(3, fallback="terminate", ack_timeout="500ms", **SHORT)
    devices = cluster.start("job", "plain")
    head = cluster.pid("head")
    kill(head) if outage == "killed" else pause(head)
    stays(devices.all_held, 0.6 * LEASE)
    cluster.restart("head") if outage == "killed" else resume(head)
    stays(devices.all_held, FALLBACK_OVER)
    assert cluster.power() == ["on"] * 3
    assert cluster.job("job")["state"] == "RUNNING"


def test_a_head_that_is_back_within_the_fence_delay_keeps_the_nodes_on(up):
    cluster = up(2, fallback="terminate", lease=LEASE, fence_delay=3)
    devices = cluster.start("job")
    cluster.kill("head")
    devices.wait_free()
    cluster.restart("head")
    assert set(outcomes(cluster.ended("job")).values()) == {"VERIFIED"}
    stays(lambda: cluster.power() == ["on"] * 2, 5.5)


def test_a_head_does_not_count_its_own_pause_against_agents(up):
    cluster = up(2, fallback="stop", ack_timeout="2s", fence_delay=0)
    cluster.start("job")
    head, agent = cluster.pid("head"), cluster.pid("node2")
    pause(agent)
    cluster("cancel", "job", "--detach")
    pause(head)
    stays(lambda: cluster.power() == ["on"] * 2, 3)
    resume(head)
    assert outcomes(cluster.cancel("job", "--timeout", "300ms", code=4))["node2"] == "PENDING"
    resume(agent)
    assert outcomes(cluster.ended("job"))["node2"] == "VERIFIED"
    assert cluster.power() == ["on"] * 2


def test_an_idle_set_is_never_powered_off(up):
    cluster = up(2, fallback="terminate", **SHORT)
    cluster("run", "--nodes", "node1", "--", "true")
    cluster.kill("head", "node1")
    stays(lambda: cluster.power() == ["on"] * 2, FALLBACK_OVER)


def test_a_power_off_waits_for_the_checkpoint(up):
    cluster = up(1, fallback="stop", lease=1, fence_delay=0)
    devices = cluster.start("job", "checkpoint", argument=3, grace="1m")
    cluster.kill("head")
    until(lambda: cluster.power() == ["stopped"])
    assert devices.lines("checkpoint") == [["1"]]


@pytest.mark.parametrize("fault", [kill, pause])
def test_the_keeper_alone_frees_the_node_and_powers_it_off(up, fault):
    cluster = up(2, fallback="stop", **SHORT)
    devices = cluster.start("job", "respawn", grace=GRACE)
    saving = cluster.start("saving", "checkpoint", argument=4, grace=6)
    for pid in [cluster.pid(daemon) for daemon in (*cluster.nodes, "head")]:
        fault(pid)
    assert_freed_in_time(devices, time.monotonic() - 0.1)
    until(lambda: cluster.power() == ["stopped"] * 2)
    assert saving.lines("checkpoint") == [["1"]] * 2


def test_an_agent_that_restarts_without_a_head_keeps_the_deadline(up):
    cluster = up(1, **SHORT)
    devices = cluster.start("job", grace=GRACE)
    cluster.kill("head")
    lost_at = time.monotonic()
    stays(devices.all_held, LEASE / 2)
    cluster.kill("node1")
    kill(*cluster.keepers("node1"))
    cluster.restart("node1")
    devices.wait_free(lost_at + LEASE + SLACK + GRACE + OBSERVATION - time.monotonic())


def test_a_node_powers_off_with_the_command_that_its_config_names(up, tmp_path):
    cluster = up(2, fallback="stop", lease=1, fence_delay=0)

    def with_table(table):
        return lambda text: text.split("[power_off")[0] + table

    cluster.reconfigure("node1", with_table(f'[power_off]\ncommand = ["touch", "{tmp_path}/off"]'))
    cluster.reconfigure("node2", with_table(""))
    cluster.start("job")
    cluster.kill("head")
    until((tmp_path / "off").exists)
    until(lambda: "has no [power_off]" in (cluster.home("node2") / "agent.log").read_text())
    assert cluster.power() == ["on"] * 2


def test_a_hold_carries_a_set_through_planned_downtime(up):
    cluster = up(2, fallback="terminate", lease=2, fence_delay=0)
    devices = cluster.start("job", "plain")
    assert (
        "held until"
        in cluster("set", "hold", "local", "--for", "10m", "--reason", "upgrade").stdout
    )
    cluster.kill("head", "node2")
    stays(devices.all_held, 4)
    cluster.restart("head")
    stays(devices.all_held, 3)
    cluster.restart("node2")
    cluster("set", "hold", "local", "--for", "0")
    assert [event["actor"] for event in cluster.events("NODE_SET_HELD")] == ["admin"] * 2
    cluster.kill("head")
    devices.wait_free()


def test_a_hold_ends_on_time_although_the_head_was_paused(up):
    cluster = up(1, lease=1)
    devices = cluster.start("job", "plain")
    cluster("set", "hold", "local", "--for", "5s")
    head = cluster.pid("head")
    pause(head)
    stays(devices.all_held, 4.5)
    resume(head)
    stays(devices.all_held, 1.5)
    kill(head)
    devices.wait_free(1.15 + 2 * OBSERVATION)


def test_skypilot_1998_the_head_is_preempted_and_the_whole_set_is_terminated(up):
    cluster = up(
        4, head_on="node1", fallback="terminate", lease=5, ack_timeout=1, fence_delay="500ms"
    )
    devices = cluster.start("job", "daemon")
    cluster.local("preempt", "node1")
    job = cluster.cancel("job", code=4)  # Nobody is left who could vouch for node1.
    assert devices.held() == []
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED") | {"node1": "UNREACHABLE"}
    until(lambda: cluster.power() == ["stopped"] + ["terminated"] * 3)


def test_a_node_powers_off_the_instance_that_its_set_names(up, gcloud):
    cluster = up(1, fallback="stop", lease=1, fence_delay=0)
    own, other = gcloud.launch("vm7"), gcloud.launch("node1")
    table = toml_table("power_off.provider", gcloud.provider())
    cluster.reconfigure("node1", lambda text: text.split("[power_off")[0] + table)
    cluster("set", "update", "local", "--add-nodes", f"node1={own}")
    cluster.start("job")
    cluster.kill("head")
    until(lambda: gcloud.power(own) == "TERMINATED")
    assert gcloud.power(other) == "RUNNING"


def test_a_power_off_that_is_under_way_is_called_off_when_the_head_returns(up, tmp_path):
    cluster = up(1, fallback="stop", lease=1, fence_delay=0)
    slow = Device(tmp_path / "slow")
    table = toml_table("power_off", {"command": [str(STUBBORN), "new-session", str(slow.path)]})
    cluster.reconfigure("node1", lambda text: text.split("[power_off")[0] + table)
    cluster.start("job")
    cluster.kill("head")
    until(lambda: len(slow.lines("ready")) == 2)  # The agent's, and the keeper's.
    cluster.restart("head")
    slow.wait_free()


def test_a_keeper_does_not_power_off_a_node_whose_agent_restarted_and_has_its_head(up):
    cluster = up(1, fallback="stop", lease=2, fence_delay=3)
    devices = cluster.start("job")
    cluster.kill("head")
    devices.wait_free()
    cluster("wait", "job", code=137)
    cluster.kill("node1")
    cluster.restart("node1", "head")
    later = cluster.start("later", "plain")
    stays(later.all_held, 6)
    assert len(cluster.keepers("node1")) == 1


@pytest.mark.parametrize("lose", [shutil.rmtree, lambda path: path.rename(path.with_name("old"))])
def test_a_keeper_whose_agent_has_lost_its_state_does_not_power_off(up, lose):
    cluster = up(1, fallback="terminate", lease=2, fence_delay=0)
    cluster.start("job")
    head = cluster.pid("head")
    pause(head)  # It would rightly fence a node whose agent is slow to start.
    cluster.kill("node1")
    lose(cluster.home("node1") / "state")
    cluster.restart("node1")
    resume(head)
    cluster("cancel", "job", code=4)
    cluster("confirm-gone", "job", "--reason", "it had only processes")
    cluster.ended("job")
    until(lambda: cluster.keepers("node1") == [])
    assert cluster.power() == ["on"]
