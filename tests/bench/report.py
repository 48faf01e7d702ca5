"""The tables and the plot of docs/reference/performance.md."""

from statistics import median

from .fleet import SIZES
from .long_history import ETCD_JOBS, SQLITE_JOBS

# What is measured, against which figure or number, and by how much it should be "faster", or
# "within" how many times that it should stay.
TARGETS = [
    ("restart under 10000: head's CPU for each agent", 1.5, "within", 1),
    ("failover: head's CPU for each agent", 1.5, "within", 1),
    ("relay to 10000: until every live node has ended it", "bound: relay", "within", 1),
    ("fence: until all are confirmed", "floor: fence", "within", 1.2),
    ("1000 agents", "floor: 1000 streams", "within", 1.25),
    ("10000 agents", "floor: 10000 streams", "within", 1.25),
    ("RSS at 10000", "floor: RSS at 10000", "within", 1.25),
    ("API to answer", "slurm: API to final", "faster", 15),
    ("CLI", "slurm: CLI to final", "faster", 3),
    ("node with a slow driver", "node without GPUs", "within", 2),
    ("wide to free", "floor: wide", "within", 1.2),
    ("heavy to free", "floor: heavy", "within", 1.2),
    ("exec", "floor: move to a cgroup", "within", 1.5),
    ("standalone exec", "exec", "within", 1),
    ("idle agent: PSS", 12, "within", 1),
    ("idle agent: % of a core", 0.1, "within", 1),
    ("further part: PSS", 1, "within", 1),
    (f"SQLite, {SQLITE_JOBS} jobs: head's RSS", "SQLite, new: head's RSS", "within", 1.2),
    (f"etcd, {ETCD_JOBS} jobs: head's RSS", "etcd, new: head's RSS", "within", 1.2),
]
ACK_TIMEOUT = 30_000


def show(samples):
    def number(value):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    spread = f" ({number(min(samples))} to {number(max(samples))})" if len(samples) > 1 else ""
    return number(median(samples)) + spread


def print_figures(figures):
    for name, samples in figures.items():
        print(f"{name:48}{show(samples)}", flush=True)


def print_targets(figures):
    by_the_head = figures.get("10000 agents", [])
    figures = figures | {"bound: relay": [3 * took + ACK_TIMEOUT for took in by_the_head]}
    for name, other, kind, target in TARGETS:
        reference = figures.get(other) if isinstance(other, str) else [other]
        if name not in figures or not reference:
            continue
        ratio = median(figures[name]) / median(reference)
        met = 1 / ratio >= target if kind == "faster" else ratio <= target
        shown = f"{1 / ratio:.1f}x faster" if kind == "faster" else f"{ratio:.2f}x"
        cells = [name, show(figures[name]), show(reference), shown, "met" if met else "missed"]
        print("|", " | ".join(cells), "|")


def plot(figures, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    _, axes = plt.subplots(figsize=(7, 4))
    lines = {
        "Allstop, simulated processes": {size: f"{size} agents" for size in SIZES},
        "bare gRPC echo": {size: f"floor: {size} streams" for size in SIZES},
        "Allstop, real agents and processes": {1: "API to answer"}
        | {size: f"{size} real agents" for size in (16, 200)},
    }
    for label, names in lines.items():
        points = {size: median(figures[name]) for size, name in names.items() if name in figures}
        axes.loglog(points.keys(), points.values(), "o-", label=label)
    axes.set(xlabel="nodes", ylabel="milliseconds from the call to the answer")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    plt.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})
