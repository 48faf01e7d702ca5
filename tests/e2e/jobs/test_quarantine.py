"""One user's doubts stay that user's: they close no node, and show nobody else a secret."""

import pytest
from support.harness import allstop, outcomes, pause, resume, stays, until

FAST = {"kill_timeout": "300ms", "fence_delay": "100ms"}


def client(cluster, role, name):
    env = {"ALLSTOP_CONFIG": str(cluster.login(role, name) / "client.toml")}
    return lambda *arguments, **options: allstop(*arguments, env=env, **options)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--check-hook", "exit 2"], 4),
        (["--check-hook", "exit 1"], 5),
        (["--cleanup-hook", "true", "--stop-hook", "rmdir $PWD"], 4),
    ],
)
def test_a_hook_neither_quarantines_nor_fences(up, tmp_path, flags, code):
    cluster = up(1, fallback="stop", **FAST)
    (tmp_path / "work").mkdir()
    run = ["run", "--job", "job", "--nodes", "node1", "--detach", "--grace", "1s", *flags]
    cluster(
        *run, "--", "sh", "-c", "trap '' TERM; touch ../up; exec sleep 600", cwd=tmp_path / "work"
    )
    until((tmp_path / "up").exists)
    cluster("cancel", "job", code=code)
    node = cluster.node("node1")
    assert (node["quarantined"], node["fencePending"], node["reusable"]) == (False, False, True)
    cluster("run", "--nodes", "node1", "--", "true")
    stays(lambda: cluster.power() == ["on"], 1)


def test_a_harmless_stuck_part_does_not_shorten_the_lease(up):
    cluster = up(1, fallback="stop", ack_timeout="300ms", **FAST)
    cluster.start("job", check_hook="exit 2")
    cluster("cancel", "job", code=4)
    other = cluster.start("other", "plain")
    cluster.kill("node1")
    stays(other.all_held, 3)
    assert not cluster.events("FENCE_STARTED")


SLOWER = {"fallback": "stop", "kill_timeout": "2s", "ack_timeout": "2s", "fence_delay": "100ms"}


def test_a_harmless_stuck_part_fences_nothing_when_its_node_reboots(up):
    cluster = up(2, **SLOWER)
    cluster.start("job", nodes=["node1"], check_hook="exit 2")
    other = cluster.start("other", "plain", nodes=["node2"])
    cluster("cancel", "job", code=4)
    stays(other.all_held, 2.5)  # Past the deadline of the first ladder.
    pause(head := cluster.pid("head"))  # Or it would see the node off, which ends the part.
    cluster.local("preempt", "node1")
    cluster.restart("node1")
    resume(head)
    until(lambda: len(cluster.events("PART_STUCK")) == 2 or not other.all_held())
    assert other.all_held() and not cluster.events("FENCE_STARTED")


def test_a_kill_timeout_that_is_raised_during_a_cancel_fences_nothing(up):
    cluster = up(1, **SLOWER)
    devices = cluster.start("job", check_hook="exit 2")
    cluster("cancel", "job", "--detach")
    devices.wait_free()
    cluster("set", "update", "local", "--kill-timeout", "10m")
    stays(lambda: not cluster.events("PART_UNREACHABLE"), 5)


def test_a_stranger_on_a_claimed_device_closes_no_node(up, tmp_path, opener):
    cluster = up(1, **FAST)
    (tmp_path / "claimed").touch()
    cluster.start("job", device=tmp_path / "claimed")
    opener(tmp_path / "claimed")
    cluster("cancel", "job", code=5)
    cluster("run", "--nodes", "node1", "--", "true")


def test_a_mistyped_hook_is_reported_at_once_and_its_owner_can_settle_it(up):
    cluster = up(1, kill_timeout="10m")
    cluster.open_to_all()
    owner, other = client(cluster, "user", "nobody"), client(cluster, "user", "daemon")
    run = ["run", "--job", "job", "--nodes", "node1", "--detach", "--check-hook", "no-such-program"]
    owner(*run, "--", "sleep", "600", cwd="/")
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    assert "confirm-gone" in owner("cancel", "job", "--grace", "10m", code=4).stderr
    assert outcomes(cluster.job("job")) == {"node1": "STUCK"}

    confirm = ["confirm-gone", "job", "--reason", "a typo"]
    assert "belongs to nobody" in other(*confirm, code=None).stderr
    assert "only an admin" in owner(*confirm, "--overrule-hooks", code=None).stderr
    assert "nobody says that it is gone: a typo" in owner(*confirm).stdout
    assert outcomes(cluster.job("job")) == {"node1": "ATTESTED"}
    cluster("run", "--nodes", "node1", "--", "true")


@pytest.mark.parametrize("via", ["head", "agent"])
def test_only_owner_and_admins_read_what_a_hook_prints(up, tmp_path, via):
    cluster = up(1, **FAST)
    cluster.open_to_all()
    (tmp_path / "secret").write_text("hunter2")
    owner = client(cluster, "user", "nobody")
    others = [client(cluster, "viewer", "eve"), client(cluster, "user", "daemon")]
    hook = f"cat {tmp_path}/secret; exit 3"
    hooks = ["--check-hook", hook, "--kill-hook", hook, "--grace", 0]
    owner(
        "run", "--job", "job", "--nodes", "node1", "--detach", *hooks, "--", "sleep", "600", cwd="/"
    )
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    owner("cancel", "job", code=4)
    for other in others:
        assert "hunter2" not in other("events").stdout
        other("status", "job", code=None)  # Which also tells it where the agents are.
    if via == "agent":
        cluster.kill("head")
    for reader in (owner, cluster):
        assert reader("-o", "json", "status", "job", code=None).stdout.count("hunter2") == 2
    for other in others:
        for command in (["status", "job"], ["wait", "job", "--timeout", "100ms"]):
            said = other("-o", "json", *command, code=None).stdout
            assert "the check hook exited with 3" in said and "hunter2" not in said
