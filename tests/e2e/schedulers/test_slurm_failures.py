"""A step is not gone while Slurm is silent, has lost a node, or hides what it knows."""

import os
import shlex
import shutil
import subprocess

import pytest
from support.harness import PATIENCE, Exec, outcomes, pause, resume, stays, until
from support.slurm_scenes import step_check


@pytest.mark.parametrize("daemon", ["controller", "n2"])
def test_a_step_is_not_gone_while_slurm_does_not_answer(up, slurm, scene, daemon):
    cluster = up(1, kill_timeout="8s")  # The look for launchers waits 2 s for a node that hangs.
    cluster.open_to_all()
    scene.allocate()
    _, devices = scene.start("deaf", flags=["--job", "job"], grace=0, env=cluster.socket("node1"))
    pause(slurm.daemons[daemon].pid)
    try:
        # A controller that is away knows of no survivor.
        job = cluster.cancel("job", code=4 if daemon == "controller" else 5)
        assert outcomes(job) == {"node1": "STUCK"}
        assert "n2" in devices.held()
    finally:
        resume(slurm.daemons[daemon].pid)
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert devices.held() == []


def test_a_step_is_not_gone_while_squeue_prints_something_else(up, scene):
    cluster = up(1, kill_timeout="500ms")
    cluster.open_to_all()
    scene.allocate()
    site = scene.user.home / "site"
    site.mkdir()
    (site / "srun").symlink_to(shutil.which("srun"))
    real = shutil.which("squeue")
    (site / "squeue").write_text(f'#!/bin/sh\ncat {site}/notice 2>/dev/null || exec {real} "$@"\n')
    (site / "squeue").chmod(0o755)
    env = cluster.socket("node1") | {"PATH": f"{site}:{os.environ['PATH']}"}
    scene.start("deaf", flags=["--job", "job"], grace=0, env=env)
    (site / "notice").write_text("The cluster is in maintenance\n")
    [part] = cluster.cancel("job", code=4)["parts"]
    assert step_check(part["receipt"])["result"] == "UNKNOWN"
    assert "in maintenance" in step_check(part["receipt"])["detail"]
    (site / "notice").unlink()
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert scene.steps() == {}


def put_into_partitions(slurm, nodes):
    for name in ("all", "closed"):
        slurm("scontrol", "update", f"partitionname={name}", f"nodes={nodes}")


def start_step_and_hang_n2(up, slurm, scene):
    cluster = up(1)
    cluster.open_to_all()
    scene.allocate()
    _, devices = scene.start("plain", flags=["--job", "job"], grace=0, env=cluster.socket("node1"))
    pause(slurm.daemons["n2"].pid)
    return cluster, devices


def test_a_step_that_slurm_has_dropped_with_its_node_is_not_gone(up, slurm, scene):
    cluster, devices = start_step_and_hang_n2(up, slurm, scene)
    try:
        slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
        cluster("cancel", "job", "--detach")
        until(lambda: "given up on n2" in str(cluster.job("job")))
        assert scene.steps() == {}
        assert devices.held() == ["n2"]
        assert step_check(cluster.job("job")["parts"][0]["receipt"])["result"] == "UNKNOWN"
        slurm("scontrol", "update", "nodename=n2", "state=resume")
        until(lambda: "may still run: it is idle*" in str(cluster.job("job")))
        put_into_partitions(slurm, "n1")
        until(lambda: "no longer lists n2" in str(cluster.job("job")))
    finally:
        put_into_partitions(slurm, "n[1-2]")
        resume(slurm.daemons["n2"].pid)
        slurm("scontrol", "update", "nodename=n2", "state=resume", check=False)
    devices.wait_free()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}


def test_nor_is_one_whose_node_was_drained_before_it_went_down(up, slurm, scene):
    cluster, devices = start_step_and_hang_n2(up, slurm, scene)
    try:
        for state in ("drain", "down"):
            slurm("scontrol", "update", "nodename=n2", f"state={state}", "reason=test")
        cluster("cancel", "job", "--detach")
        until(lambda: "may still run: it is drained" in str(cluster.job("job")))
        assert devices.held() == ["n2"]
    finally:
        resume(slurm.daemons["n2"].pid)
        slurm("scontrol", "update", "nodename=n2", "state=resume", check=False)
    devices.wait_free()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}


