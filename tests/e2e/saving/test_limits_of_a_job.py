"""Jobs that run out of time or memory."""

import os
import subprocess
from pathlib import Path

import pytest
from support.harness import Exec, allstop, until
from support.training import PYTHON, Trainer


@pytest.mark.parametrize("head", ["up", "lost"])
def test_the_time_limit_cancels_with_the_usual_ladder(up, tmp_path, head):
    cluster, trainer = up(2), Trainer(tmp_path)
    cluster.shell("job", f"{trainer.command()} | cat", "node[1-2]", time_limit="4s")
    trainer.wait_ready(2)
    if head == "lost":
        cluster.job("job")
        cluster.kill("head")
    job = cluster.ended("job")
    assert (job["state"], job["cause"]["kind"]) == ("CANCELLED", "TIME_LIMIT")
    assert trainer.saves() == ["saved"] * 2 and not trainer.held()
    assert "it reached its time limit" in cluster("status", "job").stdout


def test_exec_has_a_time_limit_too(way):
    end = Exec(*way[0], "--time-limit", "300ms", "--", "sleep", 600, env=way[1]).end(143)
    assert (end["outcome"], end["cause"]["kind"]) == ("VERIFIED", "TIME_LIMIT")
    assert Exec(*way[0], "--time-limit", "1h", "--", "true", env=way[1]).end(0)


def test_a_time_limit_of_zero_is_refused(confined_root):
    done = allstop("exec", "--standalone", "--time-limit", 0, "--", "true", code=125)
    assert "the time limit must be from 100ms" in done.stderr


@pytest.fixture
def small_cgroup(confined_root, tmp_path):
    """The file that moves a process into a group with 64 MiB, under either version of cgroups."""
    root, limit = Path("/sys/fs/cgroup"), "memory.max"
    separate = "memory" not in (root / "cgroup.controllers").read_text()
    if separate:
        root, limit = tmp_path / "memory", "memory.limit_in_bytes"
        root.mkdir()
        subprocess.run(["mount", "-t", "cgroup", "-o", "memory", "none", root], check=True)
    group = root / f"small-{os.getpid()}"
    group.mkdir()
    if not (group / limit).exists():
        pytest.skip("needs the memory controller")
    (group / limit).write_text(str(64 << 20))
    yield group / "cgroup.procs"
    until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()
    if separate:
        subprocess.run(["umount", root], check=True)


def test_the_receipt_tells_the_oom_killer_from_another_kill(up, small_cgroup):
    cluster = up(1)
    cluster.shell("killed", "kill -9 $$")
    assert not cluster.ended("killed")["parts"][0]["receipt"]["outOfMemory"]
    hog = f"{PYTHON} -c 'all = [b\"x\" * 2**20 for _ in range(4096)]'"
    cluster.shell("job", f"echo $$ >{small_cgroup}; {hog}; exit $?")
    job = cluster.ended("job")
    assert (job["state"], job["exitCode"]) == ("FAILED", 137)
    assert job["parts"][0]["receipt"]["outOfMemory"]
    assert "OOM killer" in cluster("status", "job").stdout
