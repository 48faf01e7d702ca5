"""One round: jobs are run, watched and cancelled during the faults, and then all has to settle."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from support.harness import PATIENCE, STUBBORN, until

from .oracle import FINAL, Oracle
from .schedule import ARGUMENTS, BURST, GRACE, LEASE, WORKERS, Schedule


def comes_true(condition):
    try:
        return until(condition, PATIENCE, interval=0.1)
    except AssertionError:
        return False


class Round:
    def __init__(self, world, seed, number, counts):
        self._world = world
        self._cluster = world.cluster
        self.schedule = Schedule(seed, number, *world.leaders_first())
        self._oracle = Oracle(world, self.schedule, counts)
        # It is cancelled only once all faults are over.
        self._steady = f"round{number}-steady"
        self._over = threading.Event()
        self._burst_healed = threading.Semaphore(0)
        self._burst_was_short = False
        self._late_stem = self._zero = None

    def play(self):
        """Returns the violations."""
        schedule, oracle = self.schedule, self._oracle
        policy = ["--fallback", schedule.fallback, "--scope", schedule.scope]
        self._cluster("set", "update", "local", *policy)
        self._run(
            self._steady, schedule.steady_mode, WORKERS, oracle.add_job(self._steady, WORKERS), 0
        )
        until(lambda: oracle.is_ready(self._steady))
        self._late_stem = oracle.add_job(schedule.late_job.id, schedule.late_job.nodes)
        self._zero = time.monotonic() + 0.5
        with ThreadPoolExecutor(64) as pool:
            watchers, actors = [pool.submit(self._watch, self._steady)], []
            try:
                for job in schedule.jobs:
                    actors.append(pool.submit(self._start, job, oracle.add_job(job.id, job.nodes)))
                    actors.append(pool.submit(self._cancel, job))
                    watchers.append(pool.submit(self._watch, job.id, job.start))
                actors.append(pool.submit(self._cancel, schedule.late_job))
                for host in {fault.host for fault in schedule.faults}:
                    actors.append(pool.submit(self._hurt, host))
                actors.append(pool.submit(self._time_the_burst))
                if schedule.outage:
                    self._wait_until(oracle.bound())
                    oracle.check_bound()
                for actor in actors:
                    actor.result()
                self._settle()
            finally:
                self._over.set()
            for watcher in watchers:
                watcher.result()
        oracle.check_starts()
        oracle.check_power(self._burst_was_short)
        oracle.expect(not self._world.crashed(), "crash", self._world.crashed())
        return oracle.violations

    def _wait_until(self, moment):
        self._over.wait(self._zero + moment - time.monotonic())

    def _hurt(self, host):
        faults = [fault for fault in self.schedule.faults if fault.host == host]
        for fault in sorted(faults, key=lambda fault: fault.start):
            self._wait_until(fault.start)
            if self._world.inflict(fault):
                self._oracle.count("faults")
                self._oracle.count(f"faults: {fault.kind} {host.rstrip('12345')}")
                self._wait_until(fault.end)
                self._world.heal(fault)
            if fault not in self.schedule.outage:
                self._burst_healed.release()

    def _time_the_burst(self):
        """A burst lasts until a head answers again, which may take etcd some elections."""
        schedule = self.schedule
        for _ in range(len(schedule.faults) - len(schedule.outage)):
            assert self._burst_healed.acquire(timeout=PATIENCE)
        self._wait_until(schedule.burst_start + BURST)
        start = schedule.burst_start
        if schedule.cut_off() == WORKERS:
            start = max(start, schedule.outage[0].end)
        comes_true(self._nodes)
        self._burst_was_short = time.monotonic() - self._zero - start < 0.9 * LEASE

    def _run(self, id, mode, nodes, stem, code=None):
        device = f'"{stem}$ALLSTOP_NODE"'
        script = f"date +%s.%N >>{device}.started; exec {STUBBORN} {mode} {device} "
        run = ["run", "--job", id, "--nodes", ",".join(nodes), "--grace", GRACE, "--detach"]
        self._cluster(*run, "--", "sh", "-c", script + str(ARGUMENTS.get(mode, "")), code=code)

    def _start(self, job, stem):
        self._wait_until(job.start)
        self._run(job.id, job.mode, job.nodes, stem)

    def _ask(self, verb, id, timeout, *flags):
        """Returns the exit code, the response, and the job if it was found."""
        began = time.monotonic()
        done = self._cluster("-o", "json", verb, id, "--timeout", timeout, *flags, code=None)
        took = time.monotonic() - began
        response = json.loads(done.stdout or "{}")
        [job] = response.get("jobs") or [None]
        self._oracle.on_answer(id, job, took, timeout)
        return done.returncode, response, job

    def _cancel(self, job):
        self._wait_until(job.cancel)
        code, response, found = self._ask("cancel", job.id, 2)
        # "Not found" leaves a tombstone.
        if (found or code == 3) and not response.get("storeError"):
            from_head = found and not response["relayNode"]
            self._oracle.on_cancel_accepted(job.id, found["cause"] if from_head else None)

    def _watch(self, id, start=0):
        self._wait_until(start)
        while not self._over.is_set():
            _, _, job = self._ask("wait", id, 1)
            if job and job["state"] in FINAL:
                return
            self._over.wait(0 if job else 0.3)

    def _nodes(self):
        done = self._cluster("-o", "json", "nodes", code=None)
        return json.loads(done.stdout)["nodes"] if done.returncode == 0 else []

    def _is_calm(self):
        nodes = self._nodes()
        return nodes and all(
            not node["fencePending"] and (node["reusable"] or not self._world.is_on(node["name"]))
            for node in nodes
        )

    def _has_ended(self, id):
        code, _, job = self._ask("wait", id, 1)
        if job is None:
            return self._cluster("status", id, code=None).returncode == 3
        return job["state"] in FINAL

    def _settle(self):
        oracle = self._oracle
        oracle.expect(comes_true(self._is_calm), "unfinished", self._nodes())
        late = self.schedule.late_job
        oracle.on_late_run(late.id)
        self._run(late.id, late.mode, late.nodes, self._late_stem)
        for id in oracle.cancelled():
            ended = comes_true(partial(self._has_ended, id))
            oracle.check_cancel(id, ended, self._ask("wait", id, 1)[2])
        if not self._burst_was_short:
            oracle.count("bursts as long as a lease")
        if self._burst_was_short and not self.schedule.outage:
            oracle.count("short outages checked")
            job = self._ask("wait", self._steady, 0.1)[2]
            unharmed = oracle.held(self._steady) == WORKERS and job["state"] == "RUNNING"
            oracle.expect(unharmed, "wrong kill", job)
        for id in (self._steady, late.id, *(job.id for job in self.schedule.jobs)):
            self._ask("cancel", id, 10)
            oracle.expect(comes_true(partial(self._has_ended, id)), "unfinished", id)
        oracle.expect(comes_true(self._is_calm), "unfinished", self._nodes())
