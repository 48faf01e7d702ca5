"""A head whose machine fails it goes on renewing leases and cancelling."""

import json
import signal
import subprocess

from support.faults import run
from support.harness import flags, kill, pause, resume, stays, until


def test_a_state_disk_that_hangs_costs_no_job_its_lease(up):
    cluster = up(1, lease="3s")
    state = cluster.home("head") / "state"
    cluster.stop("head")
    disk = state.rename(state.with_name("disk"))
    state.mkdir()
    bindfs = subprocess.Popen(["bindfs", "-f", disk, state])
    try:
        until(state.is_mount)
        cluster.restart("head")
        until(lambda: cluster.node("node1")["connected"])
        kept, cancelled = cluster.start("kept"), cluster.start("cancelled")
        pause(bindfs.pid)
        cluster.spawn("cancel", "cancelled")
        cancelled.wait_free()
        stays(kept.all_held, 5)
        assert cluster.job("kept")["state"] == "RUNNING"
    finally:
        resume(bindfs.pid)
        cluster.stop("head")
        run("umount", "--lazy", state)
        bindfs.terminate()
        bindfs.wait()


def test_a_standby_that_can_start_no_thread_still_takes_over(etcd, nobody):
    directory = nobody.home / "cluster"
    env = {"ALLSTOP_CONFIG": str(directory / "client.toml")}
    nobody("local", "up", "--dir", directory, "--nodes", 1, "--heads", 2, *flags(etcd().options))
    try:

        def heads():
            return json.loads(nobody("local", "status", "--dir", directory, "-o", "json").stdout)[
                "heads"
            ]

        [leader] = until(lambda: [head["pid"] for head in heads() if head["leads"]])
        [standby] = [head["pid"] for head in heads() if head["pid"] != leader]
        subprocess.run(["prlimit", f"--pid={standby}", "--nproc=1"], check=True, **nobody.identity)
        kill(leader, signal.SIGTERM)
        until(lambda: nobody("nodes", env=env, code=None).returncode == 0)
        assert [head["pid"] for head in heads() if head["leads"]] == [standby]
    finally:
        nobody("local", "down", "--dir", directory)
