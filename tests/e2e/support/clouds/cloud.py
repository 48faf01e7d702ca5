"""What the mocks of all three clouds share: their state, their faults and a log of their calls."""

import contextlib
import fcntl
import json
from pathlib import Path


class Cloud:
    """A cloud whose state is in a file, so that a test and other processes can both change it.

    A subclass defines provider(), which gives the keys of a provider's table, launch(name), which
    gives an instance's id, and power(id), which gives its state in the cloud's own words.
    """

    def __init__(self, directory):
        self.directory = Path(directory)
        self._file = self.directory / "state.json"
        if not self._file.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            empty = {"machines": {}, "history": [], "calls": [], "fault": None, "denied": []}
            self._file.write_text(json.dumps(empty))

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
        """Makes the calls that contain `only` fail, until fail(None).

        The faults are "throttled", "expired", "garbage" and "hang".
        """
        with self.state() as state:
            state["fault"] = fault and [fault, only]

    def deny(self, what):
        """Takes a permission from the provider. On EC2, `what` is an instance to keep it from."""
        with self.state() as state:
            state["denied"].append(what)

    def update(self, id, **fields):
        with self.state() as state:
            state["machines"][id].update(fields)

    def calls(self):
        """Every command line so far, or on EC2 the action of every request."""
        with self.state() as state:
            return state["calls"]

    def _take_call(self, state, call):
        """Logs a call, and returns the fault that it is to meet, if any."""
        state["calls"].append(call)
        fault, only = state["fault"] or (None, "")
        return fault if only in call else None
