#!/usr/bin/python3
"""Cancels a real CUDA process under Allstop, and sees its memory return. See docs/guides/gpus.md.

Needs NVIDIA's driver and an idle GPU, but neither root nor the CUDA toolkit. It signals only the
processes that it starts. Exits with 0 if the check passed, 1 if it failed, and 77 if it could not
be run.
"""

import argparse
import ctypes
import json
import os
import select
import signal
import statistics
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
ROUNDS = 11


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


def end(uuid, command, signum):
    """Signals a holder. Returns its stderr, the seconds to its exit, and the MiB in use."""
    before = used_mib(uuid)
    job = subprocess.Popen(
        command,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    exited = os.pidfd_open(job.pid)
    try:
        ready = select.select([job.stdout], [], [], PATIENCE)[0] and job.stdout.readline()
        during = used_mib(uuid)
    finally:
        started = time.monotonic()
        job.send_signal(signum)
    select.select([exited], [], [], PATIENCE)
    took = time.monotonic() - started
    # No waiting: by the time that Allstop says gone, the memory has to be back.
    after = used_mib(uuid)
    os.close(exited)
    errors = job.communicate(timeout=PATIENCE)[1]

    expect(ready, f"the CUDA process did not start:\n{errors}")
    expect(during >= before + TAKEN_MIB - NOISE_MIB, "nvidia-smi did not show the job's memory")
    expect(after <= before + NOISE_MIB, f"the memory was not back; is the GPU idle?\n{errors}")
    return errors, took, (before, during, after)


def cancel(uuid, flags, mode):
    # Under a shell that outlives it, as in a job script.
    script = ["sh", "-c", f'"$@" && exec sleep {5 * PATIENCE}', "sh"]
    command = [ALLSTOP, "-o", "json", "exec", "--standalone", *flags, "--", *script]
    errors, took, used = end(uuid, [*command, sys.executable, __file__, mode], signal.SIGTERM)
    progress = json.loads(errors.splitlines()[-1])
    expect(progress["outcome"] == "VERIFIED", f"the job was not verified gone:\n{errors}")
    return progress["receipt"], took, used


def show_cancel(uuid, title, flags, mode):
    receipt, took, (before, during, after) = cancel(uuid, ["--grace", "500ms", *flags], mode)
    print(f"{title}: {before}, {during}, then {after} MiB in use; the cancel took {took:.2f} s")
    return receipt


def compare_with_a_bare_kill(uuid):
    cancels, kills = [], []
    for _ in range(ROUNDS):
        cancels.append(cancel(uuid, ["--grace", "0"], "--hold")[1] * 1000)
        kills.append(end(uuid, [sys.executable, __file__, "--hold"], signal.SIGKILL)[1] * 1000)
    for title, ms in ("a cancel with no grace", cancels), ("a bare SIGKILL", kills):
        print(f"{title}: {statistics.median(ms):.0f} ms ({min(ms):.0f} to {max(ms):.0f})")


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
    expect_released(show_cancel(uuid, "claimed", ["--gpus", uuid], "--hold"), uuid)
    expect_released(show_cancel(uuid, "not claimed", [], "--hold"), uuid)
    # Drivers differ in whether they still list the dead parent, so only the memory is judged.
    show_cancel(uuid, "kept by a forked child", ["--gpus", uuid], "--fork")
    compare_with_a_bare_kill(uuid)
    print("gpu-check: PASSED")


if __name__ == "__main__":
    main()
