"""The process that keeps the driver open for a node's keepers."""

import os
import time
from pathlib import Path

from support.gpus import CRASH, GIB, HANG, checks, receipt_of, start
from support.harness import Exec, kill, outcomes, stays, until

TRAIN = (0, "compute", 16 * GIB)


def is_running(pid):
    return Path(f"/proc/{pid}/fd/0").exists()


def test_one_serves_all_parts_and_outlasts_the_agent_but_not_the_last_part(driver, up):
    cluster = up(1)
    driver.start_slowly(0)
    start(cluster, driver, "first", TRAIN)
    start(cluster, driver, "second", TRAIN, gpus="0", device=driver.dir / "dev/nvidiactl")
    cluster.kill("node1")
    cluster.restart("node1")
    until(lambda: cluster.node("node1")["connected"])
    cluster("who", code=None)
    for job in ("first", "second"):
        assert [is_running(pid) for pid in driver.starts()] == [True]
        [released] = receipt_of(cluster.cancel(job))["gpuMemoryReleased"]
        assert int(released["bytes"]) == 16 * GIB
    [watcher] = driver.starts()
    until(lambda: not is_running(watcher))
    stays(lambda: driver.starts() == [watcher], 6)  # Longer than between searches for strays.


def test_a_standalone_job_has_its_own(driver):
    driver.start_slowly(0)
    job = Exec("--standalone", "--gpus", "0", "--", "sh", "-c", driver.command("train", TRAIN))
    driver.pid("train")
    job.terminate()
    assert job.end(143)["receipt"]["gpuMemoryReleased"][0]["bytes"] == str(16 * GIB)
    [watcher] = driver.starts()
    until(lambda: not is_running(watcher))


def test_the_signal_does_not_wait_for_a_driver_that_is_starting(driver, up):
    cluster = up(1)
    driver.start_slowly(3)
    pid = start(cluster, driver, "train", TRAIN)
    cluster("cancel", "train", "--detach")
    until(lambda: not is_running(pid))
    signalled = time.monotonic()
    assert outcomes(cluster.ended("train")) == {"node1": "VERIFIED"}
    assert time.monotonic() - signalled > 1 and len(driver.starts()) == 1


def test_a_hang_costs_the_check_and_not_the_figure(driver, up):
    cluster = up(1, kill_timeout="500ms")
    driver.start_slowly(0)
    pid = start(cluster, driver, "train", TRAIN)
    cluster("who", code=None)  # The watcher has seen the job.
    driver.fail("ComputeRunning", HANG)
    [check] = checks(receipt_of(cluster.cancel("train", code=4)), "gpus")
    assert check["result"] != "GONE" and not is_running(pid)
    driver.recover()
    kill(driver.starts()[0])  # As it would itself, after 20 s.
    [released] = receipt_of(cluster.ended("train"))["gpuMemoryReleased"]
    assert int(released["bytes"]) == 16 * GIB


def test_one_that_crashes_is_replaced_and_harms_no_job(driver, up):
    cluster = up(1, containment="subreaper")
    driver.start_slowly(0)
    pids = [start(cluster, driver, job, TRAIN) for job in ("first", "second")]
    driver.fail("ComputeRunning", CRASH)
    until(lambda: len(driver.starts()) > 2)
    driver.recover()
    until(lambda: sum(map(is_running, driver.starts())) == 1)
    for pid in pids:
        os.kill(pid, 0)
    cluster("cancel", "first", "second")
    assert driver.holders() == set()
