"""Clocks and gauges. Times are in milliseconds, and sizes in MiB."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from support.harness import BUILD, PATIENCE, STUBBORN, Cluster, Device, until

PROGRAMS = BUILD / "tests"
serial = itertools.count()


def now():
    return time.monotonic_ns() / 1e6


def settle(seconds=0.2):
    """Lets a machine fall idle, for a time that keeps step with no timer."""
    time.sleep(seconds * (1 + next(serial) * 0.37 % 1))


def memory(pid, field="Pss"):
    return (
        int(re.search(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1])
        / 1024
    )


def cpu_time(pid):
    """Of all of its threads, also those that have ended."""
    return time.clock_gettime_ns((~pid << 3) | 2) / 1e6  # As clock_getcpuclockid makes the id.


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextlib.contextmanager
def local_cluster(nodes, **options):
    """With default settings, and its stores on the disk of TMPDIR."""
    with (
        tempfile.TemporaryDirectory(prefix="allstop-bench-") as directory,
        contextlib.closing(Cluster(Path(directory), nodes, **options)) as cluster,
    ):
        yield cluster


def favour(pid):
    """The kernel shares the cores between sessions, or else between threads."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.setpriority(os.PRIO_PROCESS, int(thread.name), -20)
    if (session := Path(f"/proc/{pid}/autogroup")).exists():
        session.write_text("-20")


class Program(subprocess.Popen):
    """One of the benchmark's programs, which answers lines with numbers."""

    def __init__(self, name, *arguments):
        command = [PROGRAMS / name, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(command, **pipes, text=True, start_new_session=True)

    def __exit__(self, *exception):
        self.kill()
        super().__exit__(*exception)

    def ask(self, line=""):
        print(line, file=self.stdin, flush=True)
        return [int(word) for word in self.stdout.readline().split()]


class Timed(NamedTuple):
    start: float
    end: float

    @property
    def took(self):
        return self.end - self.start


class Stopwatch(Program):
    def __init__(self, cluster):
        super().__init__("stopwatch", cluster.status()["head"]["address"], cluster.dir / "admin")

    def _call(self, verb, request, verified=0):
        start, end, count = self.ask(f"{verb} {json.dumps(request)}")
        assert count == verified, f"{count} of {verified} parts are verified"
        return Timed(start / 1e6, end / 1e6)

    def run(self, nodes, argv):
        id = f"job{next(serial)}"
        command = {"argv": list(map(str, argv))}
        self._call("run", {"jobId": id, "spec": {"nodes": [nodes]}, "command": command})
        return id

    def cancel(self, id, parts, **stop_policy):
        request = {"jobIds": [id], "timeout": "120s", "stopPolicy": stop_policy}
        return self._call("cancel", request, verified=parts)


class Workload:
    """A stubborn workload, with one device for all of its nodes."""

    def __init__(self, directory, mode="plain"):
        self._device = Device(directory / f"device{next(serial)}")
        self.argv = [str(STUBBORN), mode, str(self._device.path)]
        self._waiter = threading.Thread(target=self._await_lock, daemon=True)

    def await_ready(self, nodes=1):
        until(lambda: len(self._device.lines("ready")) == nodes)
        self._waiter.start()
        settle()

    def _await_lock(self):
        with open(self._device.path) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._freed_at = now()

    def freed_at(self):
        self._waiter.join(PATIENCE)
        return self._freed_at
