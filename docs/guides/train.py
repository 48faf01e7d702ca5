"""A distributed training loop that saves on SIGUSR1, and saves and exits on SIGTERM."""

import os
import signal
import time
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist

CHECKPOINT = Path("checkpoint.pt")


def main() -> None:
    # A handler only counts, since the ranks have to save at the same step. They may get a signal
    # at different steps, and the count tells a late one from a new request.
    asked = Counter({signal.SIGUSR1: 0, signal.SIGTERM: 0})
    for number in asked:
        signal.signal(number, lambda got, _: asked.update([signal.Signals(got)]))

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

    served = stop = 0
    while not stop:
        optimizer.zero_grad()
        model(torch.rand(8, 4)).square().mean().backward()
        optimizer.step()
        step += 1
        time.sleep(0.05)

        votes = torch.tensor(list(asked.values()), dtype=torch.int32)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        requests, stop = votes.tolist()
        save, served = requests > served, requests
        if (save or stop) and first:
            torch.save((step, model.state_dict()), "checkpoint.new")
            os.replace("checkpoint.new", CHECKPOINT)
            print("saved step", step, flush=True)


if __name__ == "__main__":
    main()
