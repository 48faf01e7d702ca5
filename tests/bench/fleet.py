"""A real head under thousands of simulated agents, beside bare gRPC."""

import contextlib
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from support.etcd import Etcd
from support.harness import free_ports, until

from .instruments import Program, Stopwatch, cpu_time, favour, local_cluster, memory, now, settle

SIZES = [100, 1000, 3000, 10000]
RUNS = 7
HUBS = 64


class Swarm(Program):
    def __init__(self, cluster, size, beside_real_agents=False):
        self.size, self.nodes = size, f"n[1-{size}]"
        status = cluster.status()
        heads = ",".join(head["address"] for head in status.get("heads", [status["head"]]))
        arguments = [heads, cluster.dir / "ca", size]
        if beside_real_agents:
            cluster("set", "update", "local", "--add-nodes", self.nodes)
            arguments += [f"127.0.0.1:{free_ports(1)[0]}", cluster.work]
        else:
            cluster("set", "create", "swarm", "--nodes", self.nodes)
        super().__init__("swarm", *arguments)

    def wait_for(self, connected, running):
        until(lambda: self.ask()[:2] == [connected, running], timeout=600, interval=0.1)

    def start_job(self, api):
        id = api.run(self.nodes, ["train"])
        self.wait_for(self.size, self.size)
        return id

    def lost_leases(self):
        return self.ask()[2]


@contextlib.contextmanager
def swarming(size, **options):
    with local_cluster(1, **options) as cluster, contextlib.ExitStack() as stack:
        swarm = stack.enter_context(Swarm(cluster, size))
        api = stack.enter_context(Stopwatch(cluster))
        standbys = [
            head for head in cluster.heads if "heads" in options and head != cluster.leader()
        ]
        for head in standbys:
            cluster.kill(head)
        swarm.wait_for(size, 0)
        for head in standbys:
            cluster.restart(head)
        time.sleep(4)  # For one heartbeat to bring each agent the last roster.
        yield cluster, swarm, api


def floor(figures):
    for size in [1, *SIZES]:
        with local_cluster(1) as cluster, contextlib.ExitStack() as stack:
            address = f"127.0.0.1:{free_ports(1)[0]}"
            server = stack.enter_context(
                Program("echo_floor", "serve", address, cluster.home("head"), size)
            )
            server.stdout.readline()
            stack.enter_context(Program("echo_floor", "dial", address, cluster.dir / "admin", size))
            server.ask()
            for _ in range(RUNS):
                settle()
                figures[f"floor: {size} streams"].append(server.ask()[0] / 1e6)
            figures[f"floor: RSS at {size}"].append(memory(server.pid, "Rss"))


def fleet(figures):
    """A cancel on all agents.

    With 1,000, both cores are busy: the head uses 156 ms of CPU time, 40% of it in the kernel, and
    the swarm 154 ms. The echo, by contrast, parses no reports and stores nothing.

    With 10,000, the head and the swarm each use a core throughout. Of the head's samples in `perf`,
    28% are in the kernel, 14% in libc and 9% in OpenSSL. The debugging checks of Debian's gRPC,
    cq_check_tag and remove_from_ht, take 12%, and no other function takes over 3.2%.
    """
    for size in SIZES:
        with swarming(size) as (cluster, swarm, api):
            head = cluster.pid("head")
            began, used = now(), cpu_time(head)
            time.sleep(6)
            figures[f"idle head at {size}: % of a core"].append(
                100 * (cpu_time(head) - used) / (now() - began)
            )
            for _ in range(RUNS):
                id = swarm.start_job(api)
                settle(0.3 + size / 5000)
                figures[f"{size} agents"].append(api.cancel(id, size).took)
                settle(0.3 + size / 5000)
            figures[f"RSS at {size}"].append(memory(head, "Rss"))
            assert swarm.lost_leases() == 0


