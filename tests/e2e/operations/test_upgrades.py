"""New programs on old state, and beside old programs."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.engines import Docker
from support.harness import BIN, ROOT, Cluster, Device, Exec, outcomes, until
from support.scenes import DEAF, on
from support.stores import replace_store

FIXTURES = ROOT / "tests/fixtures"
# The programs to upgrade from. `./dev upgrade-check` names those of the last release.
OLD_BIN = ROOT / os.environ.get("ALLSTOP_RELEASE_BIN", BIN)
FOR_EVER = 'retention = "36500d"\n'


class Installed(Cluster):
    """Runs from copies of the old programs, which can be replaced."""

    def __init__(self, directory, nodes):
        self.programs = shutil.copytree(OLD_BIN, directory / "bin")
        super().__init__(directory, nodes)

    def __call__(self, *arguments, **options):
        return super().__call__(*arguments, programs=self.programs, **options)

    def local(self, verb, *arguments, **options):
        return super().local(verb, *arguments, programs=self.programs, **options)

    def upgrade(self, *daemons):
        """Replaces the programs, and then restarts the daemons. It yields after each step."""
        for program in BIN.iterdir():  # As a package manager does.
            os.replace(shutil.copy(program, self.work), self.programs / program.name)
        yield
        for daemon in daemons:
            assert not self.runs_installed_program(daemon)
            self.kill(daemon)
            self.restart(daemon)
            assert self.runs_installed_program(daemon)
            yield

    def runs_installed_program(self, daemon):
        # The link of a program that has been replaced ends in " (deleted)".
        return Path(f"/proc/{self.pid(daemon)}/exe").readlink() in self.programs.iterdir()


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
    for _ in cluster.upgrade("node1", "head", "node2"):
        assert devices.all_held() and cluster.job("job")["state"] == "RUNNING"
    assert [cluster.keepers(node) for node in cluster.nodes] == keepers
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}
    assert devices.held() == []
    assert len(list(tmp_path.glob("cleaned-*"))) == 2


def test_jobs_start_and_are_cancelled_at_each_step_of_an_upgrade(up):
    cluster = up(2, kind=Installed)
    for step, _ in enumerate(cluster.upgrade("node1", "head", "node2")):
        until(lambda: all(node["reusable"] for node in cluster.json("nodes")["nodes"]))
        devices = cluster.start(f"job{step}")
        assert outcomes(cluster.cancel(f"job{step}")) == dict.fromkeys(cluster.nodes, "VERIFIED")
        assert devices.held() == []


@on(Docker)
def test_an_exec_job_keeps_its_shim_and_its_hook_through_an_upgrade(up, engine, scene, tmp_path):
    cluster = up(1, kind=Installed)
    early, late = scene.device, Device(tmp_path / "late")
    # The second container passes through the new shim, which reports it to the old keeper.
    script = (
        f"{scene.command(DEAF, '--detach')}; until [ -e go ]; do sleep 0.02; done; "
        f"{scene.command('exec stubborn deaf late', '--detach', name='late')}; sleep 600"
    )
    run = Exec(
        *("--job", "job", "--grace", 1, "--cleanup-hook", "touch cleaned"),
        *("--", "sh", "-c", script),
        env=engine.env | cluster.socket("node1"),
        cwd=tmp_path,
        programs=cluster.programs,
    )
    until(lambda: early.lines("ready"))
    keepers = cluster.keepers("node1")
    for _ in cluster.upgrade("node1", "head"):
        assert early.held() and cluster.job("job")["state"] == "RUNNING"
    assert cluster.keepers("node1") == keepers
    (tmp_path / "go").touch()
    until(lambda: late.lines("ready"))

    job = cluster.cancel("job")
    assert not early.held() and not late.held()
    assert outcomes(job) == {"node1": "VERIFIED"}
    # Each release's shim may register a resource of its own.
    checks = job["parts"][0]["receipt"]["checks"]
    assert {c["result"] for c in checks if c["resource"].startswith("docker:")} == {"GONE"}
    assert (tmp_path / "cleaned").exists()
    run.end(143)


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
