"""A Ray job whose every kind of process holds a device: ray_job.py STEM STUBBORN [MODE].

The driver saves a checkpoint on SIGTERM. Each of the others ignores that signal.
"""

import fcntl
import signal
import subprocess
import sys
import time

import ray

STEM, STUBBORN, MODE = [*sys.argv[1:], ""][:3]
SCRIPT = __file__
# Under "slow-inner", the inner driver exits at once, and long before the outer one.
INNER_MODE = "quick" if MODE == "slow-inner" else ""


def hold(name, child_mode="daemon"):
    device = open(f"{STEM}-{name}", "a")  # noqa: SIM115
    fcntl.flock(device, fcntl.LOCK_SH)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if child_mode:
        subprocess.Popen([STUBBORN, child_mode, device.name])
    return device


@ray.remote(num_cpus=0)
class Actor:
    def hold(self, name, child_mode):
        self.device = hold(name, child_mode)

    def start_driver(self):
        subprocess.Popen([sys.executable, SCRIPT, f"{STEM}-inner", STUBBORN, INNER_MODE])


def save(*_):
    time.sleep({"slow-inner": 12, "quick": 0}.get(MODE, 1.5))
    with open(f"{STEM}-driver.checkpoint", "a") as file:
        print(1, file=file)
    sys.exit()


ray.init()
actor = Actor.remote()
child_mode = {"": "daemon", "quick": "daemon", "detached": "deaf"}.get(MODE, MODE)
child_mode = "deaf" if MODE.endswith("inner") else child_mode
ray.get(actor.hold.remote("actor", child_mode))
if MODE.endswith("inner"):
    ray.get(actor.start_driver.remote())
if MODE == "detached":
    detached = Actor.options(lifetime="detached").remote()
    ray.get(detached.hold.remote("detached", "deaf"))
device = hold("driver", None)
signal.signal(signal.SIGTERM, save)
subprocess.Popen([STUBBORN, "daemon", device.name])
time.sleep(600)
