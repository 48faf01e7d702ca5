"""Uses the GPUs of NVIDIA's stand-in, as the JSON in its argument says."""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path


def note(path):
    with open(path, "a") as file:
        file.write("TERM\n")


def use_gpus(
    dir,
    name,
    uses,
    fork=False,
    thread=False,
    listed_as=None,
    title=None,
    stay=600,
    account=None,
    on_request=False,
    note_term=None,
):
    library = ctypes.CDLL(f"{dir}/libnvidia-ml.so.1")
    if note_term:
        signal.signal(signal.SIGTERM, lambda *_: note(note_term))
    if on_request:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        Path(f"{dir}/{name}.pid").write_text(str(os.getpid()))
        signal.sigwait([signal.SIGUSR1])
    if account:
        os.setresuid(account, 0, 0)  # It still has root's rights to the stand-in's files.
    parent = os.getpid()
    pid = listed_as or parent
    if title:
        Path("/proc/self/comm").write_text(title)
    if thread:
        (worker := threading.Thread(target=time.sleep, args=[600], daemon=True)).start()
        pid = worker.native_id
    for device, kind, size, *offset in uses:
        size = ctypes.c_ulonglong(size)
        assert library.StandInUse(device, kind.encode(), pid + sum(offset), size) == 0
    if fork:
        if os.fork():
            os._exit(0)
        while os.getppid() == parent:
            time.sleep(0.02)
    Path(f"{dir}/{name}.pid").write_text(str(os.getpid()))
    time.sleep(stay)


if __name__ == "__main__":
    use_gpus(**json.loads(sys.argv[1]))