@pytest.mark.parametrize(
    ("row", "variables"),
    [
        ("COMPLETING|NodeDown|n1", {}),
        ("RUNNING|None|n1", {"SLURM_JOB_NODELIST": "n[1-2]"}),
        (None, {"SLURM_JOB_NODELIST": "n[1-2]"}),
    ],
    ids=["completing", "no-kill", "purged"],
)
def test_a_node_that_was_lost_before_the_step_was_seen_is_noticed(slurm, scene, row, variables):
    """The wrappers hold Slurm's answers as they are right after it has given up on n2."""
    id = scene.allocate()
    scene.wrap(
        squeue=f"echo '{id}|{id}|{row}|name'" if row else "true",
        sinfo="echo 'n1|allocated|none'; case $* in *2*) echo 'n2|down*|test';; esac",
    )
    flags = ["--standalone", "--kill-timeout", "1s", "--grace", 0]
    run = Exec(*flags, "--", "srun", "true", env=scene.env | variables, user=scene.user)
    assert step_check(run.end(125)["receipt"])["result"] == "UNKNOWN"


def test_so_is_one_of_an_allocation_that_was_given_by_its_id_alone(slurm, scene):
    """Once srun has run, the wrappers hold Slurm's answers for an allocation without n2."""
    id = scene.allocate()
    scene.wrap(
        srun='touch ran; exec $real "$@"',
        squeue=f"[ -e ran ] || exec $real \"$@\"; echo '{id}|{id}|RUNNING|None|n1|name'",
        sinfo="echo 'n1|allocated|none'; case $* in *2*) echo 'n2|down*|test';; esac",
    )
    flags = ["--standalone", "--kill-timeout", "1s", "--grace", 0]
    run = Exec(*flags, "--", "srun", "true", env=scene.env, user=scene.user)
    assert "given up on n2" in step_check(run.end(125)["receipt"])["detail"]


@pytest.mark.parametrize("inherited", [True, False], ids=["inherited", "its own"])
@pytest.mark.parametrize(("reason", "code"), [("Kill task failed", 125), ("maintenance", 0)])
def test_a_task_that_slurm_gave_up_on_before_the_ladder_is_noticed(
    slurm, scene, inherited, reason, code
):
    if inherited:
        scene.allocate()
    flags = ["--standalone", "--kill-timeout", "2s", "--grace", 0]
    script = "srun -N2 -n2 true && echo && read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = Exec(*flags, "--", "sh", "-c", script, env=scene.env, user=scene.user, **pipes)
    assert run.stdout.readline()
    until(lambda: not slurm.steps() and "COMPLETING" not in slurm.jobs().values())
    # As slurmstepd does when a task outlives SIGKILL.
    slurm("scontrol", "update", "nodename=n2", "state=drain", f"reason={reason}")
    try:
        print(file=run.stdin, flush=True)
        detail = step_check(run.end(code)["receipt"])["detail"]
        assert ("given up on n2" in detail) == bool(code)
    finally:
        slurm("scontrol", "update", "nodename=n2", "state=resume")


@pytest.mark.parametrize(
    ("end", "n2", "code"),
    [
        pytest.param("NODE_FAIL|NodeDown|n[1-2]", "down*|test", 125, id="failed"),
        pytest.param("NODE_FAIL|NodeDown|n[1-2]", None, 125, id="failed, private"),
        pytest.param("COMPLETED|None|n1", "down*|test", 125, id="no-kill"),
        pytest.param("COMPLETED|None|n1", None, 125, id="no-kill, private"),
        pytest.param("COMPLETED|None|n[1-2]", "drained|Kill task failed", 125, id="unkillable"),
        pytest.param("TIMEOUT|TimeLimit|n[1-2]", "down*|test", 125, id="down while completing"),
        pytest.param("TIMEOUT|TimeLimit|n[1-2]", "idle|none", 0, id="timed out"),
        pytest.param("COMPLETED|None|n[1-2]", "down*|test", 0, id="down afterwards"),
        pytest.param("COMPLETED|None|n[1-2]", None, 0, id="completed, private"),
    ],
)
def test_how_sruns_own_job_ended_is_known_after_its_purge(scene, end, n2, code):
    """Each look at the job moves it on: it runs, it has ended, and it has been purged."""
    refuse = "echo 'Access/permission denied' >&2; exit 1"
    scene.wrap(
        srun='case $* in --version) exec $real "$@";; esac; echo "$*" | grep -o "@[^ ]*" >tag',
        squeue=f"""case $* in --version) exec $real "$@";; esac
            echo >>looks; case $(wc -l <looks) in
              1) echo "7|7|RUNNING|None|n[1-2]|train$(head -1 tag)";;
              2) echo "7|7|{end}|train$(head -1 tag)";;
              *) touch purged;;
            esac""",
        sinfo=f"echo 'n1|idle|none'; echo 'n2|{n2}'" if n2 else refuse,
    )
    script = f"srun true; until [ -e {scene.user.home}/purged ]; do sleep 0.05; done"
    flags = ["--standalone", "--kill-timeout", "1s", "--grace", 0]
    run = Exec(*flags, "--", "sh", "-c", script, env=scene.env, user=scene.user)
    assert step_check(run.end(code)["receipt"])["result"] == ("UNKNOWN" if code else "GONE")


