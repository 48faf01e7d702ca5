"""Who gets the polite signal, and when, in launch lines that need only a shell and Python."""

import shlex
import subprocess
import time

import pytest
from support.harness import STUBBORN, Device, state_of, until
from support.training import PATH, PYTHON, Trainer, need, was_killed

q = shlex.quote


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


@pytest.fixture(params=["cgroup", "subreaper"])
def cluster(up, request):
    return up(1, containment=request.param)


def cancel(cluster, trainer, script, grace="1m", ranks=1):
    cluster.shell("job", script, grace=grace, env=PATH)
    trainer.wait_ready(ranks)
    job = cluster.cancel("job")
    assert not trainer.held()
    return job


def parent(trainer, handler, wait, *options):
    """A Python program that starts the trainer as `child`."""
    code = f"""import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, lambda *_: {handler})
child = subprocess.Popen({shlex.split(trainer.command(*options))})
{wait}"""
    return f"{PYTHON} -c {q(code)}"


POLLS = "while child.poll() is None: time.sleep(0.05)"


def test_the_reader_of_a_trainers_output_gets_all_of_it(cluster, trainer, tmp_path):
    job = cancel(cluster, trainer, f"{trainer.command()} 2>&1 | tee log | cat >copy")
    assert trainer.saves() == ["saved"] and not was_killed(job)
    for name in ("log", "copy"):
        assert (tmp_path / name).read_text().splitlines()[-1] == "saved"


def test_so_does_a_reader_that_handles_the_signal(up, trainer, tmp_path):
    reader = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); open('up', 'w');"
    reader += "open('log', 'w').writelines(sys.stdin)"
    script = f"(until [ -e up ]; do sleep 0.02; done; {trainer.command()})"
    script += f" | cat | {PYTHON} -c {q(reader)}"
    cancel(up(1), trainer, script)
    assert (tmp_path / "log").read_text().splitlines()[-1] == "saved"


def test_a_script_does_not_go_on_after_its_trainer(cluster, trainer, tmp_path):
    job = cancel(cluster, trainer, f"while :; do {trainer.command()} && echo >finished; done")
    assert trainer.saves() == ["saved"] and not was_killed(job)
    assert not (tmp_path / "finished").exists()


def test_a_shell_that_reads_its_trainers_output_is_not_kept_from_that(up, trainer):
    job = cancel(up(1), trainer, f"output=$({trainer.command('--noise', 100_000)}); sleep 600")
    assert trainer.saves() == ["saved"] and not was_killed(job)


@pytest.mark.parametrize("wrapper", ["timeout 600", "env nice setsid --wait", "./wrapper.sh"])
def test_a_wrapper_stays_until_the_trainer_has_saved(up, trainer, tmp_path, wrapper):
    (tmp_path / "wrapper.sh").write_text('#!/bin/bash\ntrap "kill 0" EXIT\n"$@"\n')
    (tmp_path / "wrapper.sh").chmod(0o755)
    job = cancel(up(1), trainer, f"exec {wrapper} {trainer.command()}")
    assert trainer.saves() == ["saved"] and not was_killed(job)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("ending", ["", "& wait"])
def test_a_scripts_trap_runs_once_the_trainer_has_saved(up, trainer, tmp_path, shell, ending):
    trap = f"kill $! 2>/dev/null; sleep 0.2; cp {trainer.path}.checkpoint uploaded; echo done; exit"
    script = f"trap {q(trap)} TERM; {trainer.command()} {ending}"
    job = cancel(up(1), trainer, f"{shell} -c {q(script + '; true')} | tee log")
    assert (tmp_path / "uploaded").read_text() == "saved\n" and not was_killed(job)
    assert (tmp_path / "log").read_text().splitlines()[-1] == "done"


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_trap_may_ask_a_trainer_without_a_handler_in_its_own_way(up, trainer, shell):
    code = f"""import os, time
open('{trainer.path}.ready', 'w').write('ready')
while not os.path.exists('stop'): time.sleep(0.02)
time.sleep(0.3); open('{trainer.path}.checkpoint', 'w').write('saved')"""
    script = f"trap 'touch stop; wait; exit' TERM; {PYTHON} -c {q(code)} & wait"
    job = cancel(up(1), trainer, f"exec {shell} -c {q(script)}")
    assert trainer.saves() == ["saved"] and not was_killed(job)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_trap_is_not_held_up_by_a_command_with_nothing_to_save(up, trainer, tmp_path, shell):
    script = f"trap 'touch trapped' TERM; {STUBBORN} plain {trainer.path}; true"
    job = cancel(up(1), trainer, f"exec {shell} -c {q(script)}")
    assert (tmp_path / "trapped").exists() and not was_killed(job)


