"""Steps on a real Slurm, which an ordinary user starts."""

import itertools
import os
import signal
import time

import pytest
from support.harness import Device, Devices, Exec, outcomes, until
from support.slurm_scenes import step_check


@pytest.mark.parametrize("standalone", [False, True], ids=["agent", "standalone"])
def test_hyperqueue_a_cancelled_task_ends_its_step_and_keeps_the_allocation(
    up, slurm, scene, standalone
):
    allocation = scene.allocate()
    others = scene.bystander()
    if standalone:
        run, devices = scene.start("deaf", grace=2)
    else:
        cluster = up(1)
        cluster.open_to_all()
        run, devices = scene.start(
            "deaf", flags=["--job", "job"], grace=2, env=cluster.socket("node1")
        )

    os.killpg(run.pid, signal.SIGINT)
    time.sleep(1)  # As HyperQueue does.
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()

    if standalone:
        devices.wait_free()
        until(lambda: len(scene.steps()) == 1)
    else:
        job = cluster.ended("job")
        assert outcomes(job) == {"node1": "VERIFIED"}
        assert step_check(job["parts"][0]["receipt"])["result"] == "GONE"
    assert devices.held() == []
    assert list(scene.steps().values()) == ["bystander"]
    assert others.all_held()
    assert slurm.jobs()[allocation] == "RUNNING"


@pytest.mark.parametrize("allocation", ["inherited", "named", "its own"])
def test_a_steps_tasks_get_signal_and_grace_on_every_node(slurm, scene, allocation):
    options = ["-J", "train"]
    if allocation != "its own":
        scene.allocate()
    if allocation == "named":
        options += ["--jobid", scene.env.pop("SLURM_JOB_ID")]
    run, devices = scene.start("checkpoint", *options)
    [step] = [id for id, name in slurm.steps().items() if name.startswith("train@")]
    run.terminate()
    receipt = run.end(143)["receipt"]
    assert devices.lines("checkpoint") == [["1"], ["1"]]
    assert "killTime" not in receipt and receipt["warnings"] == []
    assert step not in slurm.steps()
    assert (step.split(".")[0] in slurm.jobs()) == (allocation != "its own")


def test_an_allocation_that_srun_made_is_given_back_after_the_kill(slurm, scene):
    run, devices = scene.start("deaf", "-J", "own", grace=0)
    [step] = [id for id, name in slurm.steps().items() if name.startswith("own@")]
    run.terminate()
    run.end(137)
    assert devices.held() == []
    assert step.split(".")[0] not in slurm.jobs()


def test_a_job_that_srun_still_waits_for_is_withdrawn(slurm, scene):
    run = Exec("--standalone", "--", "srun", "-p", "closed", "true", env=scene.env, user=scene.user)
    until(lambda: "PENDING" in slurm.jobs().values())
    run.terminate()
    assert "killTime" not in run.end(1)["receipt"]
    assert "PENDING" not in slurm.jobs().values()


def test_tasks_inherit_neither_shims_nor_runtime_directories(scene):
    scene.allocate()
    command = ["exec", "--standalone", "--", "srun", "-N1", "-n1", "env"]
    variables = scene.user(*command, env=scene.env).stdout.splitlines()
    assert f"PATH={os.environ['PATH']}" in variables
    assert not [line for line in variables if line.startswith("ALLSTOP_DOORS=")]


def test_a_step_can_be_named_by_hand(scene):
    allocation = scene.allocate()
    devices = scene.bystander("deaf")
    flags = ["--standalone", "--grace", 0.2, "--resource", f"slurm-step:{allocation}.0"]
    scene.user("exec", *flags, "--", "true", env=scene.env)
    assert devices.held() == []
    assert scene.steps() == {}


def test_srun_gets_its_own_options_whole(scene):
    scene.allocate()
    command = ["exec", "--standalone", "--", "srun", "--wait", 5, "-N1", "-n1", "echo", "hello"]
    assert scene.user(*command, env=scene.env).stdout == "hello\n"


@pytest.mark.parametrize("spelling", ["{}.0", "{}_2.0"])
def test_a_step_of_an_arrays_task_is_not_its_siblings(slurm, scene, spelling):
    task = f"srun {scene.user.programs}/stubborn plain task-$SLURM_ARRAY_TASK_ID; sleep 600"
    sbatch = ["sbatch", "--parsable", "--array=0-2", "--mem=0", f"--wrap={task}"]
    array = slurm(*sbatch, **scene.user.identity)
    devices = Devices({index: Device(scene.user.home / f"task-{index}") for index in range(3)})
    until(lambda: all(devices.lines("ready")))
    assert f"{array} {array}_2" in slurm("squeue", "-h", "-o", "%A %i").splitlines()
    flags = ["--standalone", "--grace", 0.2, "--resource", "slurm-step:" + spelling.format(array)]
    scene.user("exec", *flags, "--", "true", env=scene.env)
    assert devices.held() == [0, 1]


@pytest.mark.parametrize("inherited", [True, False], ids=["inherited", "its own"])
@pytest.mark.parametrize("options", [[], ["-J", "allreduce"]], ids=["unnamed", "named"])
def test_tasks_get_the_names_that_they_would_have_without_the_shim(
    slurm, scene, inherited, options
):
    if inherited:
        scene.allocate()
        scene.env["SLURM_JOB_NAME"] = "outer"
    srun = ["srun", *options, "-N1", "-n1", "-o", "%x.out", "--error=%x-%t.err"]
    srun += ["printenv", "SLURM_JOB_NAME"]

    def take_files():
        files = {path: path.read_text() for path in scene.user.home.iterdir() if path.is_file()}
        for path in files:
            path.unlink()
        return files

    slurm("env", *(f"{k}={v}" for k, v in scene.env.items()), *srun, **scene.user.identity)
    expected = take_files()
    assert len(expected) == 2
    scene.user("exec", "--standalone", "--", *srun, env=scene.env)
    assert take_files() == expected


def test_a_switch_of_a_plugin_does_not_hide_the_step(scene):
    scene.allocate()
    scene.wrap(
        srun='for word; do shift; [ "$word" = --new ] || set -- "$@" "$word"; done; exec $real "$@"'
    )
    task = scene.user.home / "task"
    task.write_text('#!/bin/sh\necho "$@"; squeue -hs -o %j\n')
    task.chmod(0o755)
    command = ["srun", "-N1", "-n1", "--mem", "0", "--new", task, "-J", "its-own"]
    env = scene.env | {"SQUEUE_PARTITION": "all"}
    arguments, *steps = scene.user(
        "exec", "--standalone", "--", *command, env=env
    ).stdout.splitlines()
    assert arguments == "-J its-own"
    assert [name for name in steps if name.startswith("task@")]


def test_the_controller_is_asked_about_one_job_and_at_most_twice_a_second(scene):
    allocation = scene.allocate()
    note = 'echo "$(date +%s.%N) ${0##*/} $*" >>calls; exec $real "$@"\n'
    scene.wrap(squeue=note, scontrol=note)
    run, _ = scene.start("deaf", grace=3)
    run.terminate()
    run.end(143)
    calls = [line.split() for line in (scene.user.home / "calls").read_text().splitlines()]
    # The commands answer these by themselves.
    calls = [call for call in calls if "--version" not in call and "hostnames" not in call]
    assert all(allocation in call or f"--jobs={allocation}" in call for call in calls)
    times = [float(call[0]) for call in calls if call[1] == "squeue"]
    # The kill and the end of the job's processes each call for a look at once.
    assert len(times) > 3 and sum(b - a < 0.5 for a, b in itertools.pairwise(times)) <= 2
