"""Plays rounds on one store."""

import contextlib
import itertools
import time
from collections import Counter

from .oracle import VIOLATIONS
from .round import Round
from .world import World


def run_chaos(directory, store, seed, enough, first_round=1):
    """Plays until enough(counts), or a violation. Returns the counts and the violations."""
    counts = Counter(dict.fromkeys(VIOLATIONS, 0))
    with contextlib.ExitStack() as stack:
        world = World(directory, store, stack)
        for number in itertools.count(first_round):
            world.restore()
            began = time.strftime("%T")
            round = Round(world, seed, number, counts)
            violations = round.play()
            counts["rounds"] += 1
            print(f"{began} {store}, round {number}: {counts['faults']} faults so far", flush=True)
            if violations:
                schedule = round.schedule
                print(schedule.fallback, schedule.scope, *schedule.faults, *schedule.jobs, sep="\n")
            if violations or enough(counts):
                return counts, violations