@pytest.mark.parametrize("named", ["by --jobid", "by --resource"])
def test_a_job_that_was_requeued_without_its_lost_node_is_noticed(slurm, scene, named):
    id = scene.allocate()
    del scene.env["SLURM_JOB_ID"]
    scene.wrap(
        squeue=f"[ -e lost ] || exec $real \"$@\"; echo '{id}|{id}|PENDING|BeginTime||name'",
        sinfo="echo 'n1|allocated|none'; case $* in *2*) echo 'n2|down*|test';; esac",
    )
    flags = ["--standalone", "--kill-timeout", "1s", "--grace", 0]
    script = f"touch {scene.user.home}/lost"
    if named == "by --jobid":
        script = f"srun --jobid={id} true; {script}"
    else:
        flags += ["--resource", f"slurm-step:{id}.0"]
    run = Exec(*flags, "--", "sh", "-c", script, env=scene.env, user=scene.user)
    check = step_check(run.end(125)["receipt"])
    assert check["result"] == "UNKNOWN" and "given up on n2" in check["detail"]


def test_no_step_starts_that_a_power_off_could_hide_from_the_head(up, slurm, scene, tmp_path):
    cluster = up(1)
    scene.env["SLURM_JOB_ID"] = slurm.allocate()
    command, devices = scene.srun("deaf")
    variables = " ".join(f"{name}={value}" for name, value in scene.env.items())
    srun = f"cd {scene.user.home}; {variables} {shlex.join(command)}"
    cluster.shell("job", f"touch up; until [ -e go ]; do sleep 0.05; done; {srun}", grace=0)
    until((tmp_path / "up").exists)
    cluster.kill("head")
    (tmp_path / "go").touch()
    stays(lambda: not any(devices.lines("ready")), 1.5)
    cluster.restart("head")
    until(lambda: all(devices.lines("ready")))

    cluster.kill("head")
    cluster.local("preempt", "node1")
    cluster.restart("head")
    job = cluster.cancel("job", code=4)
    assert devices.all_held()
    assert [part["outcome"] for part in job["offNodeParts"]] == ["STUCK"]
    cluster.restart("node1")
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert devices.held() == []


@pytest.mark.parametrize(
    ("head", "fallback"), [("there", "stop"), ("away", "stop"), ("away", "kill-jobs")]
)
def test_a_first_step_in_the_grace_needs_the_head(up, slurm, scene, tmp_path, head, fallback):
    """A node of any set may be preempted next."""
    cluster = up(2, fallback=fallback, lease="60s")
    scene.env["SLURM_JOB_ID"] = slurm.allocate()
    variables = " ".join(f"{name}={value}" for name, value in scene.env.items())
    trap = f"trap '{variables} srun -N1 -n1 touch saved; exit' TERM"
    cluster.shell("job", f"{trap}; touch up; sleep 600 & wait", grace=PATIENCE)
    until((tmp_path / "up").exists)
    if head == "away":
        cluster.kill("head")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert (tmp_path / "saved").exists() == (head == "there")


# What Slurm 24.11 does for a job with a step manager, and while the file `away` says that the
# manager cannot be reached.
STEP_MANAGER = {
    "squeue": """case "$*" in *--steps*) exit 0 ;; esac; exec $real "$@"\n""",
    "scontrol": """for job; do :; done
        case "$*" in
          *"show job"*) $real "$@" | sed 's/ NumNodes=/ StepMgrEnabled=Yes&/' ;;
          *"show step"*) echo "StepId=$job.extern NodeList=n[1-2] Name=extern Network=(null)"
                         [ -e away ] || $real "$@" | grep ^StepId=; exit 0 ;;
          *) exec $real "$@" ;;
        esac\n""",
}


