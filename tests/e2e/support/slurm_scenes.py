"""Jobs that run steps on a real Slurm, as an ordinary user."""

import os
import shutil
import subprocess

import pytest

from support.harness import PATIENCE, Device, Devices, Exec, until
from support.slurm import NODES, PROGRAMS, Slurm


@pytest.fixture(scope="module")
def started():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def slurm(confined_root, started):
    if not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"needs {PROGRAMS}")
    if not started:
        started.append(Slurm())
    yield started[0]
    started[0].clear()


class Scene:
    def __init__(self, slurm, user):
        self.slurm = slurm
        self.user = user
        self.env = slurm.env | {"SQUEUE_PARTITION": "closed"}  # It would hide every step.

    def allocate(self):
        self.env["SLURM_JOB_ID"] = self.slurm.allocate(**self.user.identity)
        return self.env["SLURM_JOB_ID"]

    def srun(self, mode, *options, stem="task"):
        """Returns the command and its devices."""
        task = f"exec {self.user.programs}/stubborn {mode} {stem}-$SLURMD_NODENAME 1"
        if mode == "checkpoint":  # Slurm ends a step when its tasks have exited.
            saved = f"{stem}-$SLURMD_NODENAME.checkpoint"
            task = f"trap : TERM; {task} & until [ -s {saved} ]; do sleep 0.05; done"
        devices = Devices({node: Device(self.user.home / f"{stem}-{node}") for node in NODES})
        return ["srun", "-N2", "-n2", "--exact", *options, "sh", "-c", task], devices

    def start(self, mode, *options, flags=("--standalone",), grace=PATIENCE, env=None):
        command, devices = self.srun(mode, *options)
        arguments = [*flags, "--grace", grace, "--", "sh", "-c", '"$@"; true', "-", *command]
        run = Exec(*arguments, env=self.env | (env or {}), user=self.user)
        until(lambda: all(devices.lines("ready")) or run.poll() is not None)
        assert run.poll() is None, run.stderr.read()
        return run, devices

    def bystander(self, mode="plain"):
        command, devices = self.srun(mode, "--job-name=bystander", stem="other")
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(command, env=os.environ | self.env, **self.user.identity, **quiet)
        until(lambda: all(devices.lines("ready")))
        return devices

    def wrap(self, **scripts):
        """Puts shell scripts in place of Slurm's commands. In each, $real is the command."""
        site = self.user.home / "site"
        site.mkdir()
        for name in ("srun", "salloc", "sbatch", "squeue", "scontrol", "scancel", "sinfo"):
            real = shutil.which(name)
            if name not in scripts:
                (site / name).symlink_to(real)
                continue
            (site / name).write_text(
                f"#!/bin/sh\ncd {self.user.home}\nreal={real}\n{scripts[name]}"
            )
            (site / name).chmod(0o755)
        self.env["PATH"] = f"{site}:{os.environ['PATH']}"

    def steps(self):
        """Slurm lists Allstop's own short step for a moment after its srun has returned."""
        until(lambda: "allstop-check" not in self.slurm.steps().values(), interval=0.1)
        return {id: name for id, name in self.slurm.steps().items() if self.owns(id)}

    def owns(self, step):
        return step.startswith(self.env["SLURM_JOB_ID"] + ".")


@pytest.fixture
def scene(slurm, nobody):
    return Scene(slurm, nobody)


def step_check(receipt, kind="slurm-step:"):
    [check] = [c for c in receipt["checks"] if c["resource"].startswith(kind)]
    return check
