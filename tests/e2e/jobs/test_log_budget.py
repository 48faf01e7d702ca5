"""All of a node's logs together, and the room that they leave for its records."""

import contextlib
import os
import shutil

import pytest
from support.faults import fill, move_to_tmpfs, run, small_disk
from support.harness import until

MIB = 1 << 20


@pytest.fixture
def cluster(up):
    return up(1)


@pytest.fixture
def state(cluster):
    """The agent's state directory, on a disk of 256 MiB."""
    directory = cluster.home("node1") / "state"
    cluster.kill("node1")
    move_to_tmpfs(directory, "256m")
    cluster.restart("node1")
    yield directory
    run("umount", "--lazy", directory)


def kept(state, job="*", ending=""):
    total = 0
    for path in state.glob(f"parts/{job}/std???.[0-9]*{ending}"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def chatter(mib):
    return f"head -c {mib}M /dev/zero; head -c {mib}M /dev/zero >&2; echo last"


def test_nine_chatty_jobs_leave_room_and_the_oldest_output_goes_first(cluster, state):
    for i in range(9):
        cluster.shell(f"job{i}", chatter(16))
        assert cluster.ended(f"job{i}")["state"] == "SUCCEEDED"
    assert shutil.disk_usage(state).free > 60 * MIB
    # The times of the same output take up more room the more pieces it was read in.
    sizes = [kept(state, f"job{i}") - kept(state, f"job{i}", ".times") for i in range(9)]
    assert sizes == sorted(sizes) and kept(state, "job0") == 0 and sum(sizes) > 150 * MIB
    assert cluster("logs", "job8").stdout.endswith("last\n")
    assert "dropped to make room" in cluster("logs", "job0", code=1).stderr
    assert cluster("run", "--nodes", "node1", "--", "echo", "hello").stdout == "hello\n"


def test_running_jobs_keep_to_the_room_without_their_agent(cluster, state, tmp_path):
    jobs = [f"job{i}" for i in range(12)]
    for job in jobs:
        os.mkfifo(tmp_path / job)
        cluster.shell(job, f"cat {job}; {chatter(32)}; touch {job}.done; exec sleep 600")
    gates = [os.open(tmp_path / job, os.O_WRONLY) for job in jobs]
    cluster.kill("node1")
    for gate in gates:
        os.close(gate)

    def done():
        assert shutil.disk_usage(state).free > 60 * MIB
        return len(list(tmp_path.glob("*.done"))) == len(jobs)

    until(done, interval=0.005)
    assert kept(state) > 150 * MIB
    cluster.restart("node1")
    cluster("cancel", *jobs)


def test_the_total_is_capped_and_a_running_job_goes_on_after_its_log_was_dropped(cluster, tmp_path):
    cluster.reconfigure("node1", lambda text: f"log_total_bytes = {8 * MIB}\n{text}")
    state = cluster.home("node1") / "state"
    os.mkfifo(tmp_path / "gate")
    cluster.shell("quiet", "echo first; cat gate")
    until(lambda: kept(state, "quiet"))
    cluster.shell("chatty", chatter(10))
    cluster.ended("chatty")
    assert kept(state, "quiet") == 0 and 5 * MIB < kept(state) <= 8 * MIB
    (tmp_path / "gate").write_text("second\n")
    cluster.ended("quiet")
    logs = cluster("logs", "quiet")
    assert logs.stdout == "second\n" and "6 bytes of output were dropped" in logs.stderr


def test_old_logs_give_way_when_something_else_fills_the_disk(cluster, state):
    cluster.shell("old", chatter(16))
    cluster.ended("old")
    fill(state)
    until(lambda: kept(state) == 0 and cluster.node("node1")["reusable"])


def test_a_node_that_cannot_write_its_store_is_not_ready(cluster):
    with small_disk(cluster, "node1") as fill_up:
        assert cluster.node("node1")["reusable"]
        filler = fill_up()
        until(lambda: not cluster.node("node1")["reusable"])
        assert "disk is full" in cluster.node("node1")["problem"]
        assert "ready" not in cluster("nodes").stdout
        assert "cannot record" in cluster("run", "--nodes", "node1", "--", "true", code=125).stderr
        filler.unlink()
        until(lambda: cluster.node("node1")["reusable"])
        cluster("run", "--nodes", "node1", "--", "true")
