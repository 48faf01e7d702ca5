"""Retries under one id: a job for each attempt, and never two of them at once."""

import re
import subprocess

import pytest
from support.harness import (
    BIN,
    ROOT,
    STUBBORN,
    Device,
    Exec,
    allstop,
    outcomes,
    pause,
    resume,
    until,
)
from support.slurm_scenes import slurm, started  # noqa: F401

# Each task notes whether a process of another attempt still had the device when it started.
TASK = f'flock turn flock -n -x "$1" true || echo >>overlaps; exec {STUBBORN} deaf "$2"'


def attempt(cluster, number, nodes, earlier, own, *flags):
    def call(node):
        return Exec(
            *(
                "--job",
                "train",
                "--attempt",
                number,
                "--num-nodes",
                len(nodes),
                "--grace",
                1,
                *flags,
            ),
            *("--", "sh", "-c", TASK, "sh", earlier.path, own.path),
            env=cluster.socket(node),
            cwd=cluster.work,
        )

    return [call(node) for node in nodes]


@pytest.mark.parametrize("numbers", [(0, 1, 5), ("next",) * 3])
def test_each_attempt_is_one_job_and_starts_once_the_last_is_gone(up, tmp_path, numbers):
    cluster = up(3)
    devices = [Device(tmp_path / f"device{i}") for i in range(4)]
    places = [["node1", "node2"], ["node2", "node3"], ["node1", "node3"]]
    ids = [f"train.{i + 1 if number == 'next' else number}" for i, number in enumerate(numbers)]
    calls = []
    for i, (number, nodes) in enumerate(zip(numbers, places, strict=True)):
        earlier_calls, calls = calls, attempt(cluster, number, nodes, *devices[i : i + 2])
        until(lambda i=i: len(devices[i + 1].lines("ready")) == 2)
        assert not devices[i].held() and not (tmp_path / "overlaps").exists()
        assert sorted(outcomes(cluster.job(ids[i]))) == nodes
        for call in earlier_calls:
            assert call.end(137)["cause"]["reason"].endswith("replaces it")
    states = {job["id"]: job["state"] for job in cluster.json("list")["jobs"]}
    assert states == dict(zip(ids, ["CANCELLED", "CANCELLED", "RUNNING"], strict=True))
    assert f"did you mean its attempt '{ids[2]}'?" in cluster("cancel", "train", code=3).stderr
    cluster.cancel(ids[2])
    assert [call.end(137)["outcome"] for call in calls] == ["VERIFIED"] * 2


def test_no_attempt_starts_while_the_last_is_not_known_to_be_gone(up, tmp_path):
    cluster = up(2)
    first, second = Device(tmp_path / "first"), Device(tmp_path / "second")
    [old] = attempt(cluster, 1, ["node1"], second, first)
    until(lambda: first.lines("ready"))
    pause(agent := cluster.pid("node1"))
    retry = [
        "--job",
        "train",
        "--attempt",
        2,
        "--attempt-timeout",
        "1s",
        "--",
        "touch",
        second.path,
    ]
    as_root = {"ALLSTOP_CONFIG": f"{cluster.login('admin', 'root')}/client.toml"}
    for refused in (
        allstop("exec", *retry, env=cluster.socket("node2"), code=125),
        allstop("run", "--nodes", "node2", *retry, env=as_root, code=125),
    ):
        assert (
            "not started within 1s, since the earlier attempt train.1 is not gone" in refused.stderr
        )
    assert first.held() and not second.lines("ready")
    [new] = attempt(cluster, 2, ["node2"], first, second)
    assert "waiting, since the earlier attempt" in new.stderr.readline()
    resume(agent)
    until(lambda: second.lines("ready"))
    assert not (tmp_path / "overlaps").exists()
    cluster.cancel("train.2")
    old.end(137), new.end(137)


