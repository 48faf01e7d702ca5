"""The command of `allstop exec` gets the signals that it would have got without it."""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import pytest
from support.harness import PATIENCE, Exec, stays, until
from support.training import Trainer

numbers = itertools.count()


@pytest.fixture
def unit(confined_root):
    """A cgroup such as systemd makes for a service."""
    group = Path("/sys/fs/cgroup") / f"unit-{os.getpid()}-{next(numbers)}"
    group.mkdir()
    yield group
    (group / "cgroup.kill").write_text("1")


def signal_cgroup(run, unit, number, pattern="**/cgroup.procs"):
    """As systemd does it: the main process first."""
    pids = [int(pid) for file in sorted(unit.glob(pattern)) for pid in file.read_text().split()]
    for pid in [run.pid, *(pid for pid in pids if pid != run.pid)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


SENDERS = {
    "process": lambda run, _, number: run.send_signal(number),
    "group": lambda run, _, number: os.killpg(run.pid, number),
    "cgroup": signal_cgroup,
    # Slurm does not look into the groups below its own.
    "top cgroup": lambda *arguments: signal_cgroup(*arguments, "cgroup.procs"),
}


def start(way, unit, script, *flags, env=None):
    return Exec(
        *(*way[0], "--grace", "1m", *flags, "--", "sh", "-c", script),
        env=way[1] | (env or {}),
        preexec_fn=lambda: (unit / "cgroup.procs").write_text("0"),
    )


@pytest.mark.parametrize("sender", SENDERS)
def test_a_trainer_gets_one_term_however_exec_is_stopped(way, unit, tmp_path, sender):
    trainer = Trainer(tmp_path)
    run = start(way, unit, f"{trainer.command('--seconds', 0.6)}; true")
    trainer.wait_ready()
    SENDERS[sender](run, unit, signal.SIGTERM)
    end = run.end(-signal.SIGTERM if "cgroup" in sender else 143)
    assert trainer.saves() == ["saved"] and not trainer.held()
    assert end["cause"]["reason"] == "`allstop exec` got SIGTERM"


@pytest.mark.parametrize(("sender", "others"), [("process", 0), ("group", 1), ("cgroup", 1)])
def test_a_warning_reaches_whom_it_would_have_reached(way, unit, tmp_path, sender, others):
    leader, child = Trainer(tmp_path, "leader"), Trainer(tmp_path, "child")
    run = start(way, unit, f"{child.command()} & exec {leader.command()}")
    leader.wait_ready()
    child.wait_ready()
    SENDERS[sender](run, unit, signal.SIGUSR1)
    until(lambda: leader.saves() and len(child.saves()) == others)
    stays(lambda: (leader.saves(), len(child.saves())) == (["notice"], others), 0.4)
    assert run.poll() is None
    run.kill()
    leader.wait_free()
    run.communicate()


@pytest.mark.parametrize(("status", "code"), [(0, -signal.SIGTERM), (3, 3)])
def test_only_a_failure_of_the_command_fails_a_unit_that_is_stopped(unit, tmp_path, status, code):
    """With KillMode=mixed, systemd signals only the main process."""
    trainer = Trainer(tmp_path)
    command = f"exec {trainer.command('--exit', status)}"
    run = start((["--standalone"], {}), unit, command, env={"INVOCATION_ID": "1" * 32})
    trainer.wait_ready()
    run.terminate()
    assert run.wait(PATIENCE) == code and trainer.saves() == ["saved"]
    run.communicate()


def test_a_command_that_leaves_nothing_needs_no_ladder(way):
    receipt = Exec(*way[0], "--", "true", env=way[1]).end(0)["receipt"]
    assert "signalTime" not in receipt and receipt["timeline"] == []
