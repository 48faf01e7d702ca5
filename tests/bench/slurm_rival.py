"""Debian's Slurm with cgroup tracking, which is its fastest and surest."""

import contextlib
import ctypes
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

from support.faults import run
from support.harness import until
from support.slurm import Slurm

from .instruments import Workload, now


@contextlib.contextmanager
def own_freezer():
    """A mount point that shows Slurm a new cgroup v1 group as the root of the freezer."""
    directory = Path(tempfile.mkdtemp(dir="/run"))
    whole, shown = directory / "whole", directory / "freezer"
    whole.mkdir()
    shown.mkdir()
    run("mount", "-t", "cgroup", "-o", "freezer", "none", whole)
    group = Path(tempfile.mkdtemp(prefix="allstop-bench-", dir=whole))
    try:
        run("mount", "--bind", group, shown)
        yield directory
    finally:
        for path, _, _ in os.walk(group, topdown=False):
            until(lambda path=path: not Path(path, "tasks").read_text())
            os.rmdir(path)


class Rival:
    def __init__(self, slurm):
        self._slurm = slurm
        os.environ.update(slurm.env)
        plugins = slurm("scontrol", "show", "config").split("\nPluginDir")[1].split()[1]
        self._library = ctypes.CDLL(f"{plugins}/libslurmfull.so", ctypes.RTLD_GLOBAL)
        self._library.slurm_init(None)

    def cancel_by_api(self, job):
        assert self._library.slurm_kill_job(int(job), signal.SIGKILL, 0) == 0  # As scancel does.

    def cancel_by_cli(self, job):
        subprocess.run(["scancel", job], check=True)

    def time_a_cancel(self, cancel, nodes=1):
        """Until the device is free, and until squeue no longer lists the job."""
        workload = Workload(self._slurm.dir)
        script = f"{'srun' if nodes > 1 else 'exec'} {shlex.join(workload.argv)}"
        job = self._slurm("sbatch", "--parsable", f"-N{nodes}", "-o/dev/null", "--wrap", script)
        workload.await_ready(nodes)
        canceller = threading.Thread(target=cancel, args=[job])
        start = now()
        canceller.start()
        freed_at = workload.freed_at()  # Polling before that would delay the kill.
        until(lambda: job not in self._slurm.jobs(), interval=0.002)
        over_at = now()
        canceller.join()
        return freed_at - start, over_at - start


@contextlib.contextmanager
def slurm_rival(nodes):
    with (
        own_freezer() as cgroups,
        contextlib.closing(Slurm([f"n{i}" for i in range(nodes)], cgroups)) as slurm,
    ):
        yield Rival(slurm)
