#!/usr/bin/python3
"""Cancels a real CUDA process under Allstop, and sees its memory return. See docs/guides/gpus.md.

Needs NVIDIA's driver and an idle GPU, but neither root nor the CUDA toolkit. It signals only the
`allstop exec` that it starts. Exits with 0 if the check passed, 1 if it failed, and 77 if it could
not be run.
"""

import argparse
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

ALLSTOP = (
    Path(__file__).resolve().parents[1] / os.environ.get("ALLSTOP_BUILD", "build") / "bin/allstop"
)
MIB = 1 << 20
TAKEN_MIB = 512
# What a display or the driver itself may take meanwhile.
NOISE_MIB = 64
PATIENCE = 120


def not_run(why):
    print(f"gpu-check: NOT RUN: {why}", file=sys.stderr)
    sys.exit(77)


def expect(condition, complaint):
    if not condition:
        sys.exit(f"gpu-check: FAILED: {complaint}")


def hold_memory(fork):
    """The job. It ignores SIGTERM, and with `fork` leaves its memory to a child."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        code = getattr(cuda, name)(*arguments)
        expect(code == 0, f"{name} gave the CUDA error {code}")

    device, context, pointer = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    size = ctypes.c_size_t(TAKEN_MIB * MIB)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(pointer), size)
    call("cuMemsetD8_v2", pointer, ctypes.c_ubyte(1), size)
    call("cuCtxSynchronize")
    parent = os.getpid()
    if fork and os.fork():
        os._exit(0)
    while fork and os.getppid() == parent:
        time.sleep(0.01)
    print("ready", flush=True)
    time.sleep(5 * PATIENCE)


def query(gpu, field):
    command = ["nvidia-smi", "-i", gpu, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    except FileNotFoundError:
        not_run("this machine has no NVIDIA GPU: there is no nvidia-smi")
    if done.returncode != 0:
        not_run(f"nvidia-smi finds no GPU {gpu}: {(done.stdout + done.stderr).strip()}")
    return done.stdout.strip()


def used_mib(gpu):
    used = query(gpu, "memory.used")
    if not used.isdigit():
        not_run(f"nvidia-smi gives the used memory of {gpu} as {used}")
    return int(used)


def cancel(uuid, title, flags, mode):
    before = used_mib(uuid)
    # Under a shell that outlives it, as in a job script.
    script = ["sh", "-c", f'"$@" && exec sleep {5 * PATIENCE}', "sh"]
    job = subprocess.Popen(
        [ALLSTOP, "-o", "json", "exec", "--standalone", "--grace", "500ms", *flags, "--"]
        + [*script, sys.executable, __file__, mode],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        ready = select.select([job.stdout], [], [], PATIENCE)[0] and job.stdout.readline()
        during = used_mib(uuid)
    finally:
        started = time.monotonic()
        job.terminate()
    errors = job.communicate(timeout=PATIENCE)[1]
    took = time.monotonic() - started
    # No waiting: by the time that Allstop says gone, the memory has to be back.
    after = used_mib(uuid)

    expect(ready, f"the CUDA process did not start:\n{errors}")
    print(f"{title}: {before}, {during}, then {after} MiB in use; the cancel took {took:.2f} s")
    expect(during >= before + TAKEN_MIB - NOISE_MIB, "nvidia-smi did not show the job's memory")
    progress = json.loads(errors.splitlines()[-1])
    expect(progress["outcome"] == "VERIFIED", f"the job was not verified gone:\n{errors}")
    expect(after <= before + NOISE_MIB, "the memory was not back; is the GPU otherwise idle?")
    return progress["receipt"]


def expect_released(receipt, uuid):
    released = {gpu["uuid"]: gpu.get("bytes") for gpu in receipt["gpuMemoryReleased"]}
    expect(uuid in released, f"the receipt does not name the GPU:\n{receipt}")
    if released[uuid] is None:
        print("  the driver does not say how much memory a process has")
        return
    mib = int(released[uuid]) // MIB
    print(f"  the receipt gives {mib} MiB as released")
    expect(mib >= TAKEN_MIB, f"the job had at least {TAKEN_MIB} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpu", nargs="?", default="0", help="an index or UUID [0]")
    parser.add_argument("--probe", action="store_true", help="only see whether it can be run")
    parser.add_argument("--hold", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--fork", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.hold or options.fork:
        return hold_memory(options.fork)

    uuid = query(options.gpu, "uuid")
    if query(uuid, "mig.mode.current") == "Enabled":
        not_run("the GPU is split by MIG; name another")
    used_mib(uuid)
    if options.probe:
        return
    print(f"{query(uuid, 'name')}, driver {query(uuid, 'driver_version')}")
    expect_released(cancel(uuid, "claimed", ["--gpus", uuid], "--hold"), uuid)
    expect_released(cancel(uuid, "not claimed", [], "--hold"), uuid)
    # Drivers differ in whether they still list the dead parent, so only the memory is judged.
    cancel(uuid, "kept by a forked child", ["--gpus", uuid], "--fork")
    print("gpu-check: PASSED")


if __name__ == "__main__":
    main()
