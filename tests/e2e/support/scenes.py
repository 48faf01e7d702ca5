"""Jobs that run containers on a real engine."""

import os
import shlex
from pathlib import Path

import pytest

from support.engines import IMAGE, PROGRAMS
from support.harness import (
    PATIENCE,
    Device,
    Exec,
    until,
)

# A shell that passes nothing on.
DEAF = "stubborn deaf device; true"
# Counts the signals of the container's first process, and of a worker that needs a second to save.
SAVES = (
    "trap 'echo >>first' TERM; stubborn checkpoint device 1 & "
    "until [ -s device.checkpoint ]; do sleep 0.05; done"
)


def on(*kinds):
    return pytest.mark.parametrize("engine", kinds, indirect=True)


@pytest.fixture(scope="module")
def started_engines():
    """Those that have been started, by kind."""
    started = {}
    yield started
    for engine in started.values():
        engine.close()


@pytest.fixture
def engine(confined_root, started_engines, request):
    if not all(map(os.path.exists, PROGRAMS)):
        pytest.skip(f"needs {PROGRAMS}")
    # Started in the root cgroup, podman would move all processes out of it.
    home = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().split("0::")[1].strip())
    (home / "engines").mkdir(exist_ok=True)
    (home / "engines/cgroup.procs").write_text("0")
    try:
        if request.param not in started_engines:
            started_engines[request.param] = request.param()
        yield started_engines[request.param]
        started_engines[request.param].clear()
    finally:
        (home / "cgroup.procs").write_text("0")


class Scene:
    """A directory that a job and its containers share."""

    def __init__(self, engine, directory, user=None):
        self.engine = engine
        self.dir = directory
        self.user = user
        self.device = Device(directory / "device")

    def container(self, script, *options, name="task", verb="run"):
        """The CLI's arguments."""
        place = ["--network=none", f"--volume={self.dir}:/work", "--workdir=/work"]
        return [verb, f"--name={name}", *place, *options, IMAGE, "sh", "-c", script]

    def command(self, *arguments, **options):
        return shlex.join([self.engine.cli, *self.container(*arguments, **options)])

    def start(self, script, *flags, env=None, grace=PATIENCE, ready=True):
        env = self.engine.env | (env or {})
        mode = [] if "ALLSTOP_AGENT_SOCKET" in env else ["--standalone"]
        command = [*mode, "--grace", grace, *flags, "--", "sh", "-c", script]
        run = Exec(*command, env=env, cwd=self.dir, user=self.user)
        until(lambda: not ready or self.device.lines("ready") or run.poll() is not None)
        assert not ready or self.device.lines("ready"), run.stderr.read()
        return run

    def bystander(self, *options):
        script = "stubborn checkpoint other 1"
        self.engine(*self.container(script, "-d", *options, name="bystander"))
        other = Device(self.dir / "other")
        until(lambda: other.lines("ready"))
        return other

    def signals(self):
        """How many the first process and the worker of SAVES got."""
        first = self.dir / "first"
        return len(first.read_text()) if first.exists() else 0, *self.device.lines("checkpoint")


@pytest.fixture
def scene(engine, tmp_path):
    return Scene(engine, tmp_path)


def containers_check(receipt):
    [check] = [c for c in receipt["checks"] if c["resource"].startswith(("docker:", "podman:"))]
    return check