def test_a_cleanup_waits_for_a_trainer_in_the_background(up, trainer, tmp_path):
    script = f"(setsid {trainer.command()} & echo $! >pid); "
    script += "trap 'kill -9 $(cat pid); touch cleaned' EXIT; touch trapped; sleep 600; true"
    cluster = up(1)
    cluster.shell("job", f"exec bash -c {q(script)}", grace="1m", env=PATH)
    trainer.wait_ready()
    until((tmp_path / "trapped").exists)
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["saved"] and (tmp_path / "cleaned").exists()


def test_a_trap_may_wait_for_an_inner_script(up, trainer, tmp_path):
    inner = f"{trainer.command()}; touch next"
    script = f"trap 'kill $!; wait; touch uploaded' TERM; bash -c {q(inner)} & wait"
    job = cancel(up(1), trainer, f"exec bash -c {q(script)}")
    assert trainer.saves() == ["saved"] and not was_killed(job)
    assert (tmp_path / "uploaded").exists() and not (tmp_path / "next").exists()


def test_a_trainer_saves_below_a_tmux_server_of_the_jobs_own(up, trainer):
    job = cancel(up(1), trainer, f"tmux -S tmux new-session -d {q(trainer.command())}; sleep 600")
    assert trainer.saves() == ["saved"] and not was_killed(job)


def test_make_does_not_delete_what_was_saved(up, trainer, tmp_path):
    (tmp_path / "Makefile").write_text(f"gpu.checkpoint:\n\t{trainer.command()} | tee log\n")
    job = cancel(up(1), trainer, "make")
    assert trainer.saves() == ["saved"] and not was_killed(job)


@pytest.mark.parametrize("launcher", ["xargs -P2 -L1 sh -c <lines", "make -j2 a b c"])
def test_no_further_task_starts_while_others_save(up, trainer, tmp_path, launcher):
    """The second task saves for longer, and the third would start in that time."""
    waits = f"until [ -e {trainer.path}.checkpoint ]; do sleep 0.02; done; sleep 0.5"
    slow = (
        f"trap {q(waits + '; ls >seen; exit')} TERM; echo >>{trainer.path}.ready; sleep 600 & wait"
    )
    (tmp_path / "slow.sh").write_text(slow)
    tasks = {"a": f"exec {trainer.command()}", "b": "exec sh slow.sh", "c": "touch third"}
    (tmp_path / "lines").write_text("".join(f"{q(task)}\n" for task in tasks.values()))
    (tmp_path / "Makefile").write_text("".join(f"{n}:\n\t{task}\n" for n, task in tasks.items()))
    job = cancel(up(1), trainer, launcher, ranks=2)
    assert trainer.saves() == ["saved"] and not was_killed(job)
    assert "third" not in (tmp_path / "seen").read_text()


@pytest.mark.parametrize(
    ("handler", "wait"),
    [
        ("child.terminate()", "child.wait()"),
        ("None", "child.wait()"),
        ("child.terminate()", POLLS),
        ("(child.terminate(), os._exit(0))", POLLS),
        ("os._exit(0)", POLLS),
    ],
)
def test_a_parent_with_a_handler_costs_neither_a_signal_nor_the_grace(up, trainer, handler, wait):
    """The save takes more than half of the grace."""
    job = cancel(up(1), trainer, parent(trainer, handler, wait, "--seconds", 3.2), grace="6s")
    assert trainer.saves() == ["saved"] and not was_killed(job)


