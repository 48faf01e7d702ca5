"""Holds what Allstop says in one round against the kernel's locks and the machines' switches.

Honest: no answer calls a part gone while its lock is held, or FENCED while its node is on.

Sticky: an accepted cancel ends its job, with the cause that the head gave, without being repeated.
No part starts twice, after it was called gone, or later than the start window after the cancel.

Bounded: in a long outage the locks are free by lease + slack + grace, plus the leader's lease if
etcd is away.

Contained: a process of no job survives on each node. No node is powered off that policy and outage
do not explain, and never that of the idle set. A burst after which a head answers within 90% of the
lease harms nothing.

Answered: every wait and cancel ends by its deadline, with a result for each node. After the faults
all jobs end and all nodes take jobs, and no daemon has crashed.
"""

import threading
import time
from pathlib import Path

from support.harness import Device, Devices, outcomes

from .schedule import GRACE, LEADER_LEASE, LEASE, WORKERS

GONE = ("VERIFIED", "FENCED", "ATTESTED")
FINAL = ("CANCELLED", "FAILED", "SUCCEEDED")
# For a busy machine to run a process that is due.
LATENESS = 1.5
# A start may cross a cancel that is on its way for this long.
START_WINDOW = 1
# While servers hang, the CLI may overrun its --timeout by this much.
OVERRUN = 3
VIOLATIONS = [
    *("false gone", "lost cancel", "start after a cancel", "second start", "late kill"),
    *("wrong fence", "wrong kill", "late answer", "incomplete answer", "unfinished", "crash"),
]


class Oracle:
    """Its methods suit any thread."""

    def __init__(self, world, schedule, counts):
        self._world = world
        self._schedule = schedule
        self._counts = counts
        self._lock = threading.RLock()  # A look at a device takes its lock for a moment.
        self._devices = {}
        self._called_gone = {}
        self._cancelled = {}
        self._causes = {}
        self.violations = []

    def count(self, what):
        with self._lock:
            self._counts[what] += 1

    def expect(self, condition, violation, detail):
        assert violation in VIOLATIONS
        if not condition:
            self.count(violation)
            self.violations.append(f"{time.strftime('%T')} {violation}: {detail}")

    def add_job(self, id, nodes):
        """Returns the stem of its devices' paths."""
        stem = f"{self._world.cluster.work}/devices/{id}-"
        Path(stem).parent.mkdir(exist_ok=True)
        self._devices[id] = Devices({node: Device(Path(stem + node)) for node in nodes})
        return stem

    def held(self, id):
        with self._lock:
            return self._devices[id].held()

    def is_ready(self, id):
        return all(self._devices[id].lines("ready"))

    def on_answer(self, id, job, took, timeout):
        """`job` is None if nobody who answered knew it."""
        self.expect(took < timeout + OVERRUN + LATENESS, "late answer", f"{id} after {took:.1f} s")
        if job is None:
            return
        self.count("answers checked")
        held, said = self.held(id), outcomes(job)
        self.expect(list(said) == list(self._devices[id]), "incomplete answer", job)
        for node in self._devices[id]:
            if job["state"] in FINAL or said.get(node) in GONE:
                self.expect(node not in held, "false gone", f"{node} in {job}")
                self._called_gone.setdefault((id, node), time.time())
            if said.get(node) == "FENCED":
                self.expect(not self._world.is_on(node), "false gone", f"{node} is on in {job}")

    def on_cancel_accepted(self, id, cause):
        """`cause` is the job's, if a head has answered with it."""
        self.count("cancels accepted")
        self._cancelled[id] = time.time()
        self._causes[id] = cause

    def on_late_run(self, id):
        if id in self._cancelled:
            self.count("runs of a cancelled id")
            self._called_gone |= {(id, node): time.time() for node in self._devices[id]}

    def check_cancel(self, id, ended, job):
        self.expect(ended and not self.held(id), "lost cancel", id)
        # Otherwise the fallback has only hidden its loss.
        if self._causes[id]:
            self.expect(job and job["cause"] == self._causes[id], "lost cancel", job)

    def cancelled(self):
        return list(self._cancelled)

    def bound(self):
        """How long after the start of the outage its nodes have to be free."""
        without_etcd = self._schedule.outage[0].host.startswith("etcd")
        return LEADER_LEASE * without_etcd + 1.15 * LEASE + GRACE + LATENESS

    def check_bound(self):
        self.count("bounds checked")
        for id in list(self._devices):
            late = set(self.held(id)) & set(self._schedule.cut_off())
            self.expect(not late, "late kill", f"{id} on {late}")

    def check_starts(self):
        for id, devices in self._devices.items():
            self.expect(not self.held(id), "false gone", f"{id} is held after its end")
            for node, device in devices.items():
                starts = [float(line) for line in device.lines("started")]
                self.expect(len(starts) < 2, "second start", f"{id} on {node}")
                last_chance = min(
                    self._called_gone.get((id, node), float("inf")),
                    self._cancelled.get(id, float("inf")) + START_WINDOW + LATENESS,
                )
                for start in starts:
                    self.count("parts started")
                    self.expect(start < last_chance, "start after a cancel", f"{id} on {node}")

    def check_power(self, burst_was_short):
        schedule, world = self._schedule, self._world
        failed = set(schedule.cut_off())
        # A head that is away, unlike one that runs and hears nothing, finds no fault with nodes.
        if (
            len(failed) > 1
            and schedule.scope == "failed-nodes"
            and schedule.outage[0].kind != "cut"
        ):
            failed = set()
        if not burst_was_short or (failed and schedule.scope == "node-set"):
            failed = set(WORKERS)
        for node, bystander in world.bystanders.items():
            if bystander.held() and world.is_on(node):
                continue
            self.expect(not world.is_on(node), "wrong kill", f"the bystander on {node}")
            self.count("nodes powered off")
            self.expect(node in failed and schedule.fallback == "stop", "wrong fence", node)
