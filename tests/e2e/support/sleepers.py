"""The kernel's word on the manual's jobs, which run a plain `sleep` and so hold no device."""

import contextlib
from pathlib import Path


class Sleepers:
    def __init__(self, job):
        self._mark = f"ALLSTOP_JOB_ID={job}".encode()
        self._found = set()

    def find(self):
        """Returns how many of the job's processes have been seen so far."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                sleeps = (process / "comm").read_text() == "sleep\n"
                if sleeps and self._mark in (process / "environ").read_bytes().split(b"\0"):
                    self._found.add(process)
        return len(self._found)

    def alive(self):
        return sum(process.exists() for process in self._found)
