"""What the stand-ins for gcloud and az share: an executable, and a history of operations."""

import argparse
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from support.clouds.cloud import Cloud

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


class StandIn(Cloud):
    """A test sets it up, and `program` is its CLI."""

    NAME = None
    # The field of a machine that says whether it is on.
    POWER = None
    # What the real CLI prints for "throttled" and "expired".
    ERRORS = {}

    def __init__(self, directory):
        super().__init__(directory)
        self.program = self.directory / self.NAME
        self._hooks = []
        self._hang = False
        if self.program.exists():
            return
        self.program.write_text(
            LAUNCHER.format(
                path=str(Path(__file__).resolve().parents[2]),
                module=type(self).__module__,
                name=type(self).__name__,
                directory=str(self.directory),
            )
        )
        self.program.chmod(0o755)

    def power(self, id):
        """None for an instance that does not exist."""
        with self.state() as state:
            return state["machines"].get(id, {}).get(self.POWER)

    def delete(self, id, operation="delete"):
        """Deletes an instance behind the provider's back. With operation=None, without a trace."""
        with self.state() as state:
            del state["machines"][id]
            if operation:
                self._record(state, id, operation)

    def record(self, id, operation, **fields):
        with self.state() as state:
            self._record(state, id, operation, **fields)

    def forget_history(self):
        with self.state() as state:
            state["history"].clear()

    def main(self, argv):
        arguments = self._parser().parse_args(argv)
        code = 0
        with self.state() as state:
            fault = self._take_call(state, " ".join(argv))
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
