"""The cluster, with each daemon on a host and a disk of its own, and how to hurt and heal it."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from support.etcd import Etcd, set_leader_lease
from support.faults import fill, move_to_tmpfs, run
from support.harness import STUBBORN, Device, kill, until
from support.network import Network, NetworkCluster

from .schedule import IDLE, LEADER_LEASE, POLICY, WORKERS


class World:
    def __init__(self, directory, store, stack):
        """`stack` is the ExitStack that takes it all down."""
        self._stack = stack
        self._disks = {}
        self._paused = {}
        self._network = Network()
        self.etcd = None
        options = dict(POLICY)
        if store == "etcd":
            self.etcd = Etcd(directory / "etcd", 3, self._network)
            for member in self.etcd.members:
                self._give_disk(member, self.etcd.data(member), "200m")
            stack.callback(self.etcd.close)
            options |= self.etcd.start().options | {"heads": 3}
        self.cluster = cluster = NetworkCluster(
            directory, len(WORKERS) + 1, self._network, self._prepare, **options
        )
        stack.callback(cluster.close)
        cluster("set", "update", "local", "--remove-nodes", IDLE)
        policy = ["--provider", "local", "--fallback", "stop", "--lease", POLICY["lease"]]
        cluster("set", "create", "idle", "--nodes", IDLE, *policy)
        # Processes of no job, which only a power-off may end.
        self.bystanders = {node: Device(directory / f"bystander-{node}") for node in cluster.nodes}
        for node in cluster.nodes:
            self._start_bystander(node)

    def _prepare(self, cluster):
        set_leader_lease(cluster, f"{LEADER_LEASE}s")
        for daemon in cluster.daemons:
            self._give_disk(daemon, cluster.home(daemon) / "state", "32m")

    def _give_disk(self, host, directory, size):
        move_to_tmpfs(directory, size)
        self._disks[host] = directory
        self._stack.callback(run, "umount", "--lazy", directory)

    def _start_bystander(self, node):
        group = self.cluster.cgroup(node) / "bystander"
        group.mkdir()
        # A workload ends by itself after ten minutes. Its shell holds the lock throughout.
        device = self.bystanders[node]
        loop = f"while {STUBBORN} plain {device.path}; do :; done"
        script = f"echo 0 >{group}/cgroup.procs && exec 9>>{device.path} && flock -s 9"
        run("sh", "-c", f"{script} && setsid -f sh -c '{loop}' >/dev/null 2>&1")

    def leaders_first(self):
        """The heads, and the members of etcd."""
        if not self.etcd:
            return self.cluster.heads, []
        head, member = self.cluster.leader(), self.etcd.leader()
        return sorted(self.cluster.heads, key=head.__ne__), sorted(
            self.etcd.members, key=member.__ne__
        )

    def is_on(self, host):
        switch = self.cluster.home(host) / "power"
        return host not in self.cluster.nodes or switch.read_text().strip() == "on"

    def _pid(self, host):
        if host not in self.cluster.daemons:
            process = self.etcd.processes[host]
            return process.pid if process.poll() is None else None
        for pid in (self.cluster.daemon_cgroup(host) / "cgroup.procs").read_text().split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().strip() in (
                    "allstop-head",
                    "allstop-agent",
                ):
                    return int(pid)
        return None

    def inflict(self, fault):
        """Returns false if the host's daemon is down anyway."""
        pid = self._pid(fault.host)
        if pid is None:
            return False
        try:
            match fault.kind:
                case "kill":
                    kill(pid)
                case "pause":
                    self._paused[fault.host] = pidfd = os.pidfd_open(pid)
                    signal.pidfd_send_signal(pidfd, signal.SIGSTOP)
                case "cut":
                    self._network.cut(fault.host, **fault.cut)
                case "fill":
                    fill(self._disks[fault.host])
        except ProcessLookupError:
            return False
        return True

    def heal(self, fault):
        host = fault.host
        match fault.kind:
            case "pause":
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(self._paused[host], signal.SIGCONT)
                os.close(self._paused.pop(host))
            case "cut":
                self._network.heal(host)
            case "fill":
                (self._disks[host] / "filler").unlink()
        if host not in self.cluster.daemons:
            self.etcd.start(host)  # etcd also exits when its disk is full.
        elif fault.kind == "kill" and self.is_on(host):
            try:
                self.cluster.launch(host, timeout=5)
            except subprocess.SubprocessError:
                assert not self.is_on(host)  # It was powered off meanwhile.

    def crashed(self):
        """Allstop's daemons that are down although their host is on."""
        return [d for d in self.cluster.daemons if self._pid(d) is None and self.is_on(d)]

    def restore(self):
        """Boots the nodes that are off, and waits until all take jobs."""
        if self.etcd:
            self.etcd.start()
        for node in self.cluster.nodes:
            if not self.is_on(node):
                self.cluster.restart(node)
                self._start_bystander(node)
        until(lambda: all(node["reusable"] for node in self.cluster.json("nodes")["nodes"]))
