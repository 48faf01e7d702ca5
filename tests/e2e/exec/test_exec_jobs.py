"""Jobs whose parts are admitted through `allstop exec`."""

import os
import shutil
import signal
import subprocess

import pytest
from support.harness import STUBBORN, Device, Devices, Exec, allstop, outcomes, stays, until


def start_parts(cluster, nodes, *flags, mode="deaf", job="job", num_nodes=None):
    """Starts a workload on the nodes, one after the other. Returns the calls and the devices."""
    devices = Devices({node: Device(cluster.work / f"{job}-{node}") for node in nodes})
    runs = []
    for node, device in devices.items():
        first = ["--job", job, "--num-nodes", num_nodes or len(nodes), "--grace", "200ms", *flags]
        runs.append(Exec(*first, "--", STUBBORN, mode, device.path, env=cluster.socket(node)))
        until(lambda device=device: device.lines("ready"))
    return runs, devices


def exec_on(cluster, node, *arguments, **options):
    return allstop("exec", *arguments, env=cluster.socket(node), **options)


def test_an_attach_does_not_pass_over_the_parts_that_have_yet_to_be_admitted(up, tmp_path):
    cluster = up(2)
    [run], _ = start_parts(cluster, ["node1"], num_nodes=2)
    attach = ["attach", "job", f"--cleanup-hook=touch {tmp_path}/cleaned"]
    assert "only 1 of the 2 nodes" in cluster(*attach, code=1).stderr
    cluster(*attach, "--nodes", "node1")
    cluster("cancel", "job")
    assert (tmp_path / "cleaned").exists()
    run.communicate()


def test_calls_with_one_id_form_one_job_that_a_cancel_ends_everywhere(up):
    cluster = up(3)
    runs, devices = start_parts(cluster, ["node3", "node1"], "--label", "run=7", mode="hopper")
    [job] = cluster.json("cancel", "-l", "run=7", "-y", "--reason", "enough")["jobs"]
    assert devices.held() == []
    assert [(p["node"], p["outcome"]) for p in job["parts"]] == [
        ("node3", "VERIFIED"),
        ("node1", "VERIFIED"),
    ]
    assert [run.end(143)["cause"]["reason"] for run in runs] == ["enough"] * 2
    assert [event["nodes"] for event in cluster.events("PART_JOINED")] == ["node3", "node1"]


def test_the_job_succeeds_only_when_all_of_its_nodes_have_come_and_gone(up):
    cluster = up(2)
    script = "echo $ALLSTOP_JOB_ID $ALLSTOP_NODE $ALLSTOP_NODE_RANK $ALLSTOP_NUM_NODES"
    call = ["--job", "job", "--num-nodes", 2, "--", "sh", "-c", script]
    assert exec_on(cluster, "node2", *call).stdout == "job node2 0 2\n"
    cluster.kill("head")
    cluster.restart("head")
    assert "1 of its 2 nodes have started" in cluster("status", "job").stdout
    assert exec_on(cluster, "node1", *call).stdout == "job node1 1 2\n"
    assert cluster.ended("job")["state"] == "SUCCEEDED"


def test_a_job_whose_other_nodes_never_come_fails_or_can_be_cancelled(up):
    cluster = up(2, lease="500ms")
    for job in ("waiting", "cancelled"):
        exec_on(cluster, "node1", "--job", job, "--num-nodes", 2, "--", "true")
    assert cluster.cancel("cancelled")["state"] == "CANCELLED"
    job = cluster.ended("waiting")
    assert (job["state"], job["cause"]["reason"]) == ("FAILED", "only 1 of its 2 nodes ever joined")


def test_killing_one_call_ends_the_job_on_every_node(up):
    cluster = up(2)
    runs, devices = start_parts(cluster, cluster.nodes)
    os.killpg(runs[0].pid, signal.SIGKILL)
    job = cluster.ended("job")
    assert devices.held() == []
    cause = job["cause"]
    assert (job["state"], cause["node"], cause["actor"]) == ("CANCELLED", "node1", "root")
    runs[1].end(137)
    runs[0].communicate()


def test_killing_one_call_ends_the_job_on_every_node_without_the_head(up):
    cluster = up(2)
    runs, devices = start_parts(cluster, cluster.nodes)
    cluster.kill("head")
    runs[0].terminate()
    runs[0].end(137)
    runs[1].end(137)
    assert devices.held() == []


def test_a_part_that_fails_ends_the_others(up):
    cluster = up(2)
    [run], devices = start_parts(cluster, ["node1"], num_nodes=2)
    exec_on(cluster, "node2", "--job", "job", "--", "sh", "-c", "exit 9", code=9)
    run.end(137)
    assert devices.held() == []
    job = cluster.ended("job")
    assert (job["state"], job["exitCode"]) == ("FAILED", 9)


