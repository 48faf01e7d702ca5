"""Wall clocks that are wrong for a while. Only the process under test sees the wrong time."""

import contextlib
import os
import struct
import time
from unittest import mock

import pytest
from support.certificates import SHORT_LIVES, as_client, expiry
from support.faults import restart_without_state
from support.fencing import give_each_node_a_set
from support.harness import BUILD, allstop, outcomes, pause, stays, until


class Clock:
    """The wall clock of the processes that are started within `with clock.used()`."""

    def __init__(self, path):
        self._path = path
        path.write_bytes(bytes(8))

    def shift(self, days):
        with open(self._path, "r+b") as file:
            file.write(struct.pack("q", int(days * 86400)))

    def put_right(self):
        self.shift(0)

    @contextlib.contextmanager
    def used(self):
        env = {
            "LD_PRELOAD": str(BUILD / "tests/libwrong_clock.so"),
            "WRONG_CLOCK": str(self._path),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        with mock.patch.dict(os.environ, env):
            yield


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


def restart(cluster, daemon, clock):
    cluster.stop(daemon)
    with clock.used():
        cluster.start(daemon)


def with_a_finished_job(cluster):
    cluster.add_worker("gpu1")
    cluster("run", "--job", "done", "--nodes", "gpu1", "--", "echo", "its output")
    return cluster


def has_receipts(cluster):
    return not cluster.json("status", "done")["job"]["expired"]


@pytest.mark.parametrize("days", [31, 400, -400])
def test_a_head_that_starts_with_the_wrong_clock_loses_nothing(site, clock, days):
    cluster = with_a_finished_job(site())
    before = expiry(cluster.dir / "head")
    clock.shift(days)
    restart(cluster, "head", clock)
    clock.put_right()

    assert has_receipts(cluster)
    # By a clock that far ahead it has expired, which the head cannot tell from a long absence.
    assert (expiry(cluster.dir / "head") > before) == (days == 400)
    assert expiry(cluster.dir / "head") >= before
    until(lambda: cluster.node("gpu1")["connected"])
    cluster.join("gpu2")


def test_a_running_head_whose_clock_jumps_ahead_loses_nothing(site, clock):
    with clock.used():
        cluster = site()
    with_a_finished_job(cluster)
    own = expiry(cluster.dir / "head")
    earlier = cluster.token("--role", "viewer", "--name", "eve")

    clock.shift(31)
    stays(lambda: has_receipts(cluster), 6)
    assert "expired" in allstop(*earlier, "--dir", cluster.dir / "eve", code=1).stderr
    brief = cluster.token("--set", "main", "--ttl", 1)
    allstop(*cluster.token("--role", "user", "--name", "ada"), "--dir", cluster.dir / "ada")
    with clock.used():  # On the head's machine, the CLI finds its own certificate due.
        cluster("nodes")
    assert expiry(cluster.dir / "admin") > own + 30 * 86400
    until(lambda: len(cluster.json("token", "list")["tokens"]) == 1)
    clock.put_right()

    assert has_receipts(cluster) and expiry(cluster.dir / "head") == own
    allstop("nodes", env=as_client(cluster.dir / "ada"))
    allstop(*earlier, "--dir", cluster.dir / "eve")
    cluster.join("gpu2")
    until(lambda: len(cluster.json("token", "list")["tokens"]) == 3)
    assert "expired" in cluster.join("gpu3", line=brief, code=1).stderr


def test_a_clock_that_is_behind_shortens_no_certificate_and_lengthens_no_token(site, clock):
    with clock.used():
        cluster = site()
    before = expiry(cluster.dir / "admin")
    brief = cluster.token("--set", "main", "--ttl", 2)
    clock.shift(-400)
    with clock.used():
        cluster("certificate", "renew")
    until(lambda: len(cluster.json("token", "list")["tokens"]) == 1)
    assert "expired" in cluster.join("gpu1", line=brief, code=1).stderr
    clock.put_right()
    assert expiry(cluster.dir / "admin") == before
    cluster.join("gpu1")


def test_holders_whose_clocks_are_behind_renew_in_time(site, clock):
    cluster = site(more_tables=SHORT_LIVES)
    clock.shift(-0.5)
    with clock.used():
        cluster.add_worker("gpu1")
    first = expiry(cluster.dir / "gpu1")
    until(lambda: expiry(cluster.dir / "gpu1") > first, timeout=30)

    clock.shift(-80)
    old = (cluster.dir / "admin/cert.pem").read_text()
    with clock.used():
        cluster("nodes")
    assert (cluster.dir / "admin/cert.pem").read_text() != old


def test_a_ca_that_was_made_under_a_clock_that_is_ahead_works(site, clock):
    clock.shift(31)
    with clock.used():
        cluster = site()
    clock.put_right()
    cluster.add_worker("gpu1")


def test_an_agent_that_starts_with_its_clock_ahead_keeps_its_logs(site, clock):
    cluster = with_a_finished_job(site())
    cluster("run", "--nodes", "gpu1", "--", "true")  # The first job's release has arrived by then.
    clock.shift(31)
    restart(cluster, "gpu1", clock)
    stays((cluster.dir / "gpu1/state/parts/done").exists, 2)
    until(lambda: cluster.node("gpu1")["connected"])
    assert "its output" in cluster("logs", "done").stdout


def test_receipts_last_their_retention_whichever_way_the_clock_jumps(up, clock):
    cluster = up(1)
    with clock.used():
        for daemon in ("head", "node1"):
            cluster.reconfigure(daemon, lambda text: 'retention = "6s"\n' + text)

    def kept(job):
        directory = cluster.home("node1") / "state/parts" / job
        return [not cluster.job(job)["expired"], directory.exists()]

    cluster("run", "--job", "first", "--nodes", "node1", "--", "true")
    until(lambda: not any(kept("first")))
    clock.shift(-0.5)
    began = time.monotonic()
    cluster("run", "--job", "second", "--nodes", "node1", "--", "true")
    clock.shift(0.5)
    until(lambda: not all(kept("second")))
    assert time.monotonic() - began >= 6
    until(lambda: not any(kept("second")))


def test_a_hold_outlasts_a_head_that_starts_with_its_clock_ahead(up, clock):
    cluster = up(2, fallback="terminate", lease=4, fence_delay=0)
    devices = cluster.start("job", "plain")
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head", "node2")
    clock.shift(31)
    with clock.used():
        cluster.restart("head")
    clock.put_right()
    stays(devices.all_held, 6)
    cluster.kill("head")  # node1 has been told of the hold again.
    stays(devices.all_held, 6)
    assert cluster.power() == ["on"] * 2


def test_a_job_from_a_lost_head_whose_clock_was_ahead_is_not_taken_for_never_started(up, clock):
    cluster = up(2)
    cluster.kill("head")
    with clock.used():
        cluster.restart("head")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    clock.shift(0.5)
    devices = cluster.start("job")
    restart_without_state(cluster, "node2", "head")
    cluster("set", "create", "again", "--nodes", "node[1-2]")
    until(lambda: cluster.node("node2")["connected"])
    cluster("node", "take-over", "node1")
    until(lambda: cluster.events("JOB_ADOPTED"))
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "VERIFIED", "node2": "STUCK"}
    assert devices.held() == ["node2"]


def test_a_jump_of_the_clock_does_not_lift_the_limit_on_fences(up, clock):
    cluster = up(2)
    with clock.used():
        cluster.reconfigure("head", lambda text: "fence_limit = 0\n" + text)
    give_each_node_a_set(cluster)
    _, spared = [cluster.start(node, nodes=[node]) for node in cluster.nodes]
    pause(cluster.pid("node1"))
    cluster("cancel", "node1")
    clock.shift(0.5)
    pause(cluster.pid("node2"))
    cluster("cancel", "node2", code=4)
    assert spared.all_held() and cluster.events("FENCE_BLOCKED")
