"""A cancel on a node whose driver is slow to start, beside one on a node without GPUs."""

import os
import shlex
import tempfile
import time
from pathlib import Path
from unittest import mock

from support.gpus import GIB, Driver, receipt_of

from .instruments import Stopwatch, local_cluster, serial, settle

RUNS = 11
START = 2


def time_cancels(cluster, driver):
    with Stopwatch(cluster) as api:
        for _ in range(RUNS):
            name = f"train{next(serial)}"
            id = api.run("node1", shlex.split(driver.command(name, (0, "compute", 16 * GIB))))
            driver.pid(name)
            time.sleep(START)
            settle()
            yield api.cancel(id, 1).took, receipt_of(cluster.job(id))["gpuMemoryReleased"]


def slow_driver(figures):
    """The stand-in has 8 GPUs, and takes 2 s to start. The job is the same on both nodes."""
    with tempfile.TemporaryDirectory(prefix="allstop-bench-") as directory:
        driver = Driver(Path(directory))
        driver.devices(*(f"GPU-{index} -1 9" for index in range(8)))
        driver.start_slowly(START)
        with local_cluster(1) as cluster:
            figures["node without GPUs"] += [took for took, _ in time_cancels(cluster, driver)]
        with mock.patch.dict(os.environ, LD_LIBRARY_PATH=directory), local_cluster(1) as cluster:
            for took, released in time_cancels(cluster, driver):
                assert [int(gpu["bytes"]) for gpu in released] == [16 * GIB]
                figures["node with a slow driver"].append(took)