def test_a_child_that_an_idle_handler_never_tells_gets_half_of_the_grace(up, trainer):
    job = cancel(up(1), trainer, parent(trainer, "None", POLLS), grace="5s")
    assert trainer.saves() == ["saved"] and not was_killed(job)


def test_a_busy_trainers_helper_gets_the_signal_only_after_the_save(up, trainer):
    """Here the parent is the one that saves, for longer than half of the grace."""
    save = f"""while not told: time.sleep(0.02)
while time.monotonic() < told[0] + 3.2: pass
open('{trainer.path}.checkpoint', 'a').write('parent\\n')"""
    script = parent(trainer, "told.append(time.monotonic())", f"told = []\n{save}")
    cancel(up(1), trainer, script, grace="6s")
    assert trainer.saves() == ["parent", "saved"]


def test_a_fuse_server_beside_the_trainer_outlasts_its_save(up, trainer, tmp_path):
    for name in ("bucket", "mount"):
        (tmp_path / name).mkdir()
    script = f"{need('bindfs')} bucket mount && {trainer.command('--to', 'mount/checkpoint')}"
    job = cancel(up(1), trainer, script)
    assert (tmp_path / "bucket/checkpoint").read_text() == "saved\n" and not was_killed(job)
    assert subprocess.run(["mountpoint", "-q", tmp_path / "mount"]).returncode != 0


def test_a_stopped_trainer_saves(up, trainer, tmp_path):
    cluster = up(1)
    cluster.shell("job", f"{trainer.command()} & echo $! >pid; wait")
    trainer.wait_ready()
    pid = (tmp_path / "pid").read_text().strip()
    subprocess.run(["kill", "-STOP", pid], check=True)
    until(lambda: state_of(pid) == "T")
    assert not was_killed(cluster.cancel("job"))
    assert trainer.saves() == ["saved"]


def test_a_job_within_a_job_gets_one_signal(up, trainer, public_programs):
    inner = (
        f"{public_programs}/allstop exec --standalone -- sh -c {q(trainer.command() + ' | cat')}"
    )
    job = cancel(up(1), trainer, f"{inner} | cat")
    assert trainer.saves() == ["saved"] and not was_killed(job)


def test_all_still_means_every_process_at_once(up, trainer):
    cluster = up(1)
    cluster.shell("job", f"{trainer.command()} | cat; true", signal_to="all")
    trainer.wait_ready()
    [part] = cluster.cancel("job")["parts"]
    assert part["receipt"]["timeline"][0]["count"] == 3 and trainer.saves() == []


def test_the_receipt_and_status_tell_the_story(up, trainer, tmp_path):
    cluster = up(1)
    deaf = Device(tmp_path / "deaf")
    cluster.shell("job", f"{STUBBORN} deaf {deaf.path} & {trainer.command()}; true", grace="3s")
    trainer.wait_ready()
    until(lambda: deaf.lines("ready"))
    began = time.monotonic()
    [part] = cluster.cancel("job")["parts"]
    assert time.monotonic() - began >= 3
    story = [
        (moment["kind"], sorted(process["name"] for process in moment["processes"]))
        for moment in part["receipt"]["timeline"]
    ]
    assert story == [
        *(("SIGNALLED", ["python3"]), ("EXITED", ["python3"])),
        *(("SIGNALLED", ["sh", "stubborn"]), ("EXITED", ["sh"])),
    ]
    lines = cluster("status", "job").stdout.split("timeline:\n")[1].splitlines()
    assert [line.split(maxsplit=2)[2].split(" (")[0] for line in lines] == [
        *("TERM to python3", "python3", "TERM to sh, stubborn", "sh", "KILL to stubborn"),
        "all gone",
    ]
    assert lines[0].split()[:2] == ["+0.0s", "node1"] and "as the grace ran out" in lines[4]
