"""Measures Allstop beside Slurm, the kernel and bare gRPC. Run it on a quiet machine."""

import argparse
import sys
from collections import defaultdict

from support.harness import is_confined

from . import fleet, footprint, gpus, latency, long_history, report, throttled_cloud

PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(latency.slurm, latency.one_node, latency.real_agents, latency.kills, gpus.slow_driver),
        *(fleet.floor, fleet.fleet, fleet.restart, fleet.failover, fleet.relay),
        throttled_cloud.fence,
        *(footprint.idle, footprint.neighbours, footprint.history, footprint.cycles),
        *(long_history.history_sqlite, long_history.history_etcd),
    )
}

parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
parser.add_argument("--plot", metavar="FILE", help="draw latency against nodes, as SVG")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
if not is_confined():
    sys.exit("this kills things: run it as root with ./dev bench")

print("times are in ms, and sizes in MiB: the median, with the least and the most")
everything = {}
for name in options.parts or PARTS:
    figures = defaultdict(list)
    PARTS[name](figures)
    report.print_figures(figures)
    everything |= figures
report.print_targets(everything)
if options.plot:
    report.plot(everything, options.plot)
