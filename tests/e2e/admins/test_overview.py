"""`allstop status` without a job."""

import re
import subprocess

from support.gpus import GIB, start
from support.harness import BUILD, pause, resume


def test_it_shows_sets_nodes_gpus_jobs_and_what_needs_a_person(driver, up):
    cluster = up(1)
    assert "Needs a person: nothing" in cluster("status").stdout
    start(cluster, driver, "train", (0, "compute", 2 * GIB))
    leak = driver.stranger("leak", (1, "compute", GIB))
    cluster("set", "create", "spare", "--nodes", "gpu[01-03]")
    cluster("node", "drain", "gpu03", "--reason", "repair")
    shown = re.sub(" +", " ", cluster("status").stdout)
    for line in (
        "local 1 node armed kill-jobs (node-set) "
        "without the head, a node kills its jobs after 1m9s",
        "Nodes: 4\n ready 1 node1\n away 2 gpu[01-02]\n drained 1 gpu03\n",
        "GPUs held: 2, and perhaps more on gpu[01-03]\n",
        " train root 1 GPU 2.0 GiB node1\n",
        " no job root 1 GPU 1.0 GiB node1\n",
        "Unfinished jobs: 1\n train RUNNING admin node1 ",
        f" node1: pid {leak} ",
        "belongs to no job; see `allstop free --nodes node1`\n",
        " gpu[01-02]: no agent is connected\n",
    ):
        assert line in shown
    overview = cluster.json("status")
    assert [len(overview[key]) for key in ("nodeSets", "nodes", "jobs", "holders")] == [2, 4, 1, 2]


def test_a_thousand_nodes_and_many_jobs_fit_on_a_small_screen(up, terminal):
    cluster = up(1)
    cluster("set", "create", "large", "--nodes", "n[1-1000]")
    cluster("node", "drain", ",".join(f"n{i}" for i in range(1, 1000, 7)), "--reason", "repair")
    for i in range(30):
        cluster.shell(f"job{i}", "sleep 600")
    swarm = [BUILD / "tests/swarm", cluster.status()["head"]["address"], cluster.dir / "ca", "20"]
    with subprocess.Popen(swarm, stdin=subprocess.PIPE):
        shell = terminal(cluster.env, rows=24, columns=80)
        shell.type("allstop status")
        screen = shell.shows("Needs a person")
    assert "Sets\n" in screen and "Nodes: 1001\n" in screen
    assert "Unfinished jobs: 30\n  job29 " in screen and " more; see `allstop list" in screen


def test_watch_follows_a_stalled_cancel_and_outlasts_the_head(up, terminal):
    cluster = up(2, ack_timeout="1s")
    shell = terminal(cluster.env, columns=140)
    shell.type("allstop status --watch; echo code=$?")
    shell.shows("Unfinished jobs: 0")
    devices = cluster.start("job")
    shell.shows("Unfinished jobs: 1")
    pause(agent := cluster.pid("node2"))
    cluster("cancel", "job", "--detach")
    shell.shows("UNREACHABLE on node2; see `allstop status job`")
    resume(agent)
    devices.wait_free()
    cluster.kill("head")
    shell.shows("Unfinished jobs that the agents know of: 0", "does not answer")
    assert "Needs a person\n  the head at" in cluster("status", code=4).stdout
    cluster.restart("head")
    assert shell.shows("Unfinished jobs: 0", "Needs a person: nothing").count("Sets") == 1
    shell.interrupt()
    shell.shows("code=130")


def test_watching_a_job_ends_with_the_job(up):
    cluster = up(1)
    cluster.start("job")
    watcher = cluster.spawn("status", "job", "--watch")
    assert "job is RUNNING" in watcher.stdout.readline()
    cluster.cancel("job")
    assert "job is CANCELLED" in watcher.stdout.read() and watcher.wait() == 0
