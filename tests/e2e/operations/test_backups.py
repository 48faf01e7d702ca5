"""Backups of the head's store, and a head that starts from one."""

import os
import subprocess

from support.harness import BIN, allstop, outcomes, until
from support.stores import replace_store


def test_a_backup_of_a_busy_head_is_whole_and_private(up, tmp_path):
    cluster = up(1)
    devices = cluster.start("job", env="BIG=" + "x" * 100_000)
    for i in range(3):
        cluster(
            "run",
            "--job",
            f"big{i}",
            "--nodes",
            "node1",
            "--env",
            "BIG=" + "y" * 100_000,
            "--",
            "true",
        )
    loop = f"while {BIN}/allstop run --nodes node1 -- true; do :; done"
    backup = tmp_path / "backups/head.db"
    assert "no directory" in cluster("backup", backup, code=1).stderr
    backup.parent.mkdir()
    busy = subprocess.Popen(["sh", "-c", loop], env=os.environ | cluster.env)
    try:
        cluster("backup", backup)
    finally:
        busy.kill()
        busy.wait()
    assert "exists" in cluster("backup", backup, code=1).stderr
    assert list(backup.parent.iterdir()) == [backup]
    assert backup.stat().st_mode & 0o777 == 0o600

    cluster.kill("head")
    replace_store(cluster, "head", backup)
    cluster.restart("head")
    assert cluster.job("big2")["command"]["environment"] == {"BIG": "y" * 100_000}
    assert [event["actor"] for event in cluster.events("STORE_BACKED_UP")] == ["admin"]
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert devices.held() == []


def test_a_head_that_starts_from_a_backup_takes_nothing_for_granted(up, tmp_path):
    quick = {"lease": "1s", "ack_timeout": "500ms", "fence_delay": 0}
    cluster = up(3, fallback="terminate", **quick)
    cluster("set", "update", "local", "--remove-nodes", "node3")
    cluster.start("old", nodes=["node2"])
    cluster("backup", tmp_path / "head.db")

    cluster("cancel", "old")
    cluster("set", "update", "local", "--remove-nodes", "node2")
    cluster.kill("node2")
    cluster("set", "create", "later", "--nodes", "node3")
    cluster("set", "hold", "local", "--for", "1m")
    until(lambda: cluster.node("node3")["reusable"])
    devices = cluster.start("new", nodes=["node3"])
    ada = {"ALLSTOP_CONFIG": str(cluster.login("admin", "ada") / "client.toml")}
    cluster.kill("head")
    replace_store(cluster, "head", tmp_path / "head.db")
    cluster.restart("head")

    until(lambda: cluster.json("set", "show", "local")["nodeSet"]["fenceBlocked"])
    assert cluster.power() == ["on"] * 3
    until(lambda: "node3" in cluster("nodes").stdout)
    unknown = cluster("cancel", "new", "--timeout", "1s", code=4)
    assert "node[2-3] could not be searched" in unknown.stderr
    assert devices.all_held()
    assert "--force" in cluster("certificate", "revoke", "ada", code=1).stderr
    cluster("certificate", "revoke", "ada", "--force")
    assert "revoked" in allstop("nodes", env=ada, code=1).stderr