@pytest.mark.parametrize("head", ["up", "away"])
def test_a_node_that_comes_after_the_cancel_starts_nothing(up, tmp_path, head):
    cluster = up(3)
    [run], devices = start_parts(cluster, ["node1"], num_nodes=2)
    if head == "away":
        cluster.kill("head")
    assert cluster.cancel("job")["state"] == "CANCELLED"
    assert devices.held() == []
    late = exec_on(cluster, "node2", "--job", "job", "--", "touch", tmp_path / "late", code=125)
    assert "has been cancelled" in late.stderr
    assert not (tmp_path / "late").exists()
    run.end(137)


def test_without_the_head_a_silent_node_may_have_admitted_a_part(up):
    cluster = up(3, ack_timeout="500ms")
    runs, devices = start_parts(cluster, ["node1", "node2"], num_nodes=3)
    cluster.kill("head", "node3")
    job = cluster.cancel("job", code=4)
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "VERIFIED", "node3": "UNREACHABLE"}
    assert devices.held() == []
    for run in runs:
        run.end(137)


def test_calls_that_do_not_fit_the_job_are_refused(up, nobody):
    cluster = up(3)
    cluster.open_to_all()
    cluster.start("started", nodes=["node1"])
    [run], devices = start_parts(cluster, ["node1"], num_nodes=2)

    def refusal(node, *flags):
        return exec_on(cluster, node, *flags, "--", "true", code=125).stderr

    assert "already has a part on node1" in refusal("node1", "--job", "job")
    assert "has 2 nodes, not 3" in refusal("node2", "--job", "job", "--num-nodes", 3)
    assert "is taken" in refusal("node2", "--job", "started")
    assert "the set local has 3" in refusal("node2", "--job", "big", "--num-nodes", 4)
    stranger = nobody("exec", "--job", "job", "--", "true", env=cluster.socket("node2"), code=125)
    assert "another user's" in stranger.stderr
    exec_on(cluster, "node2", "--job", "job", "--", "true")
    assert "is taken" in refusal("node3", "--job", "job")
    assert devices.all_held()
    cluster("cancel", "job")
    run.end(137)


def test_a_call_waits_out_a_short_outage_of_the_head(up):
    cluster = up(1)
    cluster.kill("head")
    run = Exec("--", "true", env=cluster.socket("node1"))
    assert "waiting for the agent to reach the head" in run.stderr.readline()
    cluster.restart("head")
    run.end(0)


def test_a_call_that_leaves_while_it_waits_starts_nothing(up, tmp_path):
    cluster = up(1)
    cluster.kill("head")
    run = Exec("--job", "job", "--", "touch", tmp_path / "ran", env=cluster.socket("node1"))
    run.stderr.readline()
    run.terminate()
    run.communicate()
    cluster.restart("head")
    exec_on(cluster, "node1", "--job", "job", "--", "true")
    assert not (tmp_path / "ran").exists()


def test_the_job_outlives_its_agent_and_its_call_returns_without_one(up):
    cluster = up(1)
    run = Exec(
        *("--job", "job", "--", "sh", "-c", "echo; read line; exit 4"),
        env=cluster.socket("node1"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    run.stdout.readline()
    cluster.kill("node1")
    run.stdin.close()
    run.end(4)
    cluster.restart("node1")
    assert cluster.ended("job")["exitCode"] == 4


def test_a_lost_head_ends_the_job_within_the_lease(up):
    cluster = up(1, lease="1s")
    [run], devices = start_parts(cluster, ["node1"])
    stays(devices.all_held, 1.5)
    cluster.kill("head", "node1")
    assert run.end(137)["cause"]["kind"] == "HEAD_LOST"
    assert devices.held() == []


def test_an_agent_that_has_lost_its_state_does_not_vouch_for_the_job(up):
    cluster = up(1)
    [run], _ = start_parts(cluster, ["node1"])
    cluster.kill("node1")
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    run.terminate()
    run.end(137)


def test_kubeflow_1519_a_retry_of_cancelled_work_starts_nothing(up, tmp_path):
    cluster = up(1)
    [run], devices = start_parts(cluster, ["node1"], mode="respawn")
    cluster("cancel", "job")
    run.wait()
    for daemon in ("head", "node1"):
        cluster.kill(daemon)
        cluster.restart(daemon)
        retry = ["--job", "job", "--", "touch", tmp_path / "retried"]
        assert "job" in exec_on(cluster, "node1", *retry, code=125).stderr
    assert not (tmp_path / "retried").exists()
    assert devices.held() == []
    run.communicate()
