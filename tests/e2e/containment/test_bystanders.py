"""What is not the job's, or no longer holds anything, is neither killed nor waited for."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.engines import Docker, Podman
from support.harness import STUBBORN, Device, Exec, allstop, outcomes, state_of, until
from support.scenes import DEAF, Scene, on


def test_no_job_id_names_one_of_the_agents_cgroups(up):
    cluster = up(1)
    neighbour = cluster.start("neighbour", "plain")
    [root] = cluster.cgroup("node1").glob("allstop-node1-*")

    def beside_the_agent():
        (root.parent / "cgroup.procs").write_text("0")

    for id in ("node1", "keepers", "job-neighbour", "agent"):
        command = ["exec", "--job", id, "--grace", 0, "--", "true"]
        allstop(*command, env=cluster.socket("node1"), preexec_fn=beside_the_agent)
        assert neighbour.all_held()
    assert cluster.job("neighbour")["state"] == "RUNNING"


def holder_of(device):
    """The pid, in the tests' namespace, of the process that has locked it."""
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
    [pid] = [lock[4] for lock in locks if lock[5].endswith(f":{device.path.stat().st_ino}")]
    return int(pid)


def rank(tmp_path, is_leader):
    """A script with a process of two threads, and a function that waits for that one's pid."""
    program = (
        "import os, threading, time; threading.Thread(target=time.sleep, args=[600]).start();"
        f'os.symlink(str(os.getpid()), "{tmp_path}/pid"); time.sleep(600)'
    )
    script = f"exec {sys.executable} -c '{program}'"

    def pid():
        until((tmp_path / "pid").is_symlink)
        return int(os.readlink(tmp_path / "pid"))

    return script if is_leader else f"({script}); true", pid


@pytest.mark.parametrize("is_leader", [True, False])
@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_a_zombie_that_a_debugger_holds_is_gone(up, debugger, tmp_path, containment, is_leader):
    cluster = up(2, fallback="stop", containment=containment, kill_timeout="5s", fence_delay=0)
    script, pid = rank(tmp_path, is_leader)
    cluster.shell("job", script, grace="100ms")
    debugger(pid())
    job = cluster.cancel("job")
    assert state_of(pid()) == "Z"
    assert outcomes(job) == {"node1": "VERIFIED"}
    assert cluster.power() == ["on", "on"]


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_a_pid_namespace_that_waits_for_a_debugger_is_gone(up, debugger, tmp_path, containment):
    cluster = up(1, kill_timeout="5s", containment=containment)
    device = Device(tmp_path / "device")
    inside = f"{STUBBORN} deaf {device.path}; true"
    cluster.shell("job", f"unshare --pid --fork sh -c '{inside}'", grace="100ms")
    until(lambda: device.lines("ready"))
    debugger(holder_of(device))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"} and not device.held()


@on(Docker, Podman)
@pytest.mark.parametrize("command", [DEAF, "exec stubborn deaf device"], ids=["child", "first"])
def test_a_container_that_waits_for_a_debugger_is_gone(up, scene, debugger, command):
    cluster = up(2, fallback="stop", fence_delay=0)
    script = scene.command(command, "--detach", "--restart=on-failure") + "; sleep 600"
    scene.start(script, "--job", "job", env=cluster.socket("node1"), grace=0.1)
    debugger(pid := holder_of(scene.device))
    job = cluster.cancel("job")
    assert state_of(pid) == "Z" and not scene.device.held()
    assert outcomes(job) == {"node1": "VERIFIED"}
    assert cluster.power() == ["on", "on"]


@on(Docker)
def test_it_is_gone_too_for_a_user_who_may_not_look_into_it(engine, nobody, debugger):
    scene = Scene(engine, nobody.home, nobody)
    run = scene.start(scene.command(DEAF, "--detach") + "; sleep 600", grace=0.1)
    debugger(holder_of(scene.device))
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED" and not scene.device.held()


def test_exec_ends_when_its_command_dies_under_a_debugger(way, debugger, tmp_path):
    flags, env = way
    script, pid = rank(tmp_path, is_leader=True)
    run = Exec(*flags, "--", "sh", "-c", script, env=env)
    debugger(pid())
    reaper = Path(f"/proc/{pid()}/stat").read_text().split()[3]
    os.kill(pid(), signal.SIGKILL)
    assert run.end(137)["outcome"] == "VERIFIED"
    assert state_of(pid()) == "Z"
    until(lambda: not Path(f"/proc/{reaper}").exists())


def test_a_caller_whose_pid_has_gone_to_a_stranger_is_refused(up, pb, tmp_path):
    cluster = up(1)
    agent = cluster.pid("node1")
    os.kill(agent, signal.SIGSTOP)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        caller = subprocess.Popen(
            ["true"],
            cwd=Path(cluster.socket("node1")["ALLSTOP_AGENT_SOCKET"]).parent,
            preexec_fn=lambda: connection.connect("agent.sock"),
        )
        caller.wait()
        stranger = with_pid(caller.pid, "sleep", "600")
        connection.send(b"A" + pb.ExecRequest(job_id="job", argv=["true"]).SerializeToString())
        os.kill(agent, signal.SIGCONT)
        assert "has exited" in answer(connection, pb.ExecResponse).error
    assert cluster.json("list")["jobs"] == []
    stranger.kill()
    stranger.wait()


def test_a_keeper_does_not_track_a_stranger_with_its_reapers_pid(up, pb, tmp_path):
    cluster = up(1)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as job_socket,
        contextlib.chdir(Path(cluster.socket("node1")["ALLSTOP_AGENT_SOCKET"]).parent),
    ):
        agent.connect("agent.sock")
        agent.send(b"A" + pb.ExecRequest(job_id="job", argv=["true"]).SerializeToString())
        os.chdir(answer(agent, pb.ExecResponse).runtime_directory)
        reaper = subprocess.Popen(
            ["sleep", "600"], preexec_fn=lambda: job_socket.connect("door.sock")
        )
        # An answer shows that the keeper has accepted the connection.
        job_socket.send(b"A" + pb.JobSocketRequest(attach={}).SerializeToString())
        assert not answer(job_socket, pb.JobSocketResponse).error
        reaper.kill()
        reaper.wait()
        device = Device(tmp_path / "stranger")
        stranger = with_pid(reaper.pid, "sh", "-c", f"{STUBBORN} plain {device.path}; true")
        until(lambda: device.lines("ready"))
        job_socket.send(b"A" + pb.JobSocketRequest(reaper={}).SerializeToString())
        assert answer(job_socket, pb.JobSocketResponse).error
    cluster("cancel", "job", "--grace", 0, code=None)
    assert device.held()
    os.killpg(stranger.pid, signal.SIGKILL)
    stranger.wait()


def with_pid(pid, *command):
    """Starts a program under a pid that is free, in the tests' own PID namespace."""

    def attempt():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        process = subprocess.Popen(command, start_new_session=True)
        if process.pid == pid:
            return process
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return None

    return until(attempt)


def answer(connection, kind):
    """The first answer. One that comes with a hang-up is reported as a reset first."""
    try:
        packet = connection.recv(1 << 16)
    except ConnectionResetError:
        packet = connection.recv(1 << 16)
    return kind.FromString(packet[1:])
