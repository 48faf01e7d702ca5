"""Crashes of head, agent and keeper, and trouble with their disks."""

import os
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from support.faults import StalledMount, small_disk
from support.harness import (
    BIN,
    PATIENCE,
    STUBBORN,
    Device,
    kill,
    outcomes,
    pause,
    resume,
    stays,
    until,
)

GATED = "echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 9"


def test_an_accepted_cancel_survives_sigkill_of_head_and_agent(up):
    cluster = up(3)
    devices = cluster.start("job", "daemon")
    for node in cluster.nodes:
        pause(cluster.pid(node))  # So that only the head's store has the cancel.
    cluster("cancel", "job", "--detach", "--reason", "remember me")
    cluster.kill("head", *cluster.nodes)
    assert devices.all_held()
    cluster.restart("head", *cluster.nodes)
    job = cluster.ended("job")
    assert devices.held() == []
    assert (job["state"], job["cause"]["reason"]) == ("CANCELLED", "remember me")


def test_a_ladder_goes_on_through_a_crash_with_one_signal(up):
    cluster = up(1)
    devices = cluster.start("job", "checkpoint", argument=3, grace="1m")
    cluster("cancel", "job", "--detach")
    status = cluster.home("node1") / "state/parts/job/status"
    until(lambda: b"TERM" in status.read_bytes())
    cluster.kill("head", "node1")
    kill(*cluster.keepers("node1"))
    cluster.restart("head", "node1")
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert devices.held() == []
    assert devices.lines("checkpoint") == [["1"]]


def test_a_start_that_was_in_flight_never_runs_after_its_cancel(up):
    cluster = up(1)
    pause(cluster.pid("node1"))
    devices = cluster.start("job", wait=False)
    cluster("cancel", "job", "--detach")
    resume(cluster.pid("node1"))
    [part] = cluster.cancel("job")["parts"]
    assert [check["resource"] for check in part["receipt"]["checks"]] == ["start"]
    assert not devices["node1"].path.exists()
    assert not (cluster.home("node1") / "state/parts/job").exists()


def test_nomad_5593_a_restarted_agent_finds_its_job_and_kills_it(up):
    cluster = up(1)
    devices = cluster.start("job", "hopper")
    keepers = cluster.keepers("node1")
    cluster.kill("node1")
    cluster.restart("node1")
    assert (cluster.job("job")["state"], cluster.keepers("node1")) == ("RUNNING", keepers)
    cluster("cancel", "job")
    assert devices.held() == []


def test_logs_and_exit_code_outlive_the_agent(up, tmp_path):
    cluster = up(1)
    run = cluster.spawn(
        "run", "--job", "j", "--nodes", "node1", "--", "sh", "-c", GATED, cwd=tmp_path
    )
    assert run.stdout.readline() == "before\n"
    cluster.kill("node1", "head")
    (tmp_path / "go").touch()
    until(lambda: not list(cluster.cgroup("node1").glob("allstop-*/job-j")))
    cluster.restart("head", "node1")
    assert (run.stdout.read(), run.wait()) == ("after\n", 9)
    cluster.kill("node1")
    cluster.restart("node1")
    assert cluster("logs", "j").stdout == "before\nafter\n"


def test_a_dead_keeper_is_replaced_and_the_job_goes_on(up, pb, tmp_path):
    cluster = up(1)
    run = cluster.spawn(
        "run", "--job", "j", "--nodes", "node1", "--", "sh", "-c", GATED, cwd=tmp_path
    )
    assert run.stdout.readline() == "before\n"
    until((status := cluster.home("node1") / "state/parts/j/status").exists)
    until(lambda: pb.KeeperStatus.FromString(status.read_bytes()).receipt.HasField("start_time"))
    [keeper] = cluster.keepers("node1")
    kill(keeper)
    until(lambda: cluster.keepers("node1"))
    assert cluster.job("j")["state"] == "RUNNING"
    (tmp_path / "go").touch()
    assert (run.stdout.read(), run.wait()) == ("after\n", 125)
    assert "exit status was lost" in run.stderr.read()


