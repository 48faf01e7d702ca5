"""What the stand-ins for gcloud and az share: an executable, a state file and faults."""

import argparse
import contextlib
import fcntl
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

LAUNCHER = """#!/usr/bin/python3 -B
import sys
sys.path.insert(0, {path!r})
from {module} import {name}
sys.exit({name}({directory!r}).main(sys.argv[1:]))
"""


def now():
    return datetime.now(UTC).isoformat()


class Failure(Exception):
    """An error from the cloud's API."""


class Parser(argparse.ArgumentParser):
    """Knows only flags that the real CLI has, and only by their full names."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, allow_abbrev=False, **options)


class StandIn:
    """A cloud kept in a directory. A test sets it up, and `program` is its CLI."""

    NAME = None
    # What the real CLI prints for "throttled" and "expired".
    ERRORS = {}

    def __init__(self, directory):
        self.directory = Path(directory)
        self.program = self.directory / self.NAME
        self._file = self.directory / f"{self.NAME}.json"
        self._hooks = []
        self._hang = False
        if self.program.exists():
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        empty = {"machines": {}, "history": [], "calls": [], "fault": None, "denied": []}
        self._file.write_text(json.dumps(empty))
        self.program.write_text(
            LAUNCHER.format(
                path=str(Path(__file__).resolve().parents[2]),
                module=type(self).__module__,
                name=type(self).__name__,
                directory=str(self.directory),
            )
        )
        self.program.chmod(0o755)

    @contextlib.contextmanager
    def state(self):
        with self._file.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.load(file)
            yield state
            file.seek(0)
            file.write(json.dumps(state))
            file.truncate()

    def fail(self, fault, only=""):
        """Makes the commands that contain `only` fail, until fail(None).

        The faults are "throttled", "expired", "garbage" and "hang".
        """
        with self.state() as state:
            state["fault"] = fault and [fault, only]

    def deny(self, permission):
        with self.state() as state:
            state["denied"].append(permission)

    def update(self, id, **fields):
        with self.state() as state:
            state["machines"][id].update(fields)

    def forget_history(self):
        with self.state() as state:
            state["history"].clear()

    def calls(self):
        """Every command line so far."""
        with self.state() as state:
            return state["calls"]

    def main(self, argv):
        arguments = self._parser().parse_args(argv)
        line = " ".join(argv)
        code = 0
        with self.state() as state:
            state["calls"].append(line)
            fault = state["fault"][0] if state["fault"] and state["fault"][1] in line else None
            try:
                if fault == "garbage":
                    print("<html>TERMINATED PowerState/deallocated</html>")
                elif fault == "hang":
                    self._hang = True
                elif fault:
                    self._refuse(fault, arguments)
                elif (output := arguments.run(state, arguments)) is not None:
                    print(json.dumps(output))
            except Failure as failure:
                print(f"ERROR: {failure}", file=sys.stderr)
                code = 1
        for hook in self._hooks:
            subprocess.run(hook, check=True, stdout=subprocess.DEVNULL)
        if self._hang:
            signal.pause()
        return code

    def _refuse(self, fault, arguments):
        raise Failure(self.ERRORS[fault])

    def _went_off(self, machine):
        if machine["when_off"]:
            self._hooks.append(machine["when_off"])
