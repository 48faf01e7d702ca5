"""docs/guides/install.md, followed to the letter on machines that are made of namespaces."""

import re
import subprocess
from pathlib import Path

import pytest
from support.guides import commands_under
from support.harness import ROOT, until
from support.overlay import Overlay, run

HOSTS = {"head": "10.79.0.1", "gpu1": "10.79.0.2", "gpu2": "10.79.0.3", "gpu3": "10.79.0.4"}
FRESH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}


@pytest.fixture
def machines(confined_root):
    run("ip", "link", "add", "install0", "up", "type", "bridge")
    made = {}
    for name, address in HOSTS.items():
        machine = made[name] = Overlay("--net", "--uts")
        link = ["type", "veth", "peer", "name", "eth0", "netns", machine.holder.pid]
        run("ip", "link", "add", f"to-{name}", "up", "master", "install0", *link)
        network = f"ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0"
        names = f"hostname {name}; echo {HOSTS['head']} head.example.org >>/etc/hosts"
        machine("sh", "-ec", f"{network}; {names}")
    yield made
    for name, machine in made.items():
        run("ip", "link", "delete", f"to-{name}")
        machine.close()
    run("ip", "link", "delete", "install0")


def jobs_processes(machine):
    """Those that are named sleep, in the machine's network namespace."""
    own = Path(f"/proc/{machine.holder.pid}/ns/net").readlink()
    sleepers = subprocess.run(["pidof", "sleep"], capture_output=True, text=True).stdout.split()
    paths = [Path(f"/proc/{pid}/ns/net") for pid in sleepers]
    return [path for path in paths if path.exists() and path.readlink() == own]


@pytest.mark.parametrize("source", ["this build", pytest.param("a clone", marks=pytest.mark.alone)])
def test_the_guide_makes_a_cluster_that_cancels_a_job(machines, tmp_path, source, monkeypatch):
    if source == "a clone":
        monkeypatch.setenv("REPOSITORY", ROOT.as_uri())
        run("sh", "-ec", commands_under("Build the packages"), cwd=tmp_path)
    else:
        run(ROOT / "deploy/package", ROOT / "build", tmp_path)

    def type_on(name, commands):
        return machines[name]("sh", "-ec", f"cd {tmp_path}\n{commands}", env=FRESH)

    for name in HOSTS:
        type_on(name, commands_under("On every machine"))
    line = type_on("head", commands_under("On the head"))
    assert re.sub(r"\.\w{64}\.\w{32}", ".PIN.SECRET", line) == commands_under("On each worker")
    workers = list(HOSTS)[1:]
    for name in workers:
        assert type_on(name, line) == f"{name} has joined the set main\n"
        assert "enable allstop-agent" in (machines[name].root / "run/asked").read_text()
    assert not list((machines["head"].root / "etc/allstop").glob("agent"))

    *start, cancel = commands_under("Try it").splitlines()
    type_on("head", "\n".join(start))
    until(lambda: all(jobs_processes(machines[name]) for name in workers))
    assert "gone on 3 of 3 nodes" in type_on("head", cancel)
    assert not any(jobs_processes(machines[name]) for name in workers)
    type_on("gpu1", "setpriv --reuid=65534 --regid=65534 --clear-groups allstop exec -- true")
