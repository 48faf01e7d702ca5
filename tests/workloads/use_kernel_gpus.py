"""Opens the stand-in devices of support/kernel_gpus.py, and fills in their accounts."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FIRST_DESCRIPTOR = 100


def open_as(number, path):
    descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    os.dup2(descriptor, number)
    os.close(descriptor)


def show_fdinfo(directory):
    subprocess.run(["mount", "--bind", directory, f"/proc/{os.getpid()}/fdinfo"], check=True)


def enter_into_kfd(top, pid, vram, queues):
    """The account lasts for as long as its lock is held, so a forked child keeps it."""
    (account := top / f"account-{pid}").mkdir()
    fcntl.flock(os.open(account, os.O_RDONLY), fcntl.LOCK_EX)
    for gpu_id, size in vram.items():
        (account / f"vram_{gpu_id}").write_text(f"{size}\n")
    for number, gpu_id in enumerate(queues):
        (account / f"queues/{number}").mkdir(parents=True)
        (account / f"queues/{number}/gpuid").write_text(gpu_id)
    account.rename(top / f"class/kfd/kfd/proc/{pid}")


def use(dir, name, files, vram=None, queues=(), listed_as=None, fork=None):
    top = Path(dir)
    (fdinfo := top / f"fdinfo-{os.getpid()}").mkdir()
    for number, (_, text) in enumerate(files, FIRST_DESCRIPTOR):
        text = text.replace("CLIENT", f"{os.getpid()}")
        (fdinfo / str(number)).write_text(f"pos:\t0\nflags:\t02100002\nmnt_id:\t24\n{text}")
    show_fdinfo(fdinfo)
    if vram is not None:
        open_as(FIRST_DESCRIPTOR - 1, "/dev/kfd")
        enter_into_kfd(top, listed_as or os.getpid(), vram, queues)
    for number, (path, _) in enumerate(files, FIRST_DESCRIPTOR):
        open_as(number, path)
    parent = os.getpid()
    if fork:
        ready, tell = os.pipe()
        if os.fork():
            os.read(ready, 1)
            time.sleep(0 if fork == "and exit" else 600)
            os._exit(0)
        if fork == "a deaf worker":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        show_fdinfo(fdinfo)
        os.write(tell, b"!")
        while fork == "and exit" and os.getppid() == parent:
            time.sleep(0.02)
    (top / f"{name}.pid").write_text(str(os.getpid() if fork == "and exit" else parent))
    time.sleep(600)


if __name__ == "__main__":
    use(**json.loads(sys.argv[1]))
