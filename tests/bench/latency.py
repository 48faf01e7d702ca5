"""Cancels of real processes, beside Slurm and the kernel. Each function fills in `figures`."""

import os
import subprocess
from pathlib import Path

from support.harness import BIN

from .instruments import Stopwatch, Workload, local_cluster, now, serial, settle
from .slurm_rival import slurm_rival

RUNS = 21


def start(cluster, api, nodes=1, mode="plain"):
    workload = Workload(cluster.work, mode)
    id = api.run(f"node[1-{nodes}]", workload.argv)
    workload.await_ready(nodes)
    return id, workload


def warm_up(api):
    """Until SQLite's log has its full size, each write also has to make the file longer."""
    for _ in range(200):
        api.cancel(api.run("node1", ["sleep", "600"]), 1)


def new_cgroup():
    group = Path(f"/sys/fs/cgroup/floor{next(serial)}")
    group.mkdir()
    return group


def time_process(*command, env):
    began = now()
    subprocess.run(
        command, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return now() - began


def slurm(figures):
    with slurm_rival(16) as rival:
        rival.time_a_cancel(rival.cancel_by_api)
        for _ in range(11):
            freed, over = rival.time_a_cancel(rival.cancel_by_api)
            figures["slurm: API to free"].append(freed)
            figures["slurm: API to final"].append(over)
            figures["slurm: CLI to final"].append(rival.time_a_cancel(rival.cancel_by_cli)[1])
        for _ in range(5):
            figures["slurm: 16 nodes to free"].append(
                rival.time_a_cancel(rival.cancel_by_api, 16)[0]
            )


def time_durable_writes(directory):
    with open(directory / "log", "wb", 0) as log:
        for _ in range(RUNS):
            log.seek(0)
            settle()
            began = now()
            log.write(bytes(4096))
            os.fdatasync(log.fileno())
            yield now() - began


def time_moves_to_a_cgroup():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        for _ in range(RUNS):
            group = new_cgroup()
            settle()
            began = now()
            (group / "cgroup.procs").write_text(str(process.pid))
            yield now() - began


def one_node(figures):
    """A cancel through the API and through the CLI, and an `exec` of nothing.

    The request reaches the head after 0.9 ms, the agent after 1.5 and the keeper after 2.0, and the
    process is dying after 2.8. The rest is the check, the way back and the disk. CPU time is 1.3 ms
    in the keeper, 1.2 in the head, 0.8 in the agent and 0.6 in the client. Alone, a gRPC echo takes
    0.39 ms and a durable write 0.46 ms.

    Starting the CLI takes 8.7 ms. Of its CPU time, 30% is in OpenSSL 3.0, 33% in the kernel and 11%
    in the dynamic loader.

    For `exec`, the CLI, the keeper and the subreaper start in turn, in about 9, 7 and 4 ms. Moving
    the command into its cgroup waits for an RCU grace period, which alone takes 11.5 ms (7.5-20).
    """
    with local_cluster(1) as cluster, Stopwatch(cluster) as api:
        warm_up(api)
        for _ in range(RUNS):
            id, workload = start(cluster, api)
            timed = api.cancel(id, 1)
            figures["API to answer"].append(timed.took)
            figures["API to free"].append(workload.freed_at() - timed.start)
            id, workload = start(cluster, api)
            figures["CLI"].append(time_process(BIN / "allstop", "cancel", id, env=cluster.env))
        env = cluster.socket("node1") | {"PATH": "/usr/bin:/bin"}
        for _ in range(RUNS):
            settle()
            figures["exec"].append(time_process(BIN / "allstop", "exec", "--", "true", env=env))
            settle()
            figures["standalone exec"].append(
                time_process(BIN / "allstop", "exec", "--standalone", "--", "true", env=env)
            )
            settle()
            figures["CLI's start alone"].append(time_process(BIN / "allstop", "--version", env=env))
        figures["floor: durable write"] += time_durable_writes(cluster.work)
        figures["floor: move to a cgroup"] += time_moves_to_a_cgroup()


def real_agents(figures):
    """The keepers and their agents fill the two cores. In a cluster, each has a machine."""
    for nodes, runs in ((16, RUNS), (200, 7)):
        with local_cluster(nodes) as cluster, Stopwatch(cluster) as api:
            for _ in range(runs):
                id, _ = start(cluster, api, nodes)
                settle(nodes / 200)
                figures[f"{nodes} real agents"].append(api.cancel(id, nodes).took)
                settle(nodes / 200)


def time_cgroup_kill(directory, mode):
    group = new_cgroup()
    workload = Workload(directory, mode)
    enter = ["sh", "-c", f'echo 0 >{group}/cgroup.procs && exec "$@"', "sh"]
    with subprocess.Popen([*enter, *workload.argv]), open(group / "cgroup.kill", "wb", 0) as kill:
        workload.await_ready()
        began = now()
        kill.write(b"1")
        return workload.freed_at() - began


def kills(figures):
    """1,000 processes are `wide`, and 2 GiB are `heavy`.

    Before it kills the wide job, the keeper spends 21 ms reading each /proc/PID/stat for the
    receipt, which a second thread did not speed up. Reaping takes 12 ms.
    """
    with local_cluster(1) as cluster, Stopwatch(cluster) as api:
        for mode in ["wide", "heavy"] * 7:
            figures[f"floor: {mode}"].append(time_cgroup_kill(cluster.work, mode))
            id, workload = start(cluster, api, mode=mode)
            timed = api.cancel(id, 1, grace="0s")
            figures[f"{mode} to free"].append(workload.freed_at() - timed.start)
            figures[f"{mode} to answer"].append(timed.took)
