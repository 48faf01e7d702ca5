"""A trainer that saves when it gets SIGTERM, and gives up if it gets another, as many do.

    saver.py DEVICE [OPTION...]

It shares an flock on DEVICE, and appends a line to DEVICE.ready once it trains. A save appends
"saved" to DEVICE.checkpoint, and SIGUSR1 appends "notice".
"""

import argparse
import fcntl
import itertools
import os
import signal
import sys
import time


def append(path, line):
    with open(path, "a") as file:
        file.write(line + "\n")


def main(options):
    rank = int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
    checkpoint = f"{options.device}.checkpoint"
    signals = []

    def on_term(number, _):
        if signals:
            append(checkpoint, "second signal")
            os._exit(70)
        signals.append(number)

    signal.signal(signal.SIGTERM, on_term)
    signal.signal(signal.SIGUSR1, lambda *_: append(checkpoint, "notice"))
    batches = itertools.count()
    if options.loaders:
        import torch

        batches = iter(torch.utils.data.DataLoader(range(10**9), num_workers=2))
        for _ in range(4):
            next(batches)
    append(f"{options.device}.ready", "ready")
    while not signals:
        next(batches)
        time.sleep(0.02)

    for _ in range(10):
        print("saving", "." * options.noise, flush=True)
        last = next(batches)
        time.sleep((options.seconds if rank == options.slowest else 0.1) / 10)
    if options.loaders:
        torch.save({"batch": last}, f"{options.device}.{rank}.pt")
    append(options.to or checkpoint, "saved")
    print("saved", flush=True)
    sys.exit(options.exit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("device")
    parser.add_argument("--seconds", type=float, default=0.3, help="for the slowest save")
    parser.add_argument("--slowest", type=int, default=0, help="the rank that saves last")
    parser.add_argument("--loaders", action="store_true", help="use PyTorch's DataLoader")
    parser.add_argument("--noise", type=int, default=0, help="bytes in each line of output")
    parser.add_argument("--to", help="another file for the checkpoint")
    parser.add_argument("--exit", type=int, default=0, help="the status after a save")
    given = parser.parse_args()
    with open(given.device, "a") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        main(given)
