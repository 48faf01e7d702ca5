"""A distributed training loop that saves on SIGUSR1, and saves and exits on SIGTERM."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

CHECKPOINT = Path("checkpoint.pt")


def main() -> None:
    # A handler only takes a note, since the ranks have to save at the same step.
    asked = {signal.SIGUSR1: False, signal.SIGTERM: False}
    for number in asked:
        signal.signal(number, lambda got, _: asked.update({signal.Signals(got): True}))

    dist.init_process_group("gloo")
    first = dist.get_rank() == 0
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    step = 0
    if CHECKPOINT.exists():
        step, state = torch.load(CHECKPOINT)
        model.load_state_dict(state)
    if first:
        print("starting at step", step, flush=True)

    stop = False
    while not stop:
        optimizer.zero_grad()
        model(torch.rand(8, 4)).square().mean().backward()
        optimizer.step()
        step += 1
        time.sleep(0.05)

        votes = torch.tensor(list(asked.values()), dtype=torch.int32)
        dist.all_reduce(votes)
        save, stop = votes.tolist()
        if save:
            asked[signal.SIGUSR1] = False
        if (save or stop) and first:
            torch.save((step, model.state_dict()), "checkpoint.new")
            os.replace("checkpoint.new", CHECKPOINT)
            print("saved step", step, flush=True)


if __name__ == "__main__":
    main()
