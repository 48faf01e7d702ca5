import os
from pathlib import Path

import pytest
from support.harness import until
from support.kernel_gpus import kernel  # noqa: F401


@pytest.fixture
def move(confined_root):
    """move(pid, path) puts a process into a new cgroup. The process ends with the test."""
    moved = []

    def into(pid, path):
        (group := Path("/sys/fs/cgroup", path)).mkdir(parents=True)
        (group / "cgroup.procs").write_text(str(pid))
        moved.append(group)
        return pid

    yield into
    for group in moved:
        (group / "cgroup.kill").write_text("1")
        until(lambda group=group: "populated 0" in (group / "cgroup.events").read_text())
        os.removedirs(group)
