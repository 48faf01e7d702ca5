"""A keeper in a PID namespace cannot inspect the containers of its host's engine."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.engines import Docker, PodmanApi
from support.harness import BIN, PATIENCE, until
from support.scenes import DEAF, on

SOCKETS = {Docker: Path("/run/docker.sock"), PodmanApi: Path("/run/podman/podman.sock")}


@pytest.fixture
def confined_exec(engine, scene):
    """Starts `exec --standalone` in a PID namespace of its own. Its command waits for a line."""
    socket = SOCKETS[type(engine)]
    socket.parent.mkdir(exist_ok=True)
    socket.symlink_to(engine.socket)

    def start(*claim, **env):
        # The shell is the namespace's first process, so that the keeper may outlive `exec`.
        inside = ["/usr/bin/unshare", "--pid", "--fork", "--mount-proc", "/bin/sh", "-c"]
        flags = ["--standalone", "--grace=0", "--kill-timeout=2s", *claim]
        command = [
            BIN / "allstop",
            "-o",
            "json",
            "exec",
            *flags,
            "--",
            "/bin/sh",
            "-c",
            "echo; read line",
        ]
        return subprocess.Popen(
            [*inside, '"$@"; exit', "-", *command],
            env=os.environ | engine.env | env,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    yield start
    socket.unlink()


def claim_check(run, code):
    """Lets the command end."""
    _, errors = run.communicate("\n", PATIENCE)
    assert run.returncode == code, errors
    checks = json.loads(errors)["receipt"]["checks"]
    [check] = [one for one in checks if one["resource"].startswith(("device:", "gpu:"))]
    return check


@on(Docker, PodmanApi)
@pytest.mark.parametrize("kind", ["device", "gpus"])
def test_a_container_that_came_with_the_job_may_hold_its_claim(
    confined_exec, driver, engine, scene, kind
):
    scene.device.path.touch()
    claim = f"--device={scene.device.path}" if kind == "device" else "--gpus=0"
    scene.bystander()
    run = confined_exec(claim)
    assert run.stdout.readline()
    engine(*scene.container("sleep 600", "-d", "--label=allstop.part.other=1", name="labelled"))
    assert claim_check(run, 0)["result"] == "GONE"

    run = confined_exec(claim)
    assert run.stdout.readline()
    container = engine(*scene.container(DEAF, "-d"))
    until(scene.device.held)
    check = claim_check(run, 125)
    assert f"the container {container[:12]} has started" in check["detail"]
    assert check["stranger"]  # So an agent's node is neither quarantined nor powered off.


@on(Docker)
def test_an_engine_that_has_gone_away_lists_nothing(confined_exec, engine, scene):
    run = confined_exec("--device=/dev/full")
    assert run.stdout.readline()
    SOCKETS[Docker].unlink()
    SOCKETS[Docker].touch()
    assert "no longer answers" in claim_check(run, 125)["detail"]


@on(Docker)
def test_a_claim_is_refused_if_the_engine_cannot_be_asked(confined_exec, scene):
    run = confined_exec("--device=/dev/full", PATH=str(scene.dir))
    output, errors = run.communicate("\n", PATIENCE)
    assert (run.returncode, output) == (125, "") and "share the host's PID namespace" in errors