def time_return(figures, name, cluster, swarm, lose_head):
    """Returns whether every lease has held.

    lose_head() ends the leader, and returns the head that will lead next.
    """
    before = {pid: cpu_time(pid) for pid in map(cluster.pid, cluster.heads)}
    began = now()
    head = cluster.pid(lose_head())
    until(lambda: swarm.ask()[0] < swarm.size)
    until(lambda: swarm.ask()[0] == swarm.size or swarm.lost_leases(), timeout=600, interval=0.1)
    figures[f"{name}: leases lost"].append(swarm.lost_leases())
    if swarm.lost_leases():
        return False
    figures[f"{name}: until all are back"].append(now() - began)
    spent = cpu_time(head) - before.get(head, 0)
    figures[f"{name}: head's CPU for each agent"].append(spent / swarm.size)
    settle(3)
    return True


def restart(figures):
    for size, runs in ((1000, 5), (10000, 3)):
        with swarming(size) as (cluster, swarm, api):
            id = swarm.start_job(api)

            def lose_head(cluster=cluster):
                cluster.kill("head")
                cluster.restart("head")
                return "head"

            for _ in range(runs):
                time_return(figures, f"restart under {size}", cluster, swarm, lose_head)
            assert cluster.job(id)["state"] == "RUNNING"


def failover(figures):
    """No agent has a connection to the standby yet, which is the worst case."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.closing(Etcd(Path(directory)).start()) as etcd,
        swarming(10000, heads=2, **etcd.options) as (cluster, swarm, api),
    ):
        id = swarm.start_job(api)
        for _ in range(3):
            leader = cluster.leader()

            def lose_head(leader=leader):
                cluster.kill(leader)
                return next(head for head in cluster.heads if head != leader)

            if not time_return(figures, "failover", cluster, swarm, lose_head):
                return
            cluster.restart(leader)
        assert cluster.job(id)["state"] == "RUNNING"


def time_relay(figures, size):
    name = f"relay to {size}"
    with local_cluster(HUBS) as cluster, Swarm(cluster, size - HUBS, True) as swarm:
        swarm.wait_for(swarm.size, 0)
        with Stopwatch(cluster) as api:
            id = api.run(f"node[1-{HUBS}],{swarm.nodes}", ["sleep", "600"])
        swarm.wait_for(swarm.size, swarm.size)
        cluster("set", "hold", "local", "--for", "1h", code=None)  # So that no lease ends the job.
        time.sleep(6)  # For the hubs to get the last addresses.
        cancel = ["-o", "json", "cancel", id, "--agent", cluster.node("node1")["agentAddress"]]
        called = cluster.pid("node1")
        swarm.ask("stop dialing")
        cluster.kill("head")
        swarm.wait_for(0, swarm.size)
        # Each would otherwise get no more of the two cores than any hub.
        favour(swarm.pid)
        favour(called)
        settle(5)

        hung = swarm.size // 100
        before = {
            node["agentPid"]: cpu_time(node["agentPid"]) for node in cluster.status()["nodes"]
        }
        began = now()
        with tempfile.TemporaryFile() as answer:
            client = cluster.spawn(*cancel, stdout=answer)
            until(lambda: swarm.ask()[1] == hung, timeout=300, interval=0.5)
            figures[f"{name}: until every live node has ended it"].append(now() - began)
            assert client.wait(300) == 4
            figures[f"{name}: until the answer"].append(now() - began)
            answer.seek(0)
            parts = json.load(answer)["jobs"][0]["parts"]
        outcomes = Counter(part["outcome"] for part in parts)
        assert outcomes == {"VERIFIED": size - hung, "UNREACHABLE": hung}, (outcomes, figures)
        figures[f"{name}: CPU of a hub"] += [cpu_time(pid) - start for pid, start in before.items()]


def relay(figures):
    """A cancel through an agent, in a set where every hundredth simulated node hangs.

    The hubs are real agents. Both cores go into their handshakes, for each of which gRPC makes a
    new TLS context. In a cluster, each hub has a machine of its own.
    """
    time_relay(figures, 10000)
