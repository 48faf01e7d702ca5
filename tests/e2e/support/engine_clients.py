"""The ways in which a job reaches a container engine, besides a plain `docker` or `podman`."""

import contextlib
import json
import shlex
import shutil
from pathlib import Path

import pytest

from support.engines import IMAGE
from support.faults import bound_over
from support.harness import ROOT

USUAL_SOCKET = Path("/run/docker.sock")


def tool(name):
    """A program from conda-forge."""
    if not (path := ROOT / ".tools/bin" / name).exists():
        pytest.skip(f"needs conda-forge's {name}")
    return path.resolve()


def with_plugin(scene, name):
    """The environment in which `docker NAME` works."""
    plugins = scene.dir / "config/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / f"docker-{name}").symlink_to(tool(f"docker-{name}"))
    return {"DOCKER_CONFIG": str(plugins.parent)}


def write_compose_file(scene, script):
    service = {
        "image": IMAGE,
        "network_mode": "none",
        "volumes": [f"{scene.dir}:/work"],
        "working_dir": "/work",
        "command": ["sh", "-c", script],
    }
    (scene.dir / "docker-compose.yml").write_text(json.dumps({"services": {"task": service}}))


def python(code):
    """A command that runs `code` with the SDK's `client`."""
    start = "import docker, os, sys, time\nclient = docker.from_env()\n"
    return shlex.join(["/usr/bin/python3", "-c", start + code])


def sdk_run(scene, script, **options):
    place = {"network_mode": "none", "volumes": [f"{scene.dir}:/work"], "working_dir": "/work"}
    return f"client.containers.run({IMAGE!r}, ['sh', '-c', {script!r}], **{place | options!r})\n"


@contextlib.contextmanager
def as_the_nodes_engine(engine):
    """Puts the engine where clients look by default, and keeps it to root."""
    USUAL_SOCKET.symlink_to(engine.socket)
    if engine.daemon:
        engine.socket.chmod(0o660)
    try:
        yield
    finally:
        USUAL_SOCKET.unlink()
        if engine.daemon:
            engine.socket.chmod(0o666)


@contextlib.contextmanager
def sudo_rule(engine, rule):
    """Lets the user nobody run what `rule` says, within the tests' own mount namespace."""
    if not shutil.which("sudo"):
        pytest.skip("needs sudo")
    rules = engine.dir / "sudoers.d"
    rules.mkdir(exist_ok=True)
    (rules / "rule").write_text(
        'Defaults !fqdn, secure_path = "/usr/sbin:/usr/bin"\n'
        'Defaults env_keep += "CONTAINERS_CONF CONTAINERS_STORAGE_CONF"\n'
        f"nobody ALL = (root) NOPASSWD: {rule}\n"
    )
    (rules / "rule").chmod(0o440)
    with bound_over("/etc/sudoers.d", rules), as_the_nodes_engine(engine):
        yield
