"""What a test leaves on purpose, such as a keeper that waits for a doubt to end."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

from support.harness import until


def _kill_programs():
    found = False
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "exe").readlink().name.startswith("allstop"):
                os.kill(int(process.name), signal.SIGKILL)
                found = True
    return found


def _remove_cgroups():
    for root in Path("/sys/fs/cgroup").glob("allstop*"):
        with contextlib.suppress(OSError):
            (root / "cgroup.kill").write_text("1")
            for directory, _, _ in os.walk(root, topdown=False):
                os.rmdir(directory)
    return not any(Path("/sys/fs/cgroup").glob("allstop*"))


def remove_leftovers():
    """Under tests/confined, all that can be seen is the test run's own."""
    until(lambda: not _kill_programs() and _remove_cgroups())


def remove_directory(path):
    """Removes a test's files, which add up to 10 GB in a run, unless it has left a mount there."""
    if str(path) not in Path("/proc/self/mountinfo").read_text(errors="replace"):
        shutil.rmtree(path, ignore_errors=True)
