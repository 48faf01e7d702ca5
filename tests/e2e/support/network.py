"""Hosts in network namespaces, and partitions between them."""

import re

from support.faults import run
from support.harness import BIN, Cluster, until


class Network:
    """A bridge, on which the test's own namespace is never cut off."""

    def __init__(self):
        self.ip = {}
        run("ip", "link", "add", "allstop0", "up", "type", "bridge")
        run("ip", "address", "add", "10.77.0.254/24", "dev", "allstop0")

    def add(self, host):
        self.ip[host] = f"10.77.0.{len(self.ip) + 1}"
        run("ip", "netns", "add", host)
        run("ip", "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", host)
        run("ip", "link", "set", host, "master", "allstop0", "up")
        run("ip", "-n", host, "address", "add", f"{self.ip[host]}/24", "dev", "eth0")
        for link in ("eth0", "lo"):
            run("ip", "-n", host, "link", "set", link, "up")
        return self.ip[host]

    def enter(self, host):
        """What goes before a command. Not `ip netns exec`, which hides /sys/fs/cgroup."""
        return ["nsenter", f"--net=/run/netns/{host}"]

    def cut(self, host, inbound=True, outbound=True, only=None):
        """Drops a host's packets silently: to and from all other hosts, or `only` some."""
        peers = ", ".join(self.ip[other] for other in only or self.ip if other != host)
        rules = "table ip cut {\n"
        for hook, side, wanted in (("input", "saddr", inbound), ("output", "daddr", outbound)):
            if wanted:
                rules += f"chain {hook} {{ type filter hook {hook} priority 0; "
                rules += f"ip {side} {{ {peers} }} drop; }}\n"
        run(*self.enter(host), "nft", "-f", "-", input=rules + "}\n", text=True)

    def heal(self, host):
        run(*self.enter(host), "nft", "delete", "table", "ip", "cut")

    def close(self):
        for host in self.ip:
            run("ip", "link", "delete", host)
            run("ip", "netns", "delete", host)
        run("ip", "link", "delete", "allstop0")


class NetworkCluster(Cluster):
    """A cluster whose daemons are each a host of a network, which it closes."""

    def __init__(self, directory, nodes, network=None, prepare=None, **options):
        """prepare(cluster) runs while the daemons are down."""
        super().__init__(directory, nodes, **options)
        self.daemons = [*self.heads, *self.nodes]
        self.stop(*self.daemons)
        self.network = network or Network()
        self.cut, self.heal = self.network.cut, self.network.heal
        self._readdress()
        if prepare:
            prepare(self)
        for daemon in self.daemons:
            self.launch(daemon)
        until(lambda: self("nodes", code=None).returncode == 0)
        until(lambda: all(node["connected"] for node in self.json("nodes")["nodes"]))

    def _readdress(self):
        moves = {}
        for daemon in self.daemons:
            ip = self.network.add(daemon)
            for old in re.findall(r'listen = "(.*)"', self.config(daemon).read_text()):
                moves[old] = f"{ip}:{old.split(':')[1]}"
        files = [self.dir / "client.toml", self.dir / "local.toml", *map(self.config, self.daemons)]
        for path in files:
            text = re.sub(r"127\.0\.0\.\d:\d+", lambda old: moves[old[0]], path.read_text())
            # As on real machines, daemons listen everywhere and the head sees where they call from.
            path.write_text(re.sub(r'listen = "[\d.]+', 'listen = "0.0.0.0', text))

    def daemon_cgroup(self, daemon):
        head = daemon in self.heads
        return self.cgroup("node1").parent / daemon if head else self.cgroup(daemon) / "agent"

    def launch(self, daemon, **options):
        """Starts a daemon that is down, without waiting for it."""
        group = self.daemon_cgroup(daemon)
        program = BIN / ("allstop-head" if daemon in self.heads else "allstop-agent")
        enter = " ".join(self.network.enter(daemon))
        script = (
            f"echo 0 >{group}/cgroup.procs && exec setsid -f {enter} "
            f"{program} --config {self.config(daemon)} >>{self.log(daemon)} 2>&1"
        )
        run("sh", "-c", script, **options)

    def restart(self, *nodes):
        for node in nodes:
            run(
                *self.network.enter(node),
                BIN / "allstop",
                "local",
                "restart",
                "--dir",
                self.dir,
                node,
            )

    def close(self):
        super().close()
        self.network.close()
