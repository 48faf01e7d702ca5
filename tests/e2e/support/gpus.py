"""A scripted NVIDIA driver, on tests/workloads/nvidia_stand_in.c."""

import contextlib
import fcntl
import json
import os
import shlex
import shutil
import signal
import struct
import subprocess
import sys

from support.harness import BUILD, ROOT, until

STAND_IN = BUILD / "tests/libnvidia_stand_in.so"
WORKLOAD = ROOT / "tests/workloads/use_gpus.py"
GIB = 1 << 30
NOT_AVAILABLE = (1 << 64) - 1
# What a driver that gives the host's pids adds to those of the tests' namespace.
HOST = 3_000_000
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, HANG, CRASH = 3, 4, 9, 15, -1, -2
UNKNOWN_ERROR = 999
# For failures after the watcher has started the library, which it does only once.
EVERY_CALL = "nvml"
WITH_MIG = ["GPU-a -1 9", "GPU-b -1 9", "MIG-x 1 9", "MIG-y 1 9"]


class Driver:
    """Has gpu0 and gpu1 until told otherwise. Devices are named by their line."""

    def __init__(self, directory):
        self.dir = directory
        self._started = []
        (directory / "contexts").mkdir(parents=True)
        (directory / "dev").mkdir()
        for name in ["ctl", *range(16)]:
            (directory / f"dev/nvidia{name}").touch()
        shutil.copy(STAND_IN, directory / "libnvidia-ml.so.1")
        self.devices("GPU-a -1 9", "GPU-b -1 9")

    def _write(self, name, lines):
        (self.dir / "new").write_text("".join(f"{line}\n" for line in lines))
        (self.dir / "new").rename(self.dir / name)

    def devices(self, *lines):
        self._write("devices", lines)

    def fail(self, function, code, device="*"):
        self._write("errors", [f"{function} {device} {code}"])

    def set(self, flag):
        (self.dir / flag).touch()

    def start_slowly(self, seconds):
        """From now on, starts() knows who has opened the driver."""
        self._write("start_ms", [int(seconds * 1000)])
        self.set("starts")

    def starts(self):
        return [int(pid) for pid in (self.dir / "starts").read_text().split()]

    def holders(self):
        """The pids under which memory is held, by the kernel's locks."""
        pids = set()
        for path in (self.dir / "contexts").iterdir():
            with contextlib.suppress(FileNotFoundError), path.open() as context:
                question = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
                [kind] = struct.unpack_from("h", fcntl.fcntl(context, fcntl.F_OFD_GETLK, question))
                if kind != fcntl.F_UNLCK:
                    pids.add(int(path.name.rpartition("-")[2]))
        return pids

    def recover(self):
        for name in ("errors", "slow"):
            (self.dir / name).unlink(missing_ok=True)

    def command(self, name, *uses, **options):
        """A shell command. Each use is (device, list, bytes), and maybe an offset for the pid."""
        plan = {"dir": str(self.dir), "name": name, "uses": uses} | options
        return shlex.join([sys.executable, "-B", str(WORKLOAD), json.dumps(plan)])

    def pid(self, name):
        """Waits until the command is set up, and returns the process that has the GPU open."""
        path = self.dir / f"{name}.pid"
        return int(until(lambda: path.exists() and path.read_text()))

    def stranger(self, name, *uses, env=None, **options):
        (self.dir / f"{name}.pid").unlink(missing_ok=True)
        command = "exec " + self.command(name, *uses, **options)
        process = subprocess.Popen(command, shell=True, env=env)
        pid = self.pid(name)
        self._started.append((process, os.pidfd_open(pid)))
        if pid != process.pid:
            process.wait()
        return pid

    def reap(self, pid):
        """Kills a stranger, and leaves nothing of it in /proc."""
        [process] = [process for process, _ in self._started if process.pid == pid]
        process.kill()
        process.wait()

    def close(self):
        self.recover()
        while self._started:
            process, pidfd = self._started.pop()
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
            os.close(pidfd)
            process.wait()


def receipt_of(job):
    return job["parts"][0].get("receipt", {})


def checks(receipt, kind):
    return [check for check in receipt.get("checks", []) if check["resource"].startswith(kind)]


def start(cluster, driver, id, *uses, fork=False, **flags):
    cluster.shell(
        id, driver.command(id, *uses, fork=fork) + "; sleep 600", **{"grace": "200ms"} | flags
    )
    return driver.pid(id)