def test_a_step_managers_step_gets_signal_and_grace(scene):
    scene.allocate()
    scene.wrap(**STEP_MANAGER)
    run, devices = scene.start("checkpoint", grace=10)
    run.terminate()
    assert "killTime" not in run.end(143)["receipt"]
    assert devices.lines("checkpoint") == [["1"], ["1"]]


def test_a_step_is_not_gone_while_its_step_manager_is_silent(up, scene):
    cluster = up(1, kill_timeout="2s")
    cluster.open_to_all()
    allocation = scene.allocate()
    scene.wrap(**STEP_MANAGER)
    devices = scene.bystander("deaf")
    flags = ["--job", "job", "--grace", 0, "--resource", f"slurm-step:{allocation}.0"]
    env = scene.env | cluster.socket("node1")
    Exec(*flags, "--", "sh", "-c", "touch up; sleep 600", env=env, user=scene.user)
    until((scene.user.home / "up").exists)
    (scene.user.home / "away").touch()
    cluster.cancel("job", code=4)
    until(lambda: "step manager" in str(cluster.job("job")))
    assert devices.all_held()
    (scene.user.home / "away").unlink()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert devices.held() == []


@pytest.mark.parametrize("private, inherited", [("nodes", True), ("partitions", False)])
def test_a_step_is_gone_where_users_may_not_see_the_nodes(slurm, scene, private, inherited):
    with slurm.configured(f"PrivateData={private}"):
        assert "denied" in slurm("sinfo", check=False, **scene.user.identity)
        if inherited:
            scene.allocate()
        flags = ["--standalone", "--kill-timeout", 20]
        run, devices = scene.start("deaf", flags=flags, grace=0.5)
        run.terminate()
        assert run.end(143)["outcome"] == "VERIFIED"
        assert devices.held() == []


def test_a_purged_allocation_says_nothing_about_private_nodes(scene):
    scene.allocate()
    scene.wrap(squeue="true", sinfo="echo 'Access/permission denied' >&2; exit 1")
    env = scene.env | {"SLURM_JOB_NODELIST": "n[1-2]"}
    run = Exec("--standalone", "--grace", 0, "--", "srun", "true", env=env, user=scene.user)
    assert "has forgotten" in step_check(run.end(125)["receipt"])["detail"]


@pytest.mark.parametrize("loss", ["lost a node", "took so long"])
def test_private_nodes_do_not_hide_that_slurm_has_given_up(up, slurm, scene, loss):
    cluster = up(1)
    cluster.open_to_all()
    with slurm.configured("PrivateData=nodes", "UnkillableStepTimeout=2"):
        scene.allocate()
        scene.start("deaf", flags=["--job", "job"], grace=0, env=cluster.socket("node1"))
        pause(slurm.daemons["n2"].pid)
        try:
            cluster("cancel", "job", "--detach")
            until(lambda: " is on n" in str(cluster.job("job")))
            if loss == "lost a node":
                slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
            else:
                stays(lambda: set(slurm.steps().values()) - {"allstop-check"}, 2)
        finally:
            resume(slurm.daemons["n2"].pid)
            slurm("scontrol", "update", "nodename=n2", "state=resume", check=False)
        until(lambda: loss in str(cluster.job("job")), timeout=20)
        check = step_check(cluster.job("job")["parts"][0]["receipt"])
        assert (check["result"], check["permanent"]) == ("UNKNOWN", True)


@pytest.mark.parametrize(
    ("command", "broken"),
    [
        (["srun", "-N1"], "squeue"),
        (["srun", "-N1"], "scontrol"),
        (["srun", "--no-allocate"], None),
        (["srun", "--clusters=a,b"], None),
        (["sbatch", "--wait", "-M", "all", "--wrap"], None),
    ],
)
def test_what_cannot_be_followed_is_unconfirmed_unless_it_has_returned(scene, command, broken):
    waits = 'case $* in *--version*) exec $real "$@";; *forever) touch up; exec sleep 600;; esac'
    scene.wrap(**{command[0]: waits} | ({broken: "exit 1"} if broken else {}))
    arguments = ["--standalone", "--", *command]
    assert Exec(*arguments, "true", env=scene.env, user=scene.user).end(0)["outcome"] == "VERIFIED"
    run = Exec(*arguments, "forever", env=scene.env, user=scene.user)
    until((scene.user.home / "up").exists)
    run.terminate()
    assert step_check(run.end(125)["receipt"], "unfollowed:")["result"] == "UNKNOWN"


