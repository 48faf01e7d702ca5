"""One rank of a trainer that resumes from a checkpoint, and saves only when it gets SIGTERM.

    resumer.py DIRECTORY STEPS

It trains as far as the number in DIRECTORY/data allows, and then hangs as in a collective. It and a
loader that ignores SIGTERM share an flock on DIRECTORY/JOB@NODE.gpu. Each line of DIRECTORY/log has
the job, the node, a word and a value.
"""

import fcntl
import os
import signal
import sys
import time
from pathlib import Path

JOB, NODE = os.environ["ALLSTOP_JOB_ID"], os.environ["ALLSTOP_NODE"]


def is_held(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def main(directory, steps):
    def log(word, value):
        with open(directory / "log", "a") as file:
            file.write(f"{JOB} {NODE} {word} {value}\n")

    # One at a time, or a rank could take another's look at a device for a holder.
    with open(directory / "turn", "a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for device in directory.glob("*.gpu"):
            if not device.name.startswith(f"{JOB}@") and is_held(device):
                log("overlaps", device.name)
    fcntl.flock(os.open(directory / f"{JOB}@{NODE}.gpu", os.O_CREAT), fcntl.LOCK_SH)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not (loader := os.fork()):
        while True:
            signal.pause()
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))

    checkpoint = directory / "checkpoint"
    step = int(checkpoint.read_text()) if checkpoint.exists() else 0
    log("starts", step)
    while step < steps and not stopping:
        if step < int((directory / "data").read_text() or 0):
            step += 1
            log("step", step)
        time.sleep(0.02)
    draft = directory / f"draft-{NODE}"
    draft.write_text(str(step))
    draft.rename(checkpoint)
    log("saved", step)
    if not stopping:
        os.kill(loader, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
