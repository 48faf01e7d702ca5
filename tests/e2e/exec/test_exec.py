"""`allstop exec` as a wrapper: what it keeps of its caller, and how it ends."""

import contextlib
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from support.harness import STUBBORN, Device, Exec, allstop, keeper_at, kill, until


def children(pid):
    return [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]


def test_the_command_has_what_its_caller_had(way, tmp_path):
    flags, env = way
    script = (
        'cat; pwd; umask; ulimit -n; printf "%s|%s\\n" "$ODD" "$1" | od -An -c | tr -d " "; '
        "echo extra >&$FD; echo error >&2; grep SigIgn /proc/self/status; exit 42"
    )
    reader, writer = os.pipe()

    def prepare():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (333, 333))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    odd = os.fsdecode(b"\xff")
    done = allstop(
        *("exec", *flags, "--", "bash", "-c", script, "bash", odd),
        env=env | {"ODD": odd, "FD": str(writer)},
        stdin=None,
        input="input\n",
        cwd=tmp_path,
        pass_fds=[writer],
        preexec_fn=prepare,
        code=42,
    )
    os.close(writer)
    assert done.stdout.splitlines() == [
        *("input", str(tmp_path), "0027", "333", "377|377\\n", "SigIgn:\t0000000000000001")
    ]
    assert done.stderr == "error\n"
    with open(reader) as extra:
        assert extra.read() == "extra\n"


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        (["true"], 0, ""),
        (["sh", "-c", "kill -SEGV $$"], 139, ""),
        (["no-such-program"], 127, "cannot run 'no-such-program'"),
        (["/etc/passwd"], 126, "Permission denied"),
    ],
)
def test_it_exits_as_a_shell_would(confined_root, command, code, said):
    done = allstop("exec", "--standalone", "--", *command, code=code)
    assert said in done.stderr
    assert bool(said) == bool(done.stderr)


def test_it_returns_only_when_what_the_command_left_is_gone(way, tmp_path):
    flags, env = way
    device = Device(tmp_path / "device")
    run = Exec(*flags, "--grace", "300ms", "--", STUBBORN, "leader-exits", device.path, env=env)
    end = run.end(0)
    assert device.lines("ready")
    assert not device.held()
    assert (end["outcome"], end["receipt"]["killedCount"]) == ("VERIFIED", 1)


def kill_group(run):
    os.killpg(run.pid, signal.SIGKILL)


def kill_tree(run):
    tree = [run.pid]
    for pid in tree:
        tree += children(pid)
    for pid in tree:
        with contextlib.suppress(ProcessLookupError):  # The hopper has moved on.
            kill(pid)


@pytest.mark.parametrize("scheduler", [kill_group, kill_tree, Exec.terminate])
def test_however_the_scheduler_kills_it_the_ladder_runs(way, tmp_path, scheduler):
    flags, env = way
    saving, hiding = Device(tmp_path / "saving"), Device(tmp_path / "hiding")
    script = f"{STUBBORN} hopper {hiding.path} & {STUBBORN} checkpoint {saving.path} 1"
    run = Exec(*flags, "--grace", "2500ms", "--", "sh", "-c", script, env=env)
    until(lambda: saving.lines("ready") and hiding.lines("ready"))
    scheduler(run)
    if scheduler is Exec.terminate:
        assert run.end(143)["cause"]["reason"] == "`allstop exec` got SIGTERM"
        assert not hiding.held()
    hiding.wait_free()
    assert not saving.held()
    assert saving.lines("checkpoint") == ["1"]
    run.communicate()


def test_it_passes_on_its_signal_and_a_second_ctrl_c_ends_the_grace(confined_root, tmp_path):
    script = 'trap "touch usr1" USR1; trap "touch int" INT; touch ready; '
    script += "while :; do sleep 1 & wait; done"
    run = Exec("--standalone", "--grace", "10m", "--", "sh", "-c", script, cwd=tmp_path)
    until((tmp_path / "ready").exists)
    run.send_signal(signal.SIGUSR1)
    until((tmp_path / "usr1").exists)
    run.send_signal(signal.SIGINT)
    until((tmp_path / "int").exists)
    run.send_signal(signal.SIGINT)
    assert run.end(137)["receipt"]["signal"] == "INT"


def test_a_cancelled_command_that_exits_with_0_does_not_pass_for_a_success(confined_root, tmp_path):
    script = 'trap "exit 0" USR2; touch ready; sleep 600 & wait'
    run = Exec("--standalone", "--signal", "USR2", "--", "sh", "-c", script, cwd=tmp_path)
    until((tmp_path / "ready").exists)
    run.terminate()
    assert run.end(143)["receipt"]["exitCode"] == 0


@pytest.fixture
def scope(confined_root, request):
    """A cgroup such as a scheduler makes for a job, and a preexec_fn that enters it."""
    group = Path("/sys/fs/cgroup") / f"scheduler-{os.getpid()}-{id(request)}"
    group.mkdir()
    yield group, lambda: (group / "cgroup.procs").write_text("0")
    (group / "cgroup.kill").write_text("1")


