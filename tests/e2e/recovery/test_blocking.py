"""Nothing that hangs beside a daemon costs a job its lease, or keeps a node on."""

import fcntl
import os
import subprocess

import pytest
from support.faults import bound_over, hanging_disk
from support.harness import PATIENCE, Exec, kill, outcomes, stays, until

LEASE = 2


@pytest.fixture
def unread():
    """unread(cluster, daemon) restarts it with a full pipe as its standard error."""
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))

    def restart(cluster, daemon):
        cluster.kill(daemon)
        os.unlink(cluster.log(daemon))
        cluster.log(daemon).symlink_to(f"/proc/{os.getpid()}/fd/{writer}")
        try:
            cluster("local", "restart", "--dir", cluster.dir, daemon)
        finally:
            os.unlink(cluster.log(daemon))

    yield restart
    os.close(reader)
    os.close(writer)


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_a_standard_error_that_nobody_reads_costs_nothing(up, unread, daemon):
    cluster = up(1, lease=LEASE)
    unread(cluster, daemon)
    devices = cluster.start("job", "plain")
    cluster("run", "--nodes", "node1", "--", "true")
    stays(devices.all_held, 1.5 * LEASE)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}


@pytest.mark.parametrize("by", ["agent", "keeper"])
def test_a_standard_error_that_nobody_reads_keeps_no_node_on(up, unread, by):
    cluster = up(1, fallback="stop", lease=LEASE, fence_delay=0)
    unread(cluster, "node1")
    cluster.start("job")
    cluster.kill("head", *(["node1"] if by == "keeper" else []))
    until(lambda: cluster.power() == ["stopped"])


def test_a_user_look_up_that_hangs_costs_no_other_job_its_lease(up, tmp_path):
    cluster = up(1, lease=LEASE)
    devices = cluster.start("job", "plain")
    env = cluster.socket("node1")
    stray = subprocess.Popen(["sleep", "600"])
    os.mkfifo(tmp_path / "passwd")
    with bound_over("/etc/passwd", tmp_path / "passwd"):
        run = Exec("--", "true", env=env)
        adopt = cluster.spawn("adopt", "--node", "node1", "--pid", stray.pid)
        cluster("run", "--job", "late", "--nodes", "node1", "--detach", "--", "true")
        stays(devices.all_held, 1.5 * LEASE)
        assert outcomes(cluster.cancel("late")) == {"node1": "VERIFIED"}
        assert run.wait(PATIENCE) == 125
        assert "user database does not answer" in run.stderr.read()
        assert "user database does not answer" in adopt.communicate(timeout=PATIENCE)[1]
    assert devices.all_held()
    stray.kill()
    stray.wait()


def test_a_state_disk_that_hangs_costs_no_job_its_lease(up):
    cluster = up(1, lease=LEASE)
    with hanging_disk(cluster, "node1") as hang:
        orphaned = cluster.start("orphaned")
        [keeper] = cluster.keepers("node1")
        healthy = cluster.start("healthy", "plain")
        hang()
        os.kill(keeper, 9)  # The way to its replacement leads over the disk.
        stays(healthy.all_held, 2 * LEASE)
        assert outcomes(cluster.cancel("healthy")) == {"node1": "VERIFIED"}
        cluster("cancel", "orphaned", "--detach")
        orphaned.wait_free()


def test_a_part_without_a_keeper_gets_only_its_own_node_fenced(up):
    cluster = up(2, fallback="stop", ack_timeout=2, kill_timeout=1, fence_delay=0)
    with hanging_disk(cluster, "node1") as hang:
        neighbour = cluster.start("neighbour", nodes=["node2"])
        cluster.start("orphaned", nodes=["node1"])
        [keeper] = cluster.keepers("node1")
        hang()
        os.kill(keeper, 9)
        cluster("cancel", "orphaned", "--detach")
        # The local provider hangs on that disk too, so the fence only begins.
        until(lambda: "FENCE_STARTED" in cluster.log("head").read_text())
        assert "FENCE_STARTED node=node1 " in cluster.log("head").read_text()
        stays(lambda: neighbour.all_held() and cluster.job("neighbour")["state"] == "RUNNING", 2)


@pytest.mark.parametrize("by", ["agent", "keeper"])
def test_a_state_disk_that_hangs_keeps_no_node_on(up, tmp_path, by):
    cluster = up(1, fallback="stop", lease=LEASE, fence_delay=0, kill_timeout=1)
    command = f'[power_off]\ncommand = ["touch", "{tmp_path}/off"]\n'
    cluster.reconfigure("node1", lambda text: text[: text.index("[power_off")] + command)
    with hanging_disk(cluster, "node1") as hang:
        cluster.shell("job", "touch up; while sleep 0.05; do echo output; done", grace=0)
        until((tmp_path / "up").exists)
        head, agent, [keeper] = cluster.pid("head"), cluster.pid("node1"), cluster.keepers("node1")
        if by == "keeper":
            kill(agent)
        hang()
        if by == "agent":
            os.kill(keeper, 9)
        kill(head)
        until((tmp_path / "off").exists)
