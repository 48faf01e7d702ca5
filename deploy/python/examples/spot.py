"""A controller that sees a training job through on spot machines.

    python3 spot.py --node-set spot --name llama --nodes 4 -- python3 train.py --resume

The command has to save on SIGTERM, and to start from its latest checkpoint. When a worker or the
head is lost, the controller cancels what is left. It starts the next attempt only when the last one
is proven gone everywhere, since both write the same checkpoint, and only on nodes that are clean.
Replacing lost machines, the head's among them, is left to the cloud.
"""

import argparse
import itertools
import sys
import time
import uuid

import grpc

import allstop
from allstop import v1

RECOVERING = "the spot controller is recovering"
# How often to look at the job's health, and to say what is being waited for, in seconds.
INTERVAL = 5


def say(*words: object) -> None:
    print(*words, flush=True)


def clear(client: allstop.Client, name: str, node_set: str, count: int) -> list[str]:
    """Cancels every attempt, and waits for the proof and for `count` clean nodes."""
    while True:
        try:
            # Without a head, this still stops the survivors, so that they save and free their GPUs.
            client.cancel(labels={"spot": name}, reason=RECOVERING, timeout=INTERVAL)
            nodes = client.list_nodes(node_set=node_set)
            clean = [node.name for node in nodes if node.reusable and not node.job_ids]
            if len(clean) >= count:
                return clean[:count]
            say(f"waiting: {len(clean)} of {count} nodes are clean")
        except (allstop.NotGone, allstop.CallError) as error:
            excuse(error)
        time.sleep(1)


def watch(client: allstop.Client, job_id: str) -> v1.Job:
    """Returns the job once it has ended, or is no longer healthy."""
    while True:
        try:
            return client.wait(job_id, timeout=INTERVAL)
        except allstop.WaitTimeout:
            continue
        except allstop.NotGone as trouble:
            return trouble.jobs[0]
        except allstop.CallError as error:
            excuse(error)


def excuse(error: allstop.Error) -> None:
    """Reports what the loss of a machine explains, and raises anything else."""
    codes = grpc.StatusCode
    passing = (codes.UNAVAILABLE, codes.DEADLINE_EXCEEDED, codes.FAILED_PRECONDITION)
    if isinstance(error, allstop.CallError) and error.code not in passing:
        raise error
    say("waiting:", error)


def train(client: allstop.Client, options: argparse.Namespace) -> None:
    for number in itertools.count(1):
        # After the last attempt it needs no nodes, but must still leave nothing behind.
        spent = number > options.attempts
        nodes = clear(client, options.name, options.node_set, 0 if spent else options.nodes)
        if spent:
            sys.exit(f"giving up after {options.attempts} attempts")
        job_id = f"{options.name}-{uuid.uuid4().hex[:8]}"
        spec = v1.JobSpec(
            nodes=nodes,
            labels={"spot": options.name},
            stop_policy=v1.StopPolicy(grace=options.grace),
            # The head then keeps attempts apart too, even one whose start was never answered.
            attempt=v1.Attempt(name=options.name, number=number),
        )
        try:
            client.run(job_id, spec, v1.Command(argv=options.command))
        except allstop.CallError as error:
            excuse(error)
            continue
        say(f"attempt {number} is {job_id} on", *nodes)
        job = watch(client, job_id)
        say(f"attempt {number} is {job.state}")
        if job.state == v1.Job.SUCCEEDED:
            return
        if job.cause.kind == v1.Cause.REQUESTED:
            sys.exit(f"{job_id} was cancelled by {job.cause.actor}")


def main() -> None:
    parser = argparse.ArgumentParser(description="See a training job through on spot machines.")
    parser.add_argument("--node-set", required=True)
    parser.add_argument("--name", required=True, help="the value of the jobs' label `spot`")
    parser.add_argument("--nodes", type=int, required=True, help="how many the job needs")
    parser.add_argument("--grace", type=float, default=30, help="for a save, in seconds")
    parser.add_argument("--attempts", type=int, default=10)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    try:
        with allstop.Client(timeout=INTERVAL) as client:
            train(client, options)
    except allstop.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
