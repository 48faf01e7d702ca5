"""A real head under thousands of simulated agents, beside bare gRPC."""

import contextlib
import json
import time
from collections import Counter

from support.harness import free_ports, until

from .instruments import Program, Stopwatch, cpu_time, local_cluster, memory, now, settle

SIZES = [100, 1000, 3000, 10000]
RUNS = 7


class Swarm(Program):
    def __init__(self, cluster, size, beside_real_agents=False):
        self.size, self.nodes = size, f"n[1-{size}]"
        arguments = [cluster.status()["head"]["address"], cluster.dir / "ca", size]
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
def swarming(size):
    with local_cluster(1) as cluster, Swarm(cluster, size) as swarm, Stopwatch(cluster) as api:
        swarm.wait_for(size, 0)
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
    """
    for size in SIZES:
        with swarming(size) as (cluster, swarm, api):
            for _ in range(RUNS):
                id = swarm.start_job(api)
                settle(0.3 + size / 5000)
                figures[f"{size} agents"].append(api.cancel(id, size).took)
                settle(0.3 + size / 5000)
            figures[f"RSS at {size}"].append(memory(cluster.pid("head"), "Rss"))
            assert swarm.lost_leases() == 0


def time_returns(figures, name, cluster, swarm, lose_head, runs):
    """lose_head() ends the leader, and returns the head that will lead next."""
    for _ in range(runs):
        began = now()
        head = lose_head()
        before = cpu_time(cluster.pid(head))
        until(lambda: swarm.ask()[0] < swarm.size)
        swarm.wait_for(swarm.size, swarm.size)
        figures[f"{name}: until all are back"].append(now() - began)
        figures[f"{name}: head's CPU for each agent"].append(
            (cpu_time(cluster.pid(head)) - before) / swarm.size
        )
        settle(3)
    figures[f"{name}: leases lost"].append(swarm.lost_leases())


def restart(figures):
    for size, runs in ((1000, 5), (10000, 3)):
        with swarming(size) as (cluster, swarm, api):
            id = swarm.start_job(api)

            def lose_head(cluster=cluster):
                cluster.kill("head")
                cluster.restart("head")
                return "head"

            time_returns(figures, f"restart under {size}", cluster, swarm, lose_head, runs)
            assert cluster.job(id)["state"] == "RUNNING"


def relay(figures):
    """A cancel through an agent of a set of 10,000, where every hundredth of the swarm's hangs."""
    hubs = 64
    with local_cluster(hubs) as cluster, Swarm(cluster, 10000 - hubs, True) as swarm:
        swarm.wait_for(swarm.size, 0)
        with Stopwatch(cluster) as api:
            id = swarm.start_job(api)
        cluster("set", "hold", "local", "--for", "1h", code=None)  # So that no lease ends the job.
        time.sleep(6)  # For the hubs to get the last addresses.
        cluster.kill("head")
        hung = swarm.size // 100
        began = now()
        cancel = cluster.spawn(
            "-o", "json", "cancel", id, "--agent", cluster.status()["nodes"][0]["address"]
        )
        until(lambda: swarm.ask()[1] == hung, timeout=300, interval=0.1)
        figures["relay: until every live node has ended it"].append(now() - began)
        [job] = json.load(cancel.stdout)["jobs"]
        figures["relay: until the answer"].append(now() - began)
        outcomes = Counter(part["outcome"] for part in job["parts"])
        assert outcomes == {"VERIFIED": swarm.size - hung, "UNREACHABLE": hung}, (
            outcomes,
            cancel.stderr.read(),
        )
