"""What tidies up after a caller must not take Allstop's own files and processes along."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.harness import BIN, PATIENCE, STUBBORN, Device, Exec, until

SCRIPT = "docker ps; echo $ALLSTOP_DOORS >runtime; until [ -e go ]; do sleep 0.02; done; . ./go"


class Waiting:
    """A standalone job with a /tmp of its own, and a docker that only notes its calls."""

    def __init__(self, work):
        self.work = work
        self.tmp = work / "tmp"
        self.tmp.mkdir()
        (work / "var").mkdir()
        (work / "docker").write_text('#!/bin/sh\necho "$@" >>/mnt/calls\n')
        (work / "docker").chmod(0o755)
        (work / "bin").mkdir()
        mounts = (
            f"mount --bind {work} /mnt && mount --bind {BIN} /mnt/bin && "
            "mount --bind /mnt/var /var/tmp && mount --bind /mnt/tmp /tmp && cd /mnt"
        )
        command = f'{mounts} && exec bin/allstop exec --standalone -- bash -ec "$0"'
        self.run = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", command, SCRIPT],
            env=os.environ | {"PATH": "/mnt:/usr/bin:/bin"},
        )
        until(lambda: (work / "runtime").exists() and (work / "runtime").read_text())
        self.runtime_directory = self.tmp / Path((work / "runtime").read_text().strip()).name
        until((self.runtime_directory / "state/status").exists)

    def files(self):
        return sorted(
            path.name for path in self.runtime_directory.rglob("*") if ".new" not in path.name
        )

    def finish(self, script="docker run a"):
        """Asserts that the job's next containers are still followed."""
        (self.work / "script").write_text(script)
        (self.work / "script").rename(self.work / "go")
        assert self.run.wait(PATIENCE) == 0
        calls = (self.work / "calls").read_text()
        assert calls.count("run --label=allstop.part.") == script.count("docker run")
        until(
            lambda: not self.runtime_directory.exists() and not any((self.work / "var").iterdir())
        )


@pytest.fixture
def job(confined_root, tmp_path):
    waiting = Waiting(tmp_path)
    yield waiting
    waiting.run.terminate()
    waiting.run.wait()


def test_systemd_tmpfiles_leaves_a_long_jobs_files_alone(job, tmp_path):
    (job.tmp / "decoy").touch()
    shim = (job.runtime_directory / "shims/docker").lstat().st_ino
    (tmp_path / "rules.conf").write_text(f"e {job.tmp} - - - 0\n")
    subprocess.run(["systemd-tmpfiles", "--clean", tmp_path / "rules.conf"], check=True)
    assert not (job.tmp / "decoy").exists()
    assert (job.runtime_directory / "shims/docker").lstat().st_ino == shim
    job.finish()


@pytest.mark.parametrize("tidy", ["rm -r ./*", "find . ! -type d -delete"])
def test_files_that_are_removed_come_back(job, tidy):
    before = set(job.files()) - {"keeper.sock"}
    shim = job.runtime_directory / "shims/docker"
    made = shim.lstat().st_ctime_ns
    # rm fails on a directory whose files come back before it has removed it.
    subprocess.run(tidy, shell=True, cwd=job.tmp, check=False)
    until(lambda: set(job.files()) == before)
    assert shim.lstat().st_ctime_ns != made
    job.finish()


@pytest.mark.parametrize("tidy", ["rm -rf /tmp/* /var/tmp/*", "find /tmp -mindepth 1 -delete"])
@pytest.mark.parametrize("launcher", ["", "env -i PATH=$PATH"])
def test_a_container_is_followed_straight_after_the_job_has_tidied_up(job, tidy, launcher):
    job.finish(f"{tidy} || true; {launcher} docker run a\n" * 10)


def showing(variable):
    """The processes that a CI runner would take for a step's own."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable in path.read_bytes():
                found.append(int(path.parent.name))
    return found


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_a_ci_runner_that_kills_by_a_variable_misses_keeper_and_reaper(
    confined_root, tmp_path, containment
):
    device = Device(tmp_path / "device")
    script = (
        f"env -i {STUBBORN} daemon {device.path} & echo $RUNNER_TRACKING_ID >id; exec sleep 600"
    )
    flags = ["--standalone", "--containment", containment, "--grace", 0.2]
    hook = ["--cleanup-hook", "echo $RUNNER_TRACKING_ID >cleaned"]
    env = {"RUNNER_TRACKING_ID": tmp_path.name}
    run = Exec(*flags, *hook, "--", "sh", "-c", script, env=env, cwd=tmp_path)
    until(lambda: device.lines("ready") and (tmp_path / "id").exists())
    for pid in showing(f"RUNNER_TRACKING_ID={tmp_path.name}".encode()):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    run.wait()
    device.wait_free(10)
    until(lambda: (tmp_path / "cleaned").exists() and (tmp_path / "cleaned").read_text())
    assert (tmp_path / "cleaned").read_text() == f"{tmp_path.name}\n"
