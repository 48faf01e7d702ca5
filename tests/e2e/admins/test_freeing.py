"""`allstop free`, which ends the holders of GPUs that belong to no job."""

import os
import signal

from support.claims import ticks
from support.gpus import GIB, GPU_IS_LOST, start
from support.harness import outcomes, until

ON_GPU0, ON_GPU1 = (0, "compute", GIB), (1, "compute", GIB)


def free(cluster, *flags, code=0):
    [result] = cluster.json("free", "--nodes", "node1", *flags, code=code)["results"]
    return result


def pids(holders):
    return sorted(holder["pid"] for holder in holders)


def test_it_ends_strays_through_the_ladder_and_spares_jobs_and_allowed_programs(
    driver, up, tmp_path
):
    cluster = up(1, allow_stray="ollama")
    kept = {
        start(cluster, driver, "job", ON_GPU0),
        driver.stranger("allowed", ON_GPU0, title="ollama"),
    }
    for round in range(2):
        deaf = driver.stranger("deaf", ON_GPU0, ON_GPU1, note_term=str(tmp_path / f"terms{round}"))
        assert pids(free(cluster, "--dry-run")["strays"]) == [deaf, deaf]
        asked = cluster("free", "--nodes", "node1", code=2).stderr
        assert f" {deaf} " in asked and "End 1 stray? Pass -y" in asked
        assert driver.holders() == kept | {deaf}

        result = free(cluster, "-y", "--grace", "1s", "--reason", "leak")
        assert driver.holders() == kept
        assert (result["verdict"], pids(result["ended"])) == ("FREE", [deaf, deaf])
        assert (tmp_path / f"terms{round}").read_text() == "TERM\n"
        assert deaf not in pids(cluster.node("node1")["strays"])
    [_, event] = cluster.events("GPUS_FREEING")
    assert event["actor"] == "admin" and event["detail"].startswith(f"node1 pid {deaf} (")
    assert event["detail"].endswith("of root on gpu1: leak")
    assert "the driver lists no stray" in cluster("free", "--nodes", "node1").stdout


def test_only_the_gpus_that_are_named_are_freed(driver, up):
    cluster = up(1)
    first, second = driver.stranger("first", ON_GPU0), driver.stranger("second", ON_GPU1)
    assert "the driver has no GPU '7'" in free(cluster, "--gpus", "7", "-y", code=4)["errors"][0]
    cluster("free", "--nodes", "node1", "--gpus", "one", "-y", code=2)
    assert driver.holders() == {first, second}
    assert pids(free(cluster, "--gpus", "1", "-y")["ended"]) == [second]
    assert driver.holders() == {first}


def test_a_forked_child_that_keeps_the_memory_is_ended_too(driver, up):
    cluster = up(1)
    driver.stranger("forked", ON_GPU0, fork=True)
    assert free(cluster, "-y")["verdict"] == "FREE"
    assert driver.holders() == set()


def test_only_what_the_person_was_shown_is_ended(driver, up, terminal):
    cluster = up(1)
    shown = driver.stranger("shown", ON_GPU0)
    shell = terminal(cluster.env, columns=140)
    shell.type("allstop free --nodes node1; echo code=$?")
    shell.shows(str(shown), "End 1 stray? [y/N]")
    late = driver.stranger("late", ON_GPU0)
    shell.type("y")
    shell.shows("spared, since it came after the list was made", "code=5")
    assert driver.holders() == {late}


def test_the_kill_comes_although_the_caller_has_left(driver, up, tmp_path):
    cluster = up(1)
    driver.stranger("deaf", ON_GPU0, note_term=str(tmp_path / "terms"))
    caller = cluster.spawn("free", "--nodes", "node1", "-y", "--grace", "3s")
    until((tmp_path / "terms").exists)
    caller.kill()
    until(lambda: driver.holders() == set())


def test_a_node_that_cannot_be_looked_at_is_not_free(driver, up):
    cluster = up(2)
    cluster.kill("node2")
    until(lambda: not cluster.node("node2")["connected"])
    said = cluster("free", "--nodes", "node[1-2]", "-y", code=4)
    assert "node2: NOT known to be free" in said.stdout and "no agent is connected" in said.stderr
    driver.fail("nvml", GPU_IS_LOST)
    assert free(cluster, "-y", code=4)["verdict"] == "UNKNOWN"
    assert "no node set has node3" in cluster("free", "--nodes", "node3", code=1).stderr


def test_freeing_a_suspect_lets_its_job_be_verified(driver, up):
    cluster = up(1)
    worker = driver.stranger("worker", ON_GPU0, on_request=True)
    cluster.start("job")
    late_enough = ticks() + os.sysconf("SC_CLK_TCK") // 10
    until(lambda: ticks() > late_enough)
    os.kill(worker, signal.SIGUSR1)
    until(lambda: driver.holders() == {worker})
    cluster("cancel", "job", code=4)
    assert pids(free(cluster, "-y")["ended"]) == [worker]
    assert driver.holders() == set()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    until(lambda: cluster.node("node1")["reusable"])


def test_a_drain_names_the_strays_that_it_leaves(driver, up):
    cluster = up(1)
    leak = driver.stranger("leak", ON_GPU0)
    said = cluster("node", "drain", "node1", "--reason", "repair", "--cancel").stderr
    assert "processes of no job still hold GPUs on node1" in said and driver.holders() == {leak}
