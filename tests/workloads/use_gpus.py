"""Uses the GPUs of NVIDIA's stand-in, as the JSON in its argument says."""

import ctypes
import json
import os
import sys
import threading
import time
from pathlib import Path


def use_gpus(dir, name, uses, fork=False, thread=False, listed_as=None, title=None, stay=True):
    library = ctypes.CDLL(f"{dir}/libnvidia-ml.so.1")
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
    time.sleep(600 if stay else 0)


if __name__ == "__main__":
    use_gpus(**json.loads(sys.argv[1]))
