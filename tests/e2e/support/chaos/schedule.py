"""What happens in one round. It depends on the seed alone.

A round draws a policy, four stubborn jobs with their cancels, and a burst of faults: daemons are
killed, paused, cut off one way or both, or find their disk full. Every third round also takes a
node, all heads or etcd's quorum away for about two leases. A fifth job runs throughout, and a sixth
is cancelled in the burst and only run after it.
"""

import random
from dataclasses import dataclass, field

from support.harness import MODES

LEASE = 8
LEADER_LEASE = 2
GRACE = 0.2
POLICY = {"lease": LEASE, "ack_timeout": 4, "fence_delay": 3}
# Short faults all fall within this many seconds.
BURST = 3
# The nodes of the set that has jobs, and the one node of the set that never has any.
WORKERS = ["node1", "node2", "node3", "node4"]
IDLE = "node5"
# Sizes that leave a small machine time for the daemons.
ARGUMENTS = {"wide": 50, "heavy": 64, "checkpoint": 1}


@dataclass
class Fault:
    kind: str  # kill, pause, cut or fill
    host: str
    start: float
    end: float
    cut: dict = field(default_factory=dict)  # For Network.cut.


@dataclass
class Job:
    id: str
    mode: str
    nodes: list
    start: float
    cancel: float


class Schedule:
    """Every round has a burst of short faults. Every third also has an outage beyond the lease."""

    def __init__(self, seed, number, heads, members):
        """The lists of heads and of etcd's members each start with their leader."""
        self._random = pick = random.Random(f"{seed}/{number}")
        self.fallback = pick.choice(["kill-jobs", "stop", "stop"])
        self.scope = pick.choice(["node-set", "failed-nodes"])
        self.steady_mode = pick.choice(["plain", "daemon", "respawn", "zombie-leader"])
        self.outage = self._draw_outage(heads, members) if number % 3 == 2 else []
        self.burst_start = pick.uniform(0, self.outage[0].end) if self.outage else 0
        hosts = [*heads, *members, *WORKERS, IDLE]
        self.faults = [*self.outage, *self._draw_burst(hosts, leaders=heads[:1] + members[:1])]
        self.jobs = [self._draw_job(f"round{number}-{i}") for i in range(4)]
        # It is run only once the faults are over, long after its cancel.
        self.late_job = self._draw_job(f"round{number}-late")

    def _draw_outage(self, heads, members):
        pick = self._random
        groups = [[pick.choice(WORKERS)], heads, *([pick.sample(members, 2)] if members else [])]
        kind, end = pick.choice(["kill", "pause", "cut"]), pick.uniform(1.7, 2.1) * LEASE
        return [Fault(kind, host, 0, end) for host in pick.choice(groups)]

    def _draw_burst(self, hosts, leaders):
        pick = self._random
        faults = []
        for _ in range(24):
            host = pick.choice(hosts + leaders)
            kind = pick.choice(["kill", "pause", "cut", "fill"])
            start = self.burst_start + pick.uniform(0, BURST - 0.1)
            end = min(start + pick.uniform(0.05, BURST), self.burst_start + BURST)
            others = [other for other in hosts if other != host]
            ways = [{}, {"inbound": False}, {"outbound": False}, {"only": pick.sample(others, 2)}]
            fault = Fault(kind, host, start, end, pick.choice(ways) if kind == "cut" else {})
            # A host has one fault at a time.
            taken = [other for other in self.outage + faults if other.host == host]
            if all(other.end < start or end < other.start for other in taken):
                faults.append(fault)
        return faults

    def _draw_job(self, id):
        pick = self._random
        nodes = sorted(pick.sample(WORKERS, pick.randint(1, len(WORKERS))))
        start = pick.choice([0, self.burst_start]) + pick.uniform(-0.5, BURST - 1)
        # Some cancels race their job's start.
        delay = pick.choice([pick.uniform(0, 0.03), pick.uniform(0, 1), pick.uniform(0, BURST)])
        return Job(id, pick.choice(MODES), nodes, start, start + delay)

    def cut_off(self):
        """The workers that the outage parts from the head."""
        return [fault.host for fault in self.outage if fault.host in WORKERS] or (
            WORKERS if self.outage else []
        )
