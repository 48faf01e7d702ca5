"""A cancel with head and agents all well."""

import os
import pty
import signal
import subprocess

import pytest
from support.harness import MODES, STUBBORN, Device, outcomes, until


@pytest.mark.parametrize("mode", MODES)
def test_a_workload_is_gone_when_cancel_exits_0_and_its_neighbour_is_untouched(up, mode):
    cluster = up(3)
    neighbour = cluster.start("neighbour", "checkpoint", argument=1, grace="1m")
    devices = cluster.start("job", mode, grace="1m")
    assert devices.all_held()
    if mode == "leader-exits":
        until(lambda: cluster.job("job")["state"] == "CANCELLING")

    job = cluster.cancel("job", "--grace", "1m" if mode == "checkpoint" else "300ms")

    assert devices.held() == []
    assert job["state"] == ("SUCCEEDED" if mode == "leader-exits" else "CANCELLED")
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED")
    if mode == "checkpoint":
        assert devices.lines("checkpoint") == [["1"]] * 3
        assert not any("killTime" in part["receipt"] for part in job["parts"])
    assert neighbour.all_held()
    # The neighbour counts its signals, and this cancel's is the only one.
    cluster.cancel("neighbour")
    assert neighbour.lines("checkpoint") == [["1"]] * 3


def test_the_modes_above_are_all_that_the_workload_has():
    usage = subprocess.run([STUBBORN], capture_output=True, text=True).stderr
    assert usage.split("modes:")[1].split() == MODES


def test_the_receipt_says_who_why_and_what(up):
    cluster = up(1)
    cluster.start("job", "heavy", argument=64)
    job = cluster.cancel("job", "--reason", "over budget", "--signal", "sigint")
    cause = job["cause"]
    assert (cause["kind"], cause["actor"], cause["reason"]) == ("REQUESTED", "admin", "over budget")
    [part] = job["parts"]
    receipt = part["receipt"]
    assert (receipt["signal"], receipt["signalledCount"], receipt["exitCode"]) == ("INT", 1, 137)
    assert [process["name"] for process in receipt["killed"]] == ["stubborn"]
    assert {"startTime", "signalTime", "killTime", "goneTime"} <= receipt.keys()
    assert 64 << 20 <= int(receipt["memoryReleasedBytes"]) < 80 << 20
    assert [(c["resource"], c["result"]) for c in receipt["checks"]] == [("processes", "GONE")]
    assert part["reusable"]


def test_a_repeat_sends_no_second_signal_and_only_shortens_the_grace(up):
    cluster = up(2)
    saving = cluster.start("saving", "checkpoint", grace="1m")
    deaf = cluster.start("deaf", grace="10m")
    cluster("cancel", "saving", "deaf", "--detach")
    cluster("cancel", "saving", "--grace", "50s")
    assert saving.lines("checkpoint") == [["1"]] * 2

    job = cluster.cancel("deaf", "--grace", "20m", "--timeout", "100ms", code=4)
    assert job["cancelPolicy"]["grace"] == "600s"
    assert set(outcomes(job).values()) == {"PENDING"}
    assert deaf.all_held()
    cluster("cancel", "deaf", "--grace", "0")
    assert deaf.held() == []


def test_only_the_leader_is_signalled_if_asked(up):
    cluster = up(1)
    devices = cluster.start("job", "checkpoint", argument=1, grace="2s")
    [part] = cluster.cancel("job", "--signal-to", "leader")["parts"]
    assert devices.held() == []
    assert devices.lines("checkpoint") == [[]]
    assert (part["receipt"]["signalledCount"], part["receipt"]["killedCount"]) == (1, 1)


def test_what_a_signal_handler_starts_is_left_to_finish(up, tmp_path):
    cluster = up(1)
    script = "trap 'sh -c \"sleep 0.3 && touch saved\"; exit' TERM; touch ready; sleep 600 & wait"
    cluster.shell("job", script)
    until((tmp_path / "ready").exists)
    cluster("cancel", "job", "--grace", "2s")
    assert (tmp_path / "saved").exists()


def test_a_process_that_leaves_the_cgroup_is_still_found(up, tmp_path):
    cluster = up(1)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    script = f"echo 0 >{outside}/cgroup.procs && exec {STUBBORN} hopper {device.path}"
    cluster.shell("job", script)
    until(lambda: device.lines("ready"))
    cluster("cancel", "job", "--grace", "100ms")
    assert not device.held()


def test_a_job_that_makes_and_freezes_cgroups_of_its_own_is_killed(up, tmp_path):
    cluster = up(1)
    devices = cluster.start("job")
    [group] = cluster.cgroup("node1").glob("allstop-*/job-job")
    inner = group / "a" / "b"
    inner.mkdir(parents=True)
    (inner / "cgroup.procs").write_text((group / "cgroup.procs").read_text())
    (inner / "cgroup.freeze").write_text("1")
    cluster("cancel", "job")
    assert devices.held() == []
    assert not group.exists()


def test_an_unknown_id_exits_3_and_can_never_start(up):
    cluster = up(1)
    devices = cluster.start("known")
    assert "no such job: early" in cluster("cancel", "early", code=3).stderr
    response = cluster.json("cancel", "known", "other", code=3)
    assert response["notFoundJobIds"] == ["other"]
    assert devices.held() == []
    cluster("cancel", "known")
    cluster.kill("head")
    cluster.restart("head")
    refusal = cluster("run", "--job", "early", "--nodes", "node1", "--", "true", code=125)
    assert "has been cancelled" in refusal.stderr
    cluster("status", "early", code=3)


def test_cancelling_by_label_takes_only_the_matches_and_asks_first(up):
    cluster = up(2)
    matching = [cluster.start(f"try{i}", label="run=7") for i in (1, 2)]
    other = cluster.start("other", label="run=8")
    assert "-y" in cluster("cancel", "-l", "run=7", code=2).stderr
    assert "would cancel try1" in cluster("cancel", "-l", "run=7", "--dry-run").stdout
    cluster("cancel", "-l", "run=7", "-l", "team=none", "-y")
    assert all(devices.all_held() for devices in matching)

    assert [job["id"] for job in cluster.json("cancel", "-l", "run=7", "-y")["jobs"]] == [
        "try1",
        "try2",
    ]
    assert [devices.held() for devices in matching] == [[], []]
    assert other.all_held()


def test_a_terminal_shows_progress_and_ctrl_c_only_stops_watching(up):
    cluster = up(2)
    devices = cluster.start("job", grace="3s")
    master, terminal = pty.openpty()
    cancel = cluster.spawn("cancel", "job", stderr=terminal)
    shown = b""
    while shown.count(b"\r\x1b[K") < 2:
        shown += os.read(master, 4096)
    assert b"0 of 2 parts gone; PENDING on node[1-2]" in shown
    cancel.send_signal(signal.SIGINT)
    assert cancel.wait() == 130
    devices.wait_free()
    os.close(master)
    os.close(terminal)
