"""Fixtures that call the helper's checks of GPUs and device files directly."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import pytest

from support.harness import PATIENCE, kill, until


def ticks():
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


@contextlib.contextmanager
def in_a_container(pid):
    """Puts a process into a cgroup like Docker's. Gives Docker's socket, closed to users."""
    (group := Path(f"/sys/fs/cgroup/docker-{'cd' * 32}.scope")).mkdir()
    (group / "cgroup.procs").write_text(str(pid))
    (engine := Path("/run/docker.sock")).touch(0o600, exist_ok=False)
    try:
        yield engine
    finally:
        engine.unlink()
        kill(pid)
        group.rmdir()


@pytest.fixture
def device(confined_root):
    """Another name for /dev/full, which every account can reach."""
    os.mknod(path := Path("/dev/shm/full"), 0o666 | 0o020000, os.stat("/dev/full").st_rdev)
    yield path
    path.unlink()


@pytest.fixture
def claim(stubs, confined_root, public_programs):
    """Runs the helper as a keeper does, for what takes too many clusters or too exact a moment."""
    from allstop.internal.v1 import helper_pb2
    from allstop.v1 import job_pb2

    class Claim:
        def __init__(self, gpus=None, device=None, **options):
            self.request = helper_pb2.HelperRequest(unclaimed=not gpus and not device)
            self.options = options
            if device:
                self.request.tracked.resource.device_claim.path = str(device)
            else:
                self.request.tracked.resource.gpu_claim.ids.append(gpus or "all")
            if not self.request.unclaimed:
                assert self("ATTACH") != "UNKNOWN", self.response

        def __call__(self, rung="KILL", pids=(), may_crash=False):
            self.request.rung = helper_pb2.HelperRequest.Rung.Value(rung)
            self.request.settled = rung == "KILL"
            self.request.pids.extend(pids)
            done = subprocess.run(
                ["./allstop-helper", "drive"],
                cwd=public_programs,
                input=self.request.SerializeToString(),
                stdout=subprocess.PIPE,
                timeout=PATIENCE,
                **self.options,
            )
            assert done.returncode == 0 or may_crash
            self.response = helper_pb2.HelperResponse.FromString(done.stdout)
            self.request.tracked.memory = self.response.memory
            return job_pb2.Check.Result.Name(self.response.check.result)

        def start(self):
            """The part starts now, in a later clock tick than any process so far."""
            before = ticks()
            until(lambda: ticks() > before, interval=0.002)
            self.request.start_ticks = ticks()
            return self

        def released(self):
            return {gpu.uuid: gpu.bytes for gpu in self.response.gpu_memory_released}

    return Claim
