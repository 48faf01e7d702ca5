"""A named container that matches nothing is pointed out."""

import pytest
from support.engines import Docker, Podman
from support.harness import BIN, allstop, kill, until
from support.scenes import DEAF, on
from support.unmatched import WORDS, unmatched, warning_about


@pytest.fixture
def cluster(engine, up, monkeypatch):
    """Its jobs reach the engine if they are given `--env DOCKER_HOST`."""
    monkeypatch.setenv("DOCKER_HOST", engine.env["DOCKER_HOST"])
    return up(2)


@on(Docker, Podman)
def test_exec_warns_of_names_and_labels_that_match_nothing(engine, scene):
    real = scene.bystander()
    typos = [f"{engine.cli}:bystnader", f"{engine.cli}:label=tpyo"]
    flags = ["--standalone", *(f"--resource={typo}" for typo in typos)]
    said = allstop("exec", *flags, "--", "sh", "-c", "exit 3", env=engine.env, code=3).stderr
    assert all(warning_about(typo) in said for typo in typos)
    assert real.held()


@on(Docker)
def test_what_exists_or_is_tracked_by_a_shim_gets_no_warning(engine, scene):
    engine(*scene.container("true", name="ended"))
    script = scene.command("true", "--rm")
    receipt = scene.start(script, "--resource=docker:ended", ready=False).end(0)["receipt"]
    assert len(receipt["resources"]) == 2 and receipt["warnings"] == []


@on(Docker, Podman)
def test_a_container_that_the_job_makes_later_gets_no_warning(engine, scene):
    run = scene.start(scene.command(DEAF) + "; true", f"--resource={engine.cli}:task", grace=0)
    until(lambda: engine.status("task") == "running")
    run.terminate()
    assert run.end(137)["receipt"]["warnings"] == []
    assert not scene.device.held()


@on(Docker)
def test_run_and_exec_with_an_agent_warn_on_standard_error(cluster):
    warning = warning_about("docker:tpyo")
    command = ["--resource=docker:tpyo", "--", "echo", "hello"]
    done = cluster("run", "--job=job", "--nodes=node[1-2]", "--env=DOCKER_HOST", *command)
    assert f"warning: node[1-2]: {warning}" in done.stderr and WORDS not in done.stdout
    assert cluster.job("job")["state"] == "SUCCEEDED"

    done = allstop("exec", *command, env=cluster.socket("node1"))
    assert f"warning: {warning}" in done.stderr and done.stdout == "hello\n"


@on(Docker)
def test_attach_warns_at_once_and_the_receipt_keeps_the_warning(scene, cluster):
    real = scene.bystander()
    warning = warning_about("docker:tpyo")
    cluster.start("job", env="DOCKER_HOST")
    for _ in range(2):
        assert f"node[1-2]: {warning}" in cluster("attach", "job", "docker:tpyo").stderr
    assert cluster("attach", "job", "--nodes=node1", "docker:bystander").stderr == ""
    assert warning in cluster("status", "job").stdout

    kill(*cluster.keepers("node1"))
    assert f"node[1-2]: {warning}" in cluster("cancel", "job").stdout
    assert warning in cluster("wait", "job", code=None).stdout
    job = cluster.job("job")
    assert job["state"] == "CANCELLED" and unmatched(job) == ["docker:tpyo"] * 2
    assert [len(part["receipt"]["resources"]) for part in job["parts"]] == [2, 1]
    assert not real.held()


@on(Docker)
def test_attach_inside_a_job_warns_at_once(scene):
    script = f"{BIN}/allstop attach --resource docker:tpyo 2>said"
    assert scene.start(script, ready=False).end(0)["outcome"] == "VERIFIED"
    assert warning_about("docker:tpyo") in (scene.dir / "said").read_text()


@on(Docker)
def test_a_container_that_was_seen_while_the_job_ran_gets_no_warning(engine, scene, cluster):
    cluster.shell("job", "sleep 600", resource="docker:bystander", env="DOCKER_HOST")
    until(lambda: unmatched(cluster.job("job")))
    scene.bystander()
    until(lambda: not unmatched(cluster.job("job")))
    engine("rm", "--force", "bystander")
    kill(*cluster.keepers("node1"))
    assert unmatched(cluster.cancel("job")) == []
