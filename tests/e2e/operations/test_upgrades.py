"""New programs on old state, and beside old programs."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.harness import BIN, ROOT, Cluster, outcomes, until
from support.stores import replace_store

FIXTURES = ROOT / "tests/fixtures"
FOR_EVER = 'retention = "36500d"\n'


class Installed(Cluster):
    """Runs from copies of the programs, which can be replaced."""

    def __init__(self, directory, nodes):
        self.programs = shutil.copytree(BIN, directory / "bin")
        super().__init__(directory, nodes)

    def local(self, verb, *arguments, **options):
        return super().local(verb, *arguments, programs=self.programs, **options)


def contains(whole, part):
    """Whether `whole` has all that `part` has. Later releases may add fields."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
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
        assert contains(told["parts"][0]["receipt"], job["parts"][0]["receipt"])
    cluster.restart("head")
    for job in expected["jobs"]:
        assert contains(cluster.job(job["id"]), job)
    assert contains(cluster.json("set", "show", "local")["nodeSet"]["policy"], expected["policy"])
    assert len(cluster("events").stdout.splitlines()) >= expected["events"]
    assert outcomes(cluster.ended("unfinished")) == {"node1": "VERIFIED"}  # This is another boot.
    until(lambda: cluster.node("node1")["reusable"])
    refusal = cluster("run", "--job", "never", "--nodes", "node1", "--", "true", code=125)
    assert "has been cancelled" in refusal.stderr
    cluster("certificate", "revoke", "ada")
