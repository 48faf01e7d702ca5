"""The watchdog's feeder, with a stand-in for the device. tests/vm has a real reset."""

import time
from pathlib import Path

import pytest
from support.harness import pause, resume, until

# Several of the feeder's intervals.
QUIET = 2


def test_the_device_is_fed_while_the_agent_or_a_keeper_runs(up, watchdog):
    cluster = up(1, lease="2s")
    watchdog.give_to(cluster, "node1")
    cluster.start("job", grace="1m")
    until(watchdog.fed)
    [keeper] = [
        pid
        for pid in cluster.keepers("node1")
        if Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1] == "job"
    ]
    agent = cluster.pid("node1")

    def await_feeds(count):
        goal = len(watchdog.fed()) + count
        until(lambda: len(watchdog.fed()) >= goal)

    def await_silence():
        last = {}
        until(lambda: time.monotonic() - last.setdefault(watchdog.fed(), time.monotonic()) > QUIET)

    pause(agent)
    await_feeds(10)  # For twice the lease.
    pause(keeper)
    await_silence()
    assert "V" not in watchdog.fed()
    resume(agent)
    resume(keeper)
    await_feeds(1)
    cluster.cancel("job", "--grace", 0)
    until(lambda: watchdog.fed().endswith(".V") and not cluster.keepers("node1"))


def test_the_pulse_of_a_killed_keeper_does_not_become_the_last(up, watchdog):
    cluster = up(1, lease="2s")
    watchdog.give_to(cluster, "node1")
    cluster.start("job")
    pulses = cluster.home("node1") / "run/watchdog"
    end = until(lambda: (pulses / "part-job").exists() and (pulses / "part-job").read_text())
    (pulses / "part-killed").write_text(str(int(end) + 2000))
    until(watchdog.fed)
    cluster.cancel("job")
    until(lambda: watchdog.fed().endswith(".V"))


def test_a_lease_without_end_leaves_no_pulse(up, watchdog):
    cluster = up(1, lease="2s")
    watchdog.give_to(cluster, "node1")
    cluster.start("job")
    until(watchdog.fed)
    cluster("set", "update", "local", "--on-head-lost=keep")
    until(lambda: watchdog.fed().endswith(".V"))
    assert not list((cluster.home("node1") / "run/watchdog").glob("part-*"))


@pytest.mark.parametrize(
    ("device", "problem"),
    [("missing", "No such file"), ("text", "is not a device"), ("/dev/null", "is not a watchdog")],
)
def test_doctor_finds_a_device_that_is_no_watchdog(up, tmp_path, device, problem):
    (tmp_path / "text").write_text("precious")
    cluster = up(1)
    cluster.reconfigure("node1", lambda text: f'{text}[watchdog]\ndevice = "{tmp_path / device}"\n')
    cluster.start("job")
    report = cluster("doctor", code=1).stdout
    assert problem in report and "the watchdog of node1 does not work" in report
    assert (tmp_path / "text").read_text() == "precious"
