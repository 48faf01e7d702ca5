"""Daemons that one job starts and another comes to use."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import BIN, STUBBORN, Device, Exec, free_ports, kill, outcomes, until


@pytest.fixture
def ssh(confined_root, tmp_path):
    """ssh(host) is a command line for a real sshd, with ControlPersist. "far" is behind a jump."""
    [port] = free_ports(1)
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", tmp_path / key], check=True
        )
    Path("/run/sshd").mkdir(exist_ok=True)
    sockets = Path(f"/run/masters-{port}")
    sockets.mkdir()
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\n"
        # The account's own ~/.bashrc may do anything, and a login can be killed in the middle.
        f"SetEnv PATH={BIN}:/usr/bin:/bin HOME={tmp_path}\n"
    )
    (tmp_path / "ssh_config").write_text(
        f"Host far\nProxyJump jump\nHost jump\nControlPath none\nHost *\nHostName 127.0.0.1\n"
        f"Port {port}\nIdentityFile {tmp_path}/user\nStrictHostKeyChecking no\nLogLevel error\n"
        f"UserKnownHostsFile /dev/null\nControlMaster auto\nControlPersist yes\n"
        f"ControlPath {sockets}/%n\n"
    )
    server = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", tmp_path / "sshd_config"])

    def line(host):
        return f"ssh -F {tmp_path}/ssh_config {host}"

    until(lambda: subprocess.run(f"{line('jump')} true", shell=True).returncode == 0)
    yield line
    for host in ("near", "far"):
        subprocess.run(f"{line(host)} -O exit", shell=True, capture_output=True)
    server.terminate()
    server.wait()


def has_master(line):
    return subprocess.run(f"{line} -O check", shell=True, capture_output=True).returncode == 0


@pytest.mark.parametrize("host", ["near", "far"])
def test_an_ssh_master_outlasts_its_job_for_another_that_uses_it(way, ssh, tmp_path, host):
    flags, env = way
    script = f"{ssh(host)} touch {tmp_path}/first; exec sleep 600"
    first = Exec(*flags, "--grace", 0.2, "--", "sh", "-c", script, env=env)
    until(lambda: (tmp_path / "first").exists() and has_master(ssh(host)))
    remote = f"touch {tmp_path}/second; until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 7"
    second = Exec(*flags, "--", "sh", "-c", f"{ssh(host)} '{remote}'", env=env)
    until((tmp_path / "second").exists)
    first.terminate()
    assert first.end(143)["outcome"] == "VERIFIED"
    (tmp_path / "go").touch()
    second.end(7)


def test_an_ssh_master_stays_for_a_forward_that_another_job_has_left_with_it(way, ssh, tmp_path):
    flags, env = way
    script = f"{ssh('near')} touch {tmp_path}/first; exec sleep 600"
    first = Exec(*flags, "--grace", 0.2, "--", "sh", "-c", script, env=env)
    until(lambda: (tmp_path / "first").exists() and has_master(ssh("near")))
    [port] = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        forward = f"-fN -L 127.0.0.1:{port}:127.0.0.1:{server.getsockname()[1]}"
        subprocess.run(f"{ssh('near')} {forward}", shell=True, check=True)
        first.terminate()
        first.end(143)
        with socket.create_connection(("127.0.0.1", port)), server.accept()[0] as arrived:
            assert arrived.getpeername()[0] == "127.0.0.1"


@pytest.mark.parametrize("grace", ["0", "1m"])
def test_an_ssh_master_that_nobody_else_uses_ends_with_its_job(up, ssh, tmp_path, grace):
    cluster = up(1)
    cluster.shell("job", f"{ssh('far')} 'touch {tmp_path}/up; exec sleep 5'; true", grace=grace)
    until((tmp_path / "up").exists)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not has_master(ssh("far"))
    assert not list(cluster.cgroup("node1").glob("allstop-*/cgroup.procs"))[0].read_text()


def test_so_does_one_that_a_replaced_keeper_had_taken_out_of_the_job(up, ssh, tmp_path):
    cluster = up(1)
    script = f"{ssh('near')} true; trap 'touch asked' TERM; touch up; while :; do sleep 1; done"
    cluster.shell("job", script, grace="1h", no_follow="ssh")
    until((tmp_path / "up").exists)
    status = cluster.home("node1") / "state/parts/job/status"
    cluster("cancel", "job", "--detach")
    until(lambda: (tmp_path / "asked").exists() and b"TERM" in status.read_bytes())
    kill(*cluster.keepers("node1"))
    assert outcomes(cluster.cancel("job", "--grace=0")) == {"node1": "VERIFIED"}
    assert not has_master(ssh("near"))


@pytest.mark.parametrize("name", ["aardvark-dns", "pasta", "slirp4netns"])
@pytest.mark.parametrize("uses_podman", [True, False])
def test_podmans_network_daemons_are_left_to_podman(way, tmp_path, name, uses_podman):
    """The daemon is a stand-in, which only a job that ran podman can pass off as the real one."""
    flags, env = way
    daemon = shutil.copy(STUBBORN, tmp_path / name)
    device = Device(tmp_path / "device")
    start = f"setsid -f sh -c 'echo $$ >pid; exec {daemon} plain {device.path}' >/dev/null 2>&1"
    podman = tmp_path / "podman"
    podman.write_text(f"#!/bin/sh\ncase $1 in run) {start};; esac\n")
    podman.chmod(0o755)
    ready = f"until [ -e {device.path}.ready ]; do sleep 0.02; done"
    script = f"{'podman run a' if uses_podman else start}; {ready}"
    env |= {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run = Exec(*flags, "--", "sh", "-c", script, env=env, cwd=tmp_path)
    assert run.end(0)["outcome"] == "VERIFIED"
    assert device.held() == uses_podman
    if uses_podman:
        os.kill(int((tmp_path / "pid").read_text()), 9)


def test_a_process_that_talks_through_a_shared_master_still_ends(confined_root, ssh, tmp_path):
    """Like a proxy, it has a pipe to the master and one from it."""
    device = Device(tmp_path / "device")
    program = (
        "import fcntl, subprocess as s, sys, time; f = open('device', 'w'); fcntl.flock(f, 1);"
        "p = s.Popen('exec ' + sys.argv[1], shell=True, stdin=s.PIPE, stdout=s.PIPE);"
        "time.sleep(600)"
    )
    line = f"{ssh('near')} 'touch {tmp_path}/first; cat'"
    script = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", program, line]
    run = Exec("--standalone", "--", *script, cwd=tmp_path)
    until((tmp_path / "first").exists)
    other = subprocess.Popen(
        f"exec {ssh('near')} 'touch {tmp_path}/second; cat'", shell=True, stdin=subprocess.PIPE
    )
    until((tmp_path / "second").exists)
    run.terminate()
    run.end(143)
    assert not device.held()
    other.communicate()
    assert other.returncode == 0
