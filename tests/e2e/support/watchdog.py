"""A terminal that stands in for a watchdog's device, and resets nothing."""

import contextlib
import os

import pytest


class Watchdog:
    def __init__(self):
        self.ends = os.openpty()
        os.set_blocking(self.ends[0], False)
        self._fed = ""

    def give_to(self, cluster, node):
        table = f'[watchdog]\ndevice = "{os.ttyname(self.ends[1])}"\n'
        cluster.reconfigure(node, lambda text: text + table)

    def fed(self):
        """All that has been written. A last "V" tells a driver to stop its timer."""
        with contextlib.suppress(BlockingIOError):
            self._fed += os.read(self.ends[0], 1 << 16).decode()
        return self._fed


@pytest.fixture
def watchdog():
    device = Watchdog()
    yield device
    for end in device.ends:
        os.close(end)