@pytest.mark.parametrize(
    ("listed", "sinfo", "code"),
    [
        pytest.param(False, 'echo "n2|down*|$(date +%s)|x"', 125, id="failed meanwhile"),
        pytest.param(False, "echo 'n2|down*|1000|x'", 0, id="failed long before"),
        pytest.param(False, "echo 'Access/permission denied' >&2; exit 1", 125, id="private"),
        pytest.param(True, 'echo "n2|down*|$(date +%s)|x"', 0, id="seen to end well"),
    ],
)
def test_a_job_that_was_purged_unseen_may_have_been_on_any_node(scene, listed, sinfo, code):
    row = 'echo "7|7|COMPLETED|None|n1|a$(head -1 tag)"' if listed else ""
    scene.wrap(
        srun='echo "$*" | grep -o "@[^ ]*" >tag',
        squeue=f"[ $1 != --version ] || exit 0; {row}",
        scontrol="""[ "$2" != hostnames ] || exec $real "$@"; echo; echo 'MinJobAge = 1 sec'""",
        sinfo=f"""case $* in
            *%H*) {sinfo};; *=n2*) echo 'n2|down*|x';; *=n1*) echo 'n1|idle|none';; *) exit 1;;
            esac""",
    )
    flags = ["--standalone", "--kill-timeout", "1s", "--grace", 0]
    run = Exec(*flags, "--", "sh", "-c", "srun true; sleep 1.2", env=scene.env, user=scene.user)
    detail = step_check(run.end(code)["receipt"])["detail"]
    assert ("tasks may still run" in detail) == bool(code)


@pytest.mark.parametrize(
    "inherited",
    [True, False],
    ids=["unkillable while srun ran", "failed while completing"],
)
def test_a_private_node_that_slurm_gave_up_on_unseen_is_noticed(slurm, scene, inherited):
    if inherited:
        scene.allocate()
    scene.wrap(sinfo="echo 'Access/permission denied' >&2; exit 1")
    flags = ["--standalone", "--grace", 0]
    command = ["srun", "-N2", "-n2", "sh", "-c", "echo; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = Exec(*flags, "--", *command, env=scene.env, user=scene.user, **pipes)
    assert run.stdout.readline()
    try:
        if inherited:
            slurm("scontrol", "update", "nodename=n2", "state=drain", "reason=Kill task failed")
            print(file=run.stdin, flush=True)
        else:
            pause(slurm.daemons["n2"].pid)
            slurm("scancel", *slurm.jobs())
            until(lambda: slurm("squeue", "-h", "-o", "%T %N") == "COMPLETING n2")
            slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
            run.terminate()
        check = step_check(run.end(125)["receipt"])
        assert "would not start a job on n[1-2]" in check["detail"] and check["permanent"]
    finally:
        resume(slurm.daemons["n2"].pid)
        slurm("scontrol", "update", "nodename=n2", "state=resume")


def test_an_sbatch_whose_job_was_never_listed_is_not_gone(slurm, scene):
    """The wrapper drops the comment, as a site's plugin may."""
    scene.wrap(sbatch='shift; exec $real "$@"')
    command = ["sbatch", "--wait", "-pclosed", "--wrap=true"]
    run = Exec("--standalone", "--", *command, env=scene.env, user=scene.user)
    until(slurm.jobs)
    run.terminate()
    check = step_check(run.end(125)["receipt"], "slurm-job:")
    assert (check["result"], check["permanent"]) == ("UNKNOWN", True)


def test_a_batch_job_that_has_lost_a_node_is_not_gone(up, slurm, scene):
    cluster = up(1)
    cluster.open_to_all()
    srun, devices = scene.srun("plain")
    command = ["sbatch", "--wait", "-N2", "--no-requeue", "--wrap", shlex.join(srun)]
    env = scene.env | cluster.socket("node1")
    Exec("--job", "job", "--grace", 0, "--", *command, env=env, user=scene.user)
    until(lambda: all(devices.lines("ready")))
    pause(slurm.daemons["n2"].pid)
    try:
        cluster("cancel", "job", "--detach")
        until(lambda: "is COMPLETING" in str(cluster.job("job")))
        slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
        until(lambda: "given up on n2" in str(cluster.job("job")))
        assert "n2" in devices.held()
    finally:
        resume(slurm.daemons["n2"].pid)
        slurm("scontrol", "update", "nodename=n2", "state=resume")
    devices.wait_free()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
