"""`allstop signal`, and its RPC."""

import pytest
from support.api import Code, connect, failure
from support.harness import allstop, stays, until
from support.training import Trainer


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


def test_it_reaches_each_trainer_once_and_nothing_that_would_die_of_it(up, trainer):
    cluster = up(2)
    cluster.shell("job", f"timeout 600 {trainer.command()} | cat; true", "node[1-2]")
    trainer.wait_ready(2)
    said = cluster("signal", "job", "sigusr1").stdout
    assert said == "job: USR1 to 2 processes on node[1-2]\n"
    until(lambda: trainer.saves() == ["notice"] * 2)
    assert "no process of job handles USR2" in cluster("signal", "job", "USR2", code=1).stderr
    assert [event["detail"] for event in cluster.events("JOB_SIGNALLED")] == ["USR1", "USR2"]
    assert cluster.job("job")["state"] == "RUNNING"
    cluster.cancel("job")
    assert trainer.saves() == ["notice"] * 2 + ["saved"] * 2


def test_it_names_a_node_that_it_has_not_reached(up, trainer):
    cluster = up(2)
    cluster.shell("job", trainer.command(), "node[1-2]")
    trainer.wait_ready(2)
    cluster.kill("node2")
    done = cluster("signal", "job", "USR1", code=4)
    assert "on node1" in done.stdout and "node2: " in done.stderr


def test_it_refuses_what_it_cannot_do(up, trainer):
    cluster = up(1)
    cluster.shell("job", trainer.command())
    trainer.wait_ready()
    cluster("signal", "other", "USR1", code=3)
    assert "is not a signal" in cluster("signal", "job", "USR3", code=2).stderr
    user = {"ALLSTOP_CONFIG": str(cluster.login("user", "ada") / "client.toml")}
    assert "belongs to admin" in allstop("signal", "job", "USR1", env=user, code=1).stderr
    cluster.cancel("job")
    assert "is CANCELLED" in cluster("signal", "job", "USR1", code=1).stderr
    assert trainer.saves() == ["saved"]


def test_a_repeated_request_sends_nothing(up, trainer, pb):
    cluster = up(1)
    cluster.shell("job", trainer.command())
    trainer.wait_ready()
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    jobs = pb.JobServiceStub(connect(cluster))
    request = pb.SignalJobRequest(job_id="job", signal="USR1", request_id="1")
    first = jobs.SignalJob(request)
    until(trainer.saves)
    assert jobs.SignalJob(request) == first and first.results[0].signalled_count == 1
    stays(lambda: trainer.saves() == ["notice"], 0.2)
    assert failure(jobs.SignalJob, pb.SignalJobRequest(job_id="job"))[0] == Code.INVALID_ARGUMENT


def test_a_trap_on_exit_is_no_handler(up, tmp_path):
    cluster = up(1)
    cluster.shell("job", "exec bash -c \"trap 'echo bye' EXIT; touch up; sleep 600; true\"")
    until((tmp_path / "up").exists)
    cluster("signal", "job", "USR1", code=1)
    assert cluster.cancel("job")["state"] == "CANCELLED"
