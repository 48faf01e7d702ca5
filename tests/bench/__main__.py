"""Measures Allstop beside Slurm, the kernel and bare gRPC. Run it on a quiet machine."""

import argparse
import statistics
import sys
from collections import defaultdict

from harness import is_confined

from . import fleet, footprint, latency

PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(latency.slurm, latency.one_node, latency.real_agents, latency.kills),
        *(fleet.floor, fleet.fleet, fleet.restart),
        *(footprint.idle, footprint.neighbours, footprint.history, footprint.cycles),
    )
}

parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
if not is_confined():
    sys.exit("this kills things: run it as root with ./dev bench")

for name in options.parts or PARTS:
    figures = defaultdict(list)
    PARTS[name](figures)
    for key, samples in figures.items():
        print(
            f"{key:44}{statistics.median(samples):10.2f}  {min(samples):.2f} to {max(samples):.2f}",
            flush=True,
        )
