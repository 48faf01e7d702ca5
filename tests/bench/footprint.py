"""What the daemons take when idle, for each part, and over a long life."""

import time

from support.harness import pause, resume, until
from support.stores import multiply_job

from .instruments import Stopwatch, cpu_time, descriptors, local_cluster, memory, now
from .latency import RUNS, start, warm_up

CYCLES = 20_000
HISTORY = 100_000


def idle(figures):
    """An agent without jobs, and then each keeper that it gains.

    Only 2.7 MiB of the agent are anonymous. About 9 MiB are clean pages of the program, and 2 MiB
    are OpenSSL and SQLite. The first keeper maps the program that later ones share.
    """
    with local_cluster(1) as cluster, Stopwatch(cluster) as api:
        agent = cluster.pid("node1")
        time.sleep(5)
        for _ in range(3):
            began, used = now(), cpu_time(agent)
            time.sleep(12)
            figures["idle agent: % of a core"].append(
                100 * (cpu_time(agent) - used) / (now() - began)
            )
            figures["idle agent: PSS"].append(memory(agent))
            figures["idle agent: anonymous"].append(memory(agent, "Pss_Anon"))
        sizes = [0]
        for _ in range(8):
            start(cluster, api)
            sizes.append(sum(map(memory, cluster.keepers("node1"))))
        figures["first part: PSS"].append(sizes[1])
        figures["further part: PSS"] += [b - a for a, b in zip(sizes[1:], sizes[2:], strict=False)]


def time_cancels(cluster, api):
    return [api.cancel(start(cluster, api)[0], 1).took for _ in range(RUNS)]


def history(figures):
    with local_cluster(1) as cluster:
        with Stopwatch(cluster) as api:
            warm_up(api)
            figures["with a new store"] += time_cancels(cluster, api)
        cluster.start("finished-job", "plain")
        cluster.cancel("finished-job")
        time.sleep(5)  # For a heartbeat to bring the agent the part's release.
        cluster.stop("head", "node1")
        multiply_job(cluster.home("head") / "state/head.db", "finished-job", HISTORY)
        multiply_job(cluster.home("node1") / "state/agent.db", "finished-job", HISTORY)
        cluster.restart("head", "node1")
        with Stopwatch(cluster) as api:
            warm_up(api)
            figures[f"with {HISTORY} finished jobs"] += time_cancels(cluster, api)
        for name, daemon in (("head", "head"), ("agent", "node1")):
            figures[f"with {HISTORY} finished jobs: {name}'s RSS"].append(
                memory(cluster.pid(daemon), "Rss")
            )


def cycles(figures):
    with local_cluster(1) as cluster, Stopwatch(cluster) as api:
        daemons = {"head": cluster.pid("head"), "agent": cluster.pid("node1")}
        group = cluster.cgroup("node1")
        for cycle in range(1, CYCLES + 1):
            mark = cluster.work / "started"
            id = api.run("node1", ["sh", "-c", f": >{mark}; exec sleep 600"])
            until(mark.exists, interval=0.0005)
            mark.unlink()
            api.cancel(id, 1)
            if cycle in (CYCLES // 10, CYCLES // 2, CYCLES):
                time.sleep(4)
                for name, pid in daemons.items():
                    figures[f"after {cycle} cycles: {name}'s RSS"].append(memory(pid, "Rss"))
                    figures[f"after {cycle} cycles: {name}'s descriptors"].append(descriptors(pid))
                figures[f"after {cycle} cycles: cgroups"].append(
                    len(list(group.rglob("cgroup.procs")))
                )


def neighbours(figures):
    """Beside a hung agent with a cancel under way, and watchers that read nothing."""
    with local_cluster(2) as cluster, Stopwatch(cluster) as api:
        warm_up(api)
        figures["with quiet neighbours"] += time_cancels(cluster, api)
        cluster.shell("hung", "sleep 600", "node2")
        cluster.shell("loud", "yes | head -c 16000000; sleep 600")
        watchers = [cluster.spawn("events", "--follow"), cluster.spawn("logs", "loud", "--follow")]
        for watcher in watchers:
            watcher.stdout.readline()
            pause(watcher.pid)
        pause(cluster.pid("node2"))
        cluster.spawn("cancel", "hung", "--timeout", "10m")
        figures["with slow neighbours"] += time_cancels(cluster, api)
        resume(cluster.pid("node2"))
