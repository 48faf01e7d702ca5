"""New programs on old state, and backups."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from harness import BIN, ROOT, Cluster, allstop, outcomes, until

FIXTURES = ROOT / "tests/fixtures"
FOR_EVER = 'retention = "36500d"\n'


class Installed(Cluster):
    """Runs from copies of the programs, which can be replaced."""

    def __init__(self, directory, nodes):
        self.programs = shutil.copytree(BIN, directory / "bin")
        super().__init__(directory, nodes)

    def local(self, verb, *arguments, **options):
        return super().local(verb, *arguments, programs=self.programs, **options)


def replace_store(cluster, daemon, source):
    state = cluster.home(daemon) / "state"
    shutil.rmtree(state)
    state.mkdir()
    shutil.copy(source, state / ("head.db" if daemon == "head" else "agent.db"))


def holds(whole, part):
    """Whether `whole` has all that `part` has. Later releases may add fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_the_daemons_can_be_replaced_one_by_one_under_a_running_job(up, tmp_path):
    cluster = up(2, kind=Installed)
    devices = cluster.start("job", "hopper", cleanup_hook="touch cleaned-$ALLSTOP_NODE")
    keepers = [cluster.keepers(node) for node in cluster.nodes]
    for program in BIN.iterdir():  # As a package manager does.
        os.replace(shutil.copy(program, tmp_path), cluster.programs / program.name)
    for daemon in ("node1", "head", "node2"):
        cluster.kill(daemon)
        cluster.restart(daemon)
        assert devices.all_held() and cluster.job("job")["state"] == "RUNNING"
    assert [cluster.keepers(node) for node in cluster.nodes] == keepers
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}
    assert devices.held() == []
    assert len(list(tmp_path.glob("cleaned-*"))) == 2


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


def test_the_current_format_has_a_fixture(up):
    with closing(sqlite3.connect(up(1).home("head") / "state/head.db")) as store:
        [(version,)] = store.execute("PRAGMA user_version")
    assert (FIXTURES / f"format-{version}/head.db").exists()


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_the_stores_of_each_format_open_whole(up, fixture):
    expected = json.loads((fixture / "expected.json").read_text())
    cluster = up(1)
    agent = cluster.node("node1")["agentAddress"]
    cluster.kill("head", "node1")
    for daemon, name in [("head", "head.db"), ("node1", "agent.db")]:
        replace_store(cluster, daemon, fixture / name)
        cluster.config(daemon).write_text(FOR_EVER + cluster.config(daemon).read_text())

    cluster.restart("node1")
    for job in expected["jobs"]:
        told = cluster.json("status", job["id"], "--agent", agent)["job"]
        assert holds(told["parts"][0]["receipt"], job["parts"][0]["receipt"])
    cluster.restart("head")
    for job in expected["jobs"]:
        assert holds(cluster.job(job["id"]), job)
    assert holds(cluster.json("set", "show", "local")["nodeSet"]["policy"], expected["policy"])
    assert len(cluster("events").stdout.splitlines()) >= expected["events"]
    assert outcomes(cluster.ended("unfinished")) == {"node1": "VERIFIED"}  # This is another boot.
    until(lambda: cluster.node("node1")["reusable"])
    refusal = cluster("run", "--job", "never", "--nodes", "node1", "--", "true", code=125)
    assert "has been cancelled" in refusal.stderr
    cluster("certificate", "revoke", "ada")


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