def test_a_hung_keeper_does_not_save_its_job(up):
    cluster = up(1)
    devices = cluster.start("job", "respawn")
    pause(*cluster.keepers("node1"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert devices.held() == []


@pytest.mark.parametrize("mode", ["deaf", "daemon"])
def test_a_new_keeper_knows_of_processes_that_have_left_the_cgroup(up, tmp_path, mode):
    cluster = up(1, lease=10)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    cluster.shell("job", f"echo 0 >{outside}/cgroup.procs && exec {STUBBORN} {mode} {device.path}")
    until(lambda: device.lines("ready"))
    heard = {cluster.node("node1")["lastHeardTime"]}
    until(lambda: heard.add(cluster.node("node1")["lastHeardTime"]) or len(heard) > 2)
    kill(*cluster.keepers("node1"))
    cluster("cancel", "job", "--grace", "100ms")
    assert not device.held()


def test_a_new_keeper_finds_an_escapee_without_the_last_ones_status(up, tmp_path):
    cluster = up(1)
    (outside := cluster.cgroup("node1") / "outside").mkdir()
    device = Device(tmp_path / "device")
    leave = f"echo 0 >{outside}/cgroup.procs && exec {STUBBORN} daemon {device.path}"
    cluster.shell("job", f"({leave}); exec sleep 600")
    until(lambda: device.lines("ready"))
    until((status := cluster.home("node1") / "state/parts/job/status").exists)
    [keeper] = cluster.keepers("node1")
    pause(keeper)
    status.unlink()
    kill(keeper)
    cluster("cancel", "job", "--grace", "100ms")
    assert not device.held()


@pytest.mark.parametrize("grace", ["0", "100ms"])
def test_a_new_keeper_finds_what_left_the_cgroup_while_its_parent_stayed(up, tmp_path, grace):
    cluster = up(1)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    leave = f"echo 0 >{outside}/cgroup.procs && exec {STUBBORN} deaf {device.path}"
    cluster.shell("job", f"( (sh -c '{leave}'; true) & ); exec sleep 600")
    until(lambda: device.lines("ready"))
    until((cluster.home("node1") / "state/parts/job/status").exists)
    kill(*cluster.keepers("node1"))
    cluster("cancel", "job", "--grace", grace)
    assert not device.held()


def test_a_new_keeper_finds_what_left_the_cgroup_and_its_parent_unseen(up, tmp_path):
    cluster = up(1)
    outside = cluster.cgroup("node1") / "outside"
    outside.mkdir()
    device = Device(tmp_path / "device")
    leave = f"echo 0 >{outside}/cgroup.procs && setsid -f {STUBBORN} daemon {device.path}"
    cluster.shell("job", f"until [ -e go ]; do sleep 0.02; done; ({leave}); exec sleep 600")
    until((cluster.home("node1") / "state/parts/job/status").exists)
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    cluster.kill("node1")
    kill(*cluster.keepers("node1"))
    (tmp_path / "go").touch()
    until(lambda: device.lines("ready"))
    cluster.restart("node1")
    cluster("cancel", "job", "--grace", "100ms")
    assert not device.held()


def test_a_cgroup_that_cannot_be_seen_is_not_empty(up):
    cluster = up(1, kill_timeout="200ms")
    devices = cluster.start("job", "daemon")
    until((cluster.home("node1") / "state/parts/job/status").exists)
    cluster.kill("node1")
    kill(*cluster.keepers("node1"))
    in_container = (
        "mount -t tmpfs none /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && "
        f"exec {BIN}/allstop-agent --config {cluster.config('node1')}"
    )
    enter = f"echo 0 >{cluster.cgroup('node1')}/agent/cgroup.procs"
    subprocess.run(
        ["sh", "-c", f"{enter} && exec setsid -f unshare -C -m sh -c '{in_container}'"], check=True
    )
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    assert devices.all_held()


def test_a_disk_that_hangs_delays_no_kill(up):
    cluster = up(1)
    devices = cluster.start("job", grace=6)  # Longer than a keeper has to answer.
    parts = cluster.home("node1") / "state/parts"
    parts.rename(parts.with_name("was"))
    stalled = StalledMount(parts)
    try:
        logs = cluster.spawn("logs", "job")
        stalled.catch()
        assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
        assert devices.held() == []
    finally:
        stalled.release()
    logs.wait()


def test_a_job_that_signals_its_parent_keeps_its_exit_status(up):
    script = "for s in TERM INT HUP QUIT USR1; do kill -$s $PPID; done; sleep 0.2; exit 4"
    up(1)("run", "--nodes", "node1", "--", "sh", "-c", script, code=4)


def test_a_daemon_outlives_a_hangup(up):
    cluster = up(1)
    for daemon in ("head", "node1"):
        os.kill(cluster.pid(daemon), signal.SIGHUP)
    until(lambda: cluster.logs().count("ignoring SIGHUP") == 2)
    cluster("run", "--nodes", "node1", "--", "true")


def test_nomad_17960_a_stranger_with_the_pid_of_a_dead_leader_lives(up, tmp_path):
    cluster = up(1)
    cluster.start("job", "plain")
    [procs] = cluster.cgroup("node1").glob("allstop-*/job-job/cgroup.procs")
    leader = int(procs.read_text())
    cluster.kill("head", "node1")
    kill(*cluster.keepers("node1"))
    kill(leader)
    until(lambda: not Path(f"/proc/{leader}").exists())
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(leader - 1))  # Of the test's own namespace.
    device = Device(tmp_path / "stranger")
    stranger = subprocess.Popen([STUBBORN, "plain", device.path])
    try:
        assert stranger.pid == leader
        cluster.restart("head", "node1")
        cluster("cancel", "job", "--signal-to", "leader")
        assert stranger.poll() is None
    finally:
        stranger.kill()
        stranger.wait()


def test_an_agent_that_has_lost_its_state_does_not_vouch_for_a_running_part(up):
    cluster = up(1)
    devices = cluster.start("job", "daemon")
    cluster.kill("node1")
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    devices.wait_free()
    cluster("run", "--nodes", "node1", "--", "true")  # Nothing shows that it holds the node.
    cluster("confirm-gone", "job", "--reason", "it had only processes")
    assert cluster.ended("job")["state"] == "CANCELLED"


def test_a_reboot_is_evidence(up):
    cluster = up(2)
    devices = cluster.start("job")
    cluster.kill("head")
    cluster.local("preempt", "node2")
    cluster.restart("node2")
    cluster.restart("head")
    job = cluster.ended("job")
    assert devices.held() == []
    assert (job["state"], job["cause"]["kind"]) == ("CANCELLED", "NODE_LOST")
    assert [check["resource"] for check in job["parts"][1]["receipt"]["checks"]] == ["boot"]


def test_another_machine_under_the_same_name_is_no_evidence(up):
    cluster = up(1)
    devices = cluster.start("job")
    cluster.kill("node1")
    shutil.rmtree(cluster.home("node1") / "state")
    (cluster.home("node1") / "boot_id").write_text("another machine")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    assert devices.all_held()
    cluster("node", "confirm-off", "node1", "--reason", "the old one was scrapped")
    assert outcomes(cluster.cancel("job")) == {"node1": "ATTESTED"}
    cluster("run", "--nodes", "node1", "--", "true")


def test_nor_does_it_vouch_for_the_labels_of_the_earlier_ones_jobs(up):
    cluster = up(1)
    devices = cluster.start("job", label="run=7")
    cluster.kill("node1")
    shutil.rmtree(cluster.home("node1") / "state")
    (cluster.home("node1") / "boot_id").write_text("another machine")
    cluster.restart("node1")
    until(lambda: outcomes(cluster.job("job")) == {"node1": "STUCK"})
    stays(devices.all_held, 2)  # The head has had a tick meanwhile.
    cluster("set", "hold", "local", "--for", "10m")  # Once node1 confirms, it has had a renewal.
    cluster.kill("head")
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == [
        "node1",
        "the head",
    ]
    assert "node1 could not be searched" in cluster("cancel", "job", code=4).stderr
    assert devices.all_held()


def test_a_head_on_an_old_backup_recovers_what_it_does_not_know(up, tmp_path):
    cluster = up(2)
    cluster.kill("head")
    shutil.copytree(cluster.home("head") / "state", tmp_path / "backup")
    cluster.restart("head")
    devices = cluster.start("job", label="run=7")
    cluster.kill("head")
    shutil.rmtree(cluster.home("head") / "state")
    shutil.copytree(tmp_path / "backup", cluster.home("head") / "state")
    cluster.restart("head")
    assert cluster.job("job")["state"] == "RUNNING"
    assert devices.all_held()
    cluster("cancel", "-l", "run=7", "-y")
    assert devices.held() == []


def test_a_full_disk_on_the_head_stops_starts_but_not_cancels(up):
    cluster = up(2)
    with small_disk(cluster, "head") as fill:
        devices = cluster.start("job")
        filler = fill()
        response = cluster.json("cancel", "job")
        assert devices.held() == []
        assert "full" in response["storeError"]
        assert "store" in cluster("run", "--nodes", "node1", "--", "true", code=125).stderr
        filler.unlink()
        until(lambda: cluster.json("cancel", "job")["storeError"] == "")
        cluster.kill("head")
        cluster.restart("head")
        assert cluster.job("job")["state"] == "CANCELLED"


def test_a_full_disk_on_a_node_stops_starts_but_not_kills(up):
    cluster = up(1)
    with small_disk(cluster, "node1") as fill:
        devices = cluster.start("job")
        fill()
        kill(*cluster.keepers("node1"))
        cluster("cancel", "job")
        assert devices.held() == []
        assert "cannot record" in cluster("run", "--nodes", "node1", "--", "true", code=125).stderr


def start_by_hand(cluster, daemon):
    program = BIN / ("allstop-head" if daemon == "head" else "allstop-agent")
    command = [program, "--config", cluster.config(daemon)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_a_second_daemon_on_a_state_directory_refuses_to_start(up, daemon):
    cluster = up(1)
    assert f"is in use by process {cluster.pid(daemon)}" in start_by_hand(cluster, daemon)
    cluster("run", "--nodes", "node1", "--", "true")


@pytest.mark.parametrize("daemon", ["head", "node1"])
@pytest.mark.parametrize("harm", ["newer", "garbage", "emptied", "truncated", "bit flip"])
def test_a_damaged_or_newer_store_is_reported_and_left_alone(up, daemon, harm):
    cluster = up(1)
    cluster("run", "--job", "needle", "--nodes", "node1", "--", "true")
    cluster.kill(daemon)
    [path] = (cluster.home(daemon) / "state").glob("*.db")
    database = sqlite3.connect(path)
    database.execute("PRAGMA user_version = 99" if harm == "newer" else "PRAGMA wal_checkpoint")
    database.close()
    good = path.read_bytes()
    harmed = {
        "newer": good,
        "garbage": b"not a database" * 500,
        "emptied": b"",
        "truncated": good[:-4096],
        "bit flip": good.replace(b"needle", b"noodle"),
    }[harm]
    path.write_bytes(harmed)
    error = start_by_hand(cluster, daemon)
    assert str(path) in error
    assert ("schema version 99" if harm == "newer" else "is damaged") in error
    assert path.read_bytes() == harmed