def test_the_command_stays_below_its_callers_cgroup(way, scope):
    flags, env = way
    group, enter = scope
    command = ["grep", "^0::", "/proc/self/cgroup"]
    done = allstop("exec", *flags, "--", *command, env=env, preexec_fn=enter)
    assert done.stdout.startswith(f"0::/{group.name}")
    assert not [path for path in group.iterdir() if path.is_dir()]


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_an_agent_sees_a_job_through_whose_whole_cgroup_is_killed(up, scope, tmp_path, containment):
    cluster = up(1, containment=containment)
    group, enter = scope
    device = Device(tmp_path / "device")
    run = Exec(
        *("--job", "job", "--cleanup-hook", "touch cleaned", "--", STUBBORN, "daemon", device.path),
        env=cluster.socket("node1"),
        preexec_fn=enter,
        cwd=tmp_path,
    )
    until(lambda: device.lines("ready"))
    (group / "cgroup.kill").write_text("1")
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert not device.held()
    assert (tmp_path / "cleaned").exists()
    run.communicate()


def test_a_process_that_has_just_left_that_cgroup_is_still_found(up, scope, tmp_path):
    cluster = up(1)
    group, enter = scope
    (other := cluster.cgroup("node1") / "other.scope").mkdir()
    device = Device(tmp_path / "device")
    script = f"(echo 0 >{other}/cgroup.procs; exec {STUBBORN} deaf {device.path}) & wait"
    env = cluster.socket("node1")
    run = Exec("--job=job", "--grace=0", "--", "sh", "-c", script, env=env, preexec_fn=enter)
    until(lambda: device.lines("ready"))
    (group / "cgroup.kill").write_text("1")
    assert cluster.ended("job")["state"] == "CANCELLED" and not device.held()
    run.communicate()


def test_a_keeper_that_is_killed_costs_neither_the_proof_nor_the_status(way, tmp_path):
    flags, env = way
    device = Device(tmp_path / "device")
    script = f"echo $ALLSTOP_DOORS; {STUBBORN} hopper {device.path} & read line; exit 7"
    run = Exec(
        *(*flags, "--grace", "100ms", "--cleanup-hook", "touch cleaned", "--", "sh", "-c", script),
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=tmp_path,
    )
    runtime_directory = run.stdout.readline().strip()
    until(lambda: device.lines("ready"))
    kill(keeper_at(runtime_directory))
    run.stdin.close()
    assert run.end(7)["outcome"] == "VERIFIED"
    assert not device.held()
    assert (tmp_path / "cleaned").exists()
    until(lambda: not Path(runtime_directory).exists())


def test_standalone_prints_a_receipt_when_there_was_something_to_end(confined_root, tmp_path):
    command = [STUBBORN, "leader-exits", tmp_path / "device"]
    done = allstop("exec", "--standalone", "--grace", "100ms", "--", *command)
    assert "VERIFIED  exited with 0; TERM to 1 process, KILL to 1, gone after" in done.stderr
    done = allstop("-o", "json", "exec", "--standalone", "--", "echo", "mine")
    assert (done.stdout, json.loads(done.stderr)["outcome"]) == ("mine\n", "VERIFIED")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--", "true"], "set ALLSTOP_AGENT_SOCKET, or use --standalone"),
        (["--standalone"], "give the command after --"),
        (["--standalone", "true"], "the command goes after --"),
        (["--num-nodes", "2", "--", "true"], "needs the --job"),
        (["--standalone", "--job", "j", "--num-nodes", "2", "--", "true"], "has one node"),
        (["--num-nodes", "0", "--", "true"], "not a number from 1"),
        (["--kill-timeout", "1s", "--", "true"], "go with --standalone"),
        (["--standalone", "--job", "../x", "--", "true"], "job id"),
        (["--standalone", "--resource", "web", "--", "true"], "one starts with docker:"),
        (["--standalone", "--resource", "docker:-f", "--", "true"], "not a container's name"),
        (["--standalone", "--resource", "slurm-step:12", "--", "true"], "such as 1234.0"),
        (["--standalone", "--resource", "k8s-job:a/b", "--", "true"], "allstop attach"),
        (["--standalone", "--gpus", "0,x", "--", "true"], "not a GPU's index"),
        (["--standalone", "--device", "gpu", "--", "true"], "absolute path"),
        (["--standalone", "--hook-timeout", "1s", "--", "true"], "no command"),
    ],
)
def test_bad_input_exits_125_and_says_why(confined_root, arguments, said):
    assert said in allstop("exec", *arguments, code=125).stderr


def test_ray_31274_the_grace_outlasts_a_wrapper_shell_that_exits_first(way, tmp_path):
    flags, env = way
    device = Device(tmp_path / "device")
    script = f"{STUBBORN} checkpoint {device.path} 1 & wait"
    run = Exec(*flags, "--grace", "1m", "--", "sh", "-c", script, env=env)
    until(lambda: device.lines("ready"))
    run.terminate()
    assert "killTime" not in run.end(143)["receipt"]
    assert device.lines("checkpoint") == ["1"]
    assert not device.held()
