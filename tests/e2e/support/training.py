"""Launch lines around tests/workloads/saver.py."""

import shlex
import shutil
from pathlib import Path

import pytest

from support.harness import PATIENCE, ROOT, Device, until

PYTHON = "/usr/bin/python3"
PATH = "PATH=/usr/bin:/bin"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe"
# Debian's torchrun cannot read the defaults of the last two.
TORCHRUN = "torchrun --master_addr=127.0.0.1 --redirects=1 --tee=1"

BROKEN_TORCH = Path("/usr/lib/python3/dist-packages/torch-2.6.0+debian.egg-info")


def need(program):
    if program == "torchrun" and BROKEN_TORCH.exists():
        pytest.skip("Debian 13's torchrun needs libuv, and was built without it")
    return shutil.which(program, path="/usr/bin") or pytest.skip(f"needs {program}")


class Trainer(Device):
    """The ranks that share one device, in a directory that any account can write to."""

    def __init__(self, directory, name="gpu"):
        super().__init__(directory / name)
        self.script = shutil.copy(ROOT / "tests/workloads/saver.py", directory)

    def arguments(self, *options):
        return shlex.join(map(str, [self.script, self.path, *options]))

    def command(self, *options):
        return f"{PYTHON} {self.arguments(*options)}"

    def wait_ready(self, ranks=1):
        """Importing PyTorch beside other tests takes a while."""
        until(lambda: len(self.lines("ready")) >= ranks, 3 * PATIENCE)

    def saves(self):
        return self.lines("checkpoint")


def was_killed(job):
    return any("killTime" in part["receipt"] for part in job["parts"])
