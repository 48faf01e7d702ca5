"""Containment without a cgroup, without root, and without cgroup.kill."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import MODES, STUBBORN, Device, Exec, kill, outcomes, pause, until


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1])


def grace_for(mode):
    return "1m" if mode == "checkpoint" else "300ms"


def argument_for(mode):
    return {"checkpoint": 1, "heavy": 256}.get(mode, "")


@pytest.mark.parametrize("mode", MODES)
def test_a_workload_is_gone_under_subreaper_containment(up, mode):
    cluster = up(1, containment="subreaper")
    neighbour = cluster.start("neighbour", "plain")
    devices = cluster.start("job", mode, argument=argument_for(mode), grace="1m")
    assert devices.all_held()
    assert not list(cluster.cgroup("node1").rglob("job-*"))
    if mode == "leader-exits":
        until(lambda: cluster.job("job")["state"] == "CANCELLING")

    job = cluster.cancel("job", "--grace", grace_for(mode))

    assert devices.held() == []
    assert outcomes(job) == {"node1": "VERIFIED"}
    assert devices.lines("checkpoint") == [["1"] if mode == "checkpoint" else []]
    assert neighbour.all_held()


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "other-user"])
def test_a_workload_is_gone_for_an_ordinary_user_with_nothing_set_up(nobody, mode):
    device, bystander = Device(nobody.home / "device"), Device(nobody.home / "bystander")
    stubborn = nobody.programs / "stubborn"
    neighbour = subprocess.Popen([stubborn, "plain", bystander.path], **nobody.identity)
    command = [stubborn, mode, device.path, argument_for(mode) or 0]
    run = Exec("--standalone", "--grace", grace_for(mode), "--", *command, user=nobody)
    until(lambda: device.lines("ready") and bystander.lines("ready"))
    if mode != "leader-exits":
        run.terminate()

    run.wait()
    assert not device.held()
    [check] = run.end(run.returncode)["receipt"]["checks"]
    assert (check["result"], check["detail"]) == ("GONE", "the part's subreaper has no child left")
    assert device.lines("checkpoint") == (["1"] if mode == "checkpoint" else [])
    assert bystander.held()
    neighbour.kill()
    neighbour.wait()


def test_airflow_6026_a_process_that_may_not_be_signalled_is_named_as_a_survivor(nobody):
    """The task has switched to another user, as with sudo."""
    setpriv = Path(shutil.copy(shutil.which("setpriv"), nobody.home))
    setpriv.chmod(0o4755)
    device = Device(nobody.home / "device")
    device.path.touch()
    device.path.chmod(0o666)
    nobody.home.chmod(0o777)
    command = [setpriv, "--reuid", "12345", nobody.programs / "stubborn", "deaf", device.path]
    run = Exec("--standalone", "--grace", 0, "--kill-timeout", "300ms", "--", *command, user=nobody)
    until(lambda: device.lines("ready"))
    run.terminate()
    end = run.end(125)
    [survivor] = end["receipt"]["survivors"]
    assert (end["outcome"], survivor["name"]) == ("STUCK", "stubborn")
    assert device.held()
    kill(survivor["pid"])
    until(lambda: not list(nobody.home.glob("allstop-*")))


def test_an_agent_runs_a_users_hooks_as_that_user_and_knows_who_called(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    script = "id -u; id -G"
    done = nobody(
        *("exec", "--job", "job", "--cleanup-hook", f"({script}) >hook", "--", "sh", "-c", script),
        env=cluster.socket("node1") | {"USER": "root"},
        extra_groups=[4242],
    )
    assert done.stdout == (nobody.home / "hook").read_text() == "65534\n65534 4242\n"
    job = cluster.job("job")
    assert (job["owner"], job["command"]["user"]) == ("nobody", "nobody")


def start_hopper(cluster):
    """Returns the job's devices and its keeper."""
    script = f"echo $PPID >keeper; exec {STUBBORN} hopper device"
    cluster.shell("job", script, grace="100ms")
    device = Device(cluster.work / "device")
    until(lambda: device.lines("ready"))
    return device, int((cluster.work / "keeper").read_text())


def test_without_a_cgroup_a_killed_subreaper_is_never_taken_for_proof(up):
    cluster = up(1, containment="subreaper", kill_timeout="300ms")
    _, keeper = start_hopper(cluster)
    kill(keeper)
    [job] = cluster.json("cancel", "job", code=None)["jobs"]
    assert (job["state"], outcomes(job)) == ("CANCELLING", {"node1": "STUCK"})


def test_without_a_cgroup_a_stopped_keeper_does_not_shield_its_job(up):
    cluster = up(1, containment="subreaper")
    device, keeper = start_hopper(cluster)
    pause(keeper)
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()


def test_without_a_cgroup_a_restarted_agent_finds_its_job(up):
    cluster = up(1, containment="subreaper")
    device, _ = start_hopper(cluster)
    cluster.kill("node1")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()


def test_an_exec_whose_reaper_is_killed_ends_what_it_knows_and_proves_nothing(nobody):
    device = Device(nobody.home / "device")
    script = f"echo $$; exec {nobody.programs}/stubborn deaf {device.path}"
    run = Exec(
        *("--standalone", "--grace", "100ms", "--kill-timeout", "200ms", "--", "sh", "-c", script),
        user=nobody,
        stdout=subprocess.PIPE,
    )
    leader = int(run.stdout.readline())
    until(lambda: device.lines("ready"))
    kill(parent_of(leader))
    [check] = run.end(125)["receipt"]["checks"]
    assert check["result"] == "UNKNOWN"
    assert not device.held()


@pytest.mark.parametrize("mode", ["hopper", "respawn", "wide", "stopped"])
def test_a_kernel_without_cgroup_kill_gets_freeze_then_kill(confined_root, tmp_path, mode):
    device, log = Device(tmp_path / "device"), tmp_path / "asked"
    env = {"LD_PRELOAD": str(STUBBORN.with_name("libold_kernel.so")), "OLD_KERNEL_LOG": str(log)}
    flags = ["--standalone", "--containment", "cgroup", "--grace", "0"]
    # Without the reaper, only the cgroup leads to the processes.
    script = f"echo $PPID; exec {STUBBORN} {mode} {device.path}"
    run = Exec(*flags, "--", "sh", "-c", script, env=env, stdout=subprocess.PIPE)
    reaper = int(run.stdout.readline())
    until(lambda: device.lines("ready"))
    kill(reaper)
    assert run.end(143)["outcome"] == "VERIFIED"
    assert not device.held()
    assert os.path.exists(log)
