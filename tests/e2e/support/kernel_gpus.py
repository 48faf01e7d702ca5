"""Stand-ins for what Linux shows of AMD's and Intel's GPUs, mounted over /sys and /dev.

The layouts and texts follow the source of Linux 6.12. They have not been compared with hardware.
Each device is a pseudo-terminal, since a process has to be able to open it.
"""

import contextlib
import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from support.faults import run
from support.harness import ROOT, until

WORKLOAD = ROOT / "tests/workloads/use_kernel_gpus.py"
AMD, INTEL = 0x1002, 0x8086
VGA, DISPLAY, ACCELERATOR = 0x030000, 0x038000, 0x120000
MIB = 1 << 20


def amdgpu(vram, gtt=2 * MIB, **engines):
    """The fdinfo of a client. Each engine is given with its time."""
    return (
        f"drm-driver:\tamdgpu\ndrm-client-id:\tCLIENT\npasid:\t32770\n"
        f"drm-memory-vram:\t{vram >> 10} KiB\ndrm-memory-gtt: \t{gtt >> 10} KiB\n"
        f"drm-memory-cpu: \t0 KiB\namd-memory-visible-vram:\t{vram >> 10} KiB\n"
        f"drm-shared-vram:\t0 KiB\n"
    ) + "".join(f"drm-engine-{name}:\t{time} ns\n" for name, time in engines.items())


def xe(vram, **engines):
    text = "drm-driver:\txe\ndrm-client-id:\tCLIENT\n"
    for region, size in (("system", "0"), ("gtt", "192 KiB"), ("vram0", f"{vram >> 20} MiB")):
        text += f"drm-total-{region}:\t{size}\ndrm-shared-{region}:\t0\n"
        text += f"drm-active-{region}:\t0\ndrm-resident-{region}:\t{size}\n"
    for name in ("rcs", "bcs", "vcs", "ccs"):
        text += f"drm-cycles-{name}:\t{engines.get(name, 0)}\n"
        text += f"drm-total-cycles-{name}:\t7655183225\n"
    return text + "drm-engine-capacity-vcs:\t2\n"


class Kernel:
    def __init__(self, directory):
        self.dir = directory
        # While this is set, KFD keeps the accounts of processes that have gone.
        self.slow = False
        self._undo = contextlib.ExitStack()
        self._cards = 0
        directory.mkdir()
        self._mount(directory, "-t", "tmpfs", "none")
        for name in ("bus", "class", "dev/pts", "dev/shm"):
            (directory / name).mkdir(parents=True)
        usual = [
            "null",
            "zero",
            "full",
            "random",
            "urandom",
            "tty",
            "ptmx",
            "fd",
            "stdin",
            "stdout",
            "stderr",
        ]
        run("cp", "-a", *(f"/dev/{name}" for name in usual), directory / "dev")
        for name in ("pts", "shm"):
            run("mount", "--bind", f"/dev/{name}", directory / "dev" / name)
        self._mount("/dev", "--rbind", directory / "dev")
        self._mount("/sys/class", "--bind", directory / "class")
        self._mount("/sys/bus/pci/devices", "--bind", directory / "bus")
        self._kfd = directory / "class/kfd/kfd"
        closing = threading.Event()
        (thread := threading.Thread(target=self._release_accounts, args=[closing])).start()
        self._undo.callback(thread.join)
        self._undo.callback(closing.set)

    def _mount(self, target, *how):
        run("mount", *how, target)
        self._undo.callback(run, "umount", "--lazy", target)

    def _release_accounts(self, closing):
        while not closing.wait(0.02):
            for account in [] if self.slow else list(self._kfd.glob("proc/*")):
                descriptor = os.open(account, os.O_RDONLY)
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(account.rename(self.dir / "released"))
                os.close(descriptor)

    def _write(self, path, text):
        (path := self.dir / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def _device_file(self, name):
        master, slave = os.openpty()
        self._undo.callback(os.close, master)
        (path := self.dir / "dev" / name).parent.mkdir(exist_ok=True)
        path.symlink_to(os.ttyname(slave))
        os.close(slave)
        return path.stat().st_rdev

    def _node(self, device_class, folder, name, address):
        number = self._device_file(f"{folder}/{name}")
        self._write(f"class/{device_class}/{name}/dev", f"{os.major(number)}:{os.minor(number)}\n")
        (self.dir / f"class/{device_class}/{name}/device").symlink_to(f"../../../{address}")
        return f"/dev/{folder}/{name}"

    def plug(self, address, vendor, kind):
        self._write(f"bus/{address}/vendor", f"{vendor:#06x}\n")
        self._write(f"bus/{address}/class", f"{kind:#08x}\n")

    def gpu(self, address, vendor=AMD, kind=DISPLAY, kfd_id=None, monitor=None, parent=None):
        """Returns its render node and its primary one. A partition has a `parent` off the bus."""
        card, minor = self._cards, 128 + self._cards
        self._cards += 1
        if not parent:
            self.plug(address, vendor, kind)
        names = (f"renderD{minor}", f"card{card}")
        nodes = [self._node("drm", "dri", name, parent or address) for name in names]
        if monitor:
            self._write(f"class/drm/card{card}-DP-1/status", f"{monitor}\n")
        if kfd_id:
            self._kfd_node(address, kfd_id, minor)
        return nodes

    def accelerator(self, address):
        self.plug(address, INTEL, ACCELERATOR)
        return self._node("accel", "accel", "accel0", address)

    def _kfd_node(self, address, gpu_id, minor):
        nodes = self._kfd / "topology/nodes"
        if not nodes.exists():
            self._device_file("kfd")
            self._write(nodes / "0/gpu_id", "0\n")
            self._write(nodes / "0/properties", "cpu_cores_count 64\ndrm_render_minor 0\n")
            (self._kfd / "proc").mkdir()
        domain, bus, slot, function = (int(n, 16) for n in address.replace(".", ":").split(":"))
        node = nodes / str(len(list(nodes.iterdir())))
        properties = f"simd_count 1216\nlocation_id {bus << 8 | slot << 3 | function}\n"
        self._write(node / "properties", f"{properties}domain {domain}\ndrm_render_minor {minor}\n")
        self._write(node / "gpu_id", f"{gpu_id}\n")

    def command(self, name, *files, **options):
        """A shell command. Each file is a device with its fdinfo."""
        plan = {"dir": str(self.dir), "name": name, "files": files} | options
        return shlex.join([sys.executable, "-B", str(WORKLOAD), json.dumps(plan)])

    def pid(self, name):
        path = self.dir / f"{name}.pid"
        return int(until(lambda: path.exists() and path.read_text()))

    def stranger(self, name, *files, **options):
        command = "exec " + self.command(name, *files, **options)
        process = subprocess.Popen(command, shell=True, start_new_session=True)
        self._undo.callback(self._end, process)
        return self.pid(name)

    @staticmethod
    def _end(process):
        os.killpg(process.pid, signal.SIGKILL)  # Its leader has not been reaped yet.
        process.wait()

    def close(self):
        self._undo.close()


@pytest.fixture
def kernel(confined_root, tmp_path):
    """Whatever is started from now on sees only the GPUs that are added to it."""
    made = Kernel(tmp_path / "kernel")
    yield made
    made.close()