def test_a_late_or_hopeless_call_or_another_account_ends_no_attempt(up, nobody, tmp_path):
    cluster = up(2)
    cluster.open_to_all()
    device = Device(tmp_path / "device")
    [current] = attempt(cluster, 3, ["node1"], device, device)
    until(lambda: device.lines("ready"))
    late = ["exec", "--job", "train", "--attempt", 2, "--", "true"]
    assert (
        "the attempt 3 of train is under way"
        in allstop(*late, env=cluster.socket("node2"), code=125).stderr
    )
    nobody("exec", "--job", "train", "--attempt", 4, "--", "true", env=cluster.socket("node2"))
    cluster("node", "drain", "node2", "--reason", "repair")
    hopeless = ["exec", "--job", "train", "--attempt", 5, "--", "true"]
    assert "drained" in allstop(*hopeless, env=cluster.socket("node2"), code=125).stderr
    assert "its output went to whoever did" in cluster("logs", "train.3").stderr
    assert device.held() and cluster.job("train.3")["state"] == "RUNNING"
    cluster.cancel("train.3")
    current.end(137)


def test_run_numbers_its_attempts_and_mistakes_are_named(up):
    cluster = up(1)
    run = ["run", "--nodes", "node1", "--job", "train"]
    for number in (1, 2):
        said = cluster(*run, "--attempt", "next", "--", "printenv", "ALLSTOP_JOB_ID").stdout
        assert said == f"train.{number}\n"
    cluster(*run, "--", "true")
    assert "see --attempt" in cluster(*run, "--", "true", code=125).stderr
    for flags, message in [
        (["--attempt", "1"], "needs the --job"),
        (["--job", "a", "--attempt", ""], "is not a number"),
        (["--job", "a", "--attempt", "1", "--standalone"], "needs a head"),
    ]:
        assert message in allstop("exec", *flags, "--", "true", code=125).stderr


def recipe(guide):
    return re.search(
        r"^ *(?:srun )?allstop exec .*--attempt (?:.*\\\n)*.*",
        (ROOT / "docs/guides" / guide).read_text(),
        re.M,
    )[0]


def test_the_recipe_for_skypilot_survives_a_recovery(up, tmp_path):
    cluster = up(2)
    script = recipe("exec.md").replace("python train.py", "printenv ALLSTOP_JOB_ID")
    task = {
        "SKYPILOT_TASK_ID": "sky-managed-2027-01-02-03-04-05-678901_train_7-0",
        "SKYPILOT_NUM_NODES": "2",
        "PATH": f"{BIN}:/usr/bin",
    }
    for number in (1, 2):
        calls = [
            subprocess.Popen(
                ["sh", "-c", script],
                env=task | cluster.socket(node),
                stdout=subprocess.PIPE,
                text=True,
            )
            for node in cluster.nodes
        ]
        id = f"{task['SKYPILOT_TASK_ID']}.{number}"
        assert [call.communicate()[0] for call in calls] == [f"{id}\n"] * 2
        assert cluster.ended(id)["state"] == "SUCCEEDED"


def test_the_recipe_for_slurm_survives_a_requeue(up, slurm, tmp_path):  # noqa: F811
    cluster = up(2)
    # Both of Slurm's nodes are this machine, so each task has to be told which agent is its own.
    agents = tmp_path / "agents"
    agents.mkdir()
    for rank, node in enumerate(cluster.nodes):
        (agents / str(rank)).symlink_to(cluster.socket(node)["ALLSTOP_AGENT_SOCKET"])
    (wrapper := agents / "allstop").write_text(
        f'#!/bin/sh\nALLSTOP_AGENT_SOCKET={agents}/$SLURM_NODEID exec {BIN}/allstop "$@"\n'
    )
    wrapper.chmod(0o755)
    task = f"""sh -c 'exec {STUBBORN} plain "$ALLSTOP_JOB_ID"'"""
    script = f"PATH={agents}:$PATH\n" + recipe("slurm.md").replace("./train", task)
    job = slurm("sbatch", "--parsable", "-N2", "--requeue", "--wrap", script, cwd=tmp_path).strip()
    first, second = (Device(tmp_path / f"slurm-{job}.{number}") for number in (0, 1))
    until(lambda: len(first.lines("ready")) == 2)
    slurm("scontrol", "requeue", job)

    def has_restarted():
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
        return len(second.lines("ready")) == 2

    until(has_restarted, timeout=180, interval=0.5)
    assert not first.held() and cluster.job(f"slurm-{job}.0")["endTime"]
    assert sorted(outcomes(cluster.cancel(f"slurm-{job}.1"))) == cluster.nodes
    assert not second.held()
