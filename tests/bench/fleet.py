"""A real head under thousands of simulated agents, beside bare gRPC."""

import contextlib
import time

from support.harness import free_ports, until

from .instruments import Program, Stopwatch, cpu_time, local_cluster, memory, now, settle

SIZES = [100, 1000, 3000, 10000]
RUNS = 7


class Swarm(Program):
    def __init__(self, cluster, size):
        self.size, self.nodes = size, f"n[1-{size}]"
        cluster("set", "create", "swarm", "--nodes", self.nodes)
        super().__init__("swarm", cluster.status()["head"]["address"], cluster.dir / "ca", size)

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


def restart(figures):
    size = 1000
    with swarming(size) as (cluster, swarm, api):
        id = swarm.start_job(api)
        for _ in range(5):
            cluster.kill("head")
            began = now()
            swarm.wait_for(0, size)
            cluster.restart("head")
            swarm.wait_for(size, size)
            figures["restart: until all are back"].append(now() - began)
            figures["restart: head's CPU for each agent"].append(
                cpu_time(cluster.pid("head")) / size
            )
            settle(3)
        assert swarm.lost_leases() == 0
        assert cluster.job(id)["state"] == "RUNNING"
