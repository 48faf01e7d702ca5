"""Runs and cancels jobs on real clusters under seeded faults, and checks the five promises."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from support.harness import is_confined

from .oracle import VIOLATIONS
from .run import run_chaos

parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
parser.add_argument("--store", choices=["sqlite", "etcd"], help="default: one after the other")
parser.add_argument("--faults", type=int, default=500, help="for each store (default: 500)")
parser.add_argument("--seed", type=int, default=1, help="default: 1")
parser.add_argument("--first-round", type=int, default=1, help="to repeat a round that failed")
options = parser.parse_args()
if not is_confined():
    sys.exit("this kills things: run it as root with ./dev chaos")

results = {}
for store in [options.store] if options.store else ["sqlite", "etcd"]:
    directory = Path(tempfile.mkdtemp(prefix=f"allstop-chaos-{store}-"))
    results[store], violations = run_chaos(
        directory, store, options.seed, lambda n: n["faults"] >= options.faults, options.first_round
    )
    if violations:
        print(*violations, f"the logs are in {directory}", sep="\n")
        break
    shutil.rmtree(directory)

print(f"\n{f'seed {options.seed}':28}" + "".join(f"{store:>8}" for store in results))
for name in sorted(set().union(*results.values()) - set(VIOLATIONS)) + VIOLATIONS:
    print(f"{name:28}" + "".join(f"{counts[name]:8}" for counts in results.values()))
sys.exit(1 if violations else 0)
