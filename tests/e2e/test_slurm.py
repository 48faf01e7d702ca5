"""Steps on a real Slurm, which an ordinary user starts."""

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest
from harness import PATIENCE, Device, Devices, Exec, outcomes, pause, resume, stays, until
from slurm import NODES, PROGRAMS, Slurm


@pytest.fixture(scope="module")
def started():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def slurm(confined_root, started):
    if not all(map(shutil.which, PROGRAMS)):
        pytest.skip(f"needs {PROGRAMS}")
    if not started:
        started.append(Slurm())
    yield started[0]
    started[0].clear()


class Scene:
    def __init__(self, slurm, user):
        self.slurm = slurm
        self.user = user
        self.env = slurm.env | {"SQUEUE_PARTITION": "closed"}  # It would hide every step.

    def allocate(self):
        self.env["SLURM_JOB_ID"] = self.slurm.allocate(**self.user.identity)
        return self.env["SLURM_JOB_ID"]

    def srun(self, mode, *options, stem="task"):
        """Returns the command and its devices."""
        task = f"exec {self.user.programs}/stubborn {mode} {stem}-$SLURMD_NODENAME 1"
        if mode == "checkpoint":  # Slurm ends a step when its tasks have exited.
            saved = f"{stem}-$SLURMD_NODENAME.checkpoint"
            task = f"trap : TERM; {task} & until [ -s {saved} ]; do sleep 0.05; done"
        devices = Devices({node: Device(self.user.home / f"{stem}-{node}") for node in NODES})
        return ["srun", "-N2", "-n2", "--exact", *options, "sh", "-c", task], devices

    def start(self, mode, *options, flags=("--standalone",), grace=PATIENCE, env=None):
        command, devices = self.srun(mode, *options)
        arguments = [*flags, "--grace", grace, "--", "sh", "-c", '"$@"; true', "-", *command]
        run = Exec(*arguments, env=self.env | (env or {}), user=self.user)
        until(lambda: all(devices.lines("ready")) or run.poll() is not None)
        assert run.poll() is None, run.stderr.read()
        return run, devices

    def bystander(self, mode="plain"):
        command, devices = self.srun(mode, "--job-name=bystander", stem="other")
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(command, env=os.environ | self.env, **self.user.identity, **quiet)
        until(lambda: all(devices.lines("ready")))
        return devices

    def wrap(self, **scripts):
        """Puts shell scripts in place of Slurm's commands. In each, $real is the command."""
        site = self.user.home / "site"
        site.mkdir()
        for name in ("srun", "squeue", "scontrol", "scancel", "sinfo"):
            real = shutil.which(name)
            if name not in scripts:
                (site / name).symlink_to(real)
                continue
            (site / name).write_text(
                f"#!/bin/sh\ncd {self.user.home}\nreal={real}\n{scripts[name]}"
            )
            (site / name).chmod(0o755)
        self.env["PATH"] = f"{site}:{os.environ['PATH']}"

    def steps(self):
        return {id: name for id, name in self.slurm.steps().items() if self.owns(id)}

    def owns(self, step):
        return step.startswith(self.env["SLURM_JOB_ID"] + ".")


@pytest.fixture
def scene(slurm, nobody):
    return Scene(slurm, nobody)


def step_check(receipt):
    [check] = [c for c in receipt["checks"] if c["resource"].startswith("slurm-step:")]
    return check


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


def test_tasks_inherit_neither_shims_nor_doors(scene):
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


@pytest.mark.parametrize("daemon", ["controller", "n2"])
def test_a_step_is_not_gone_while_slurm_does_not_answer(up, slurm, scene, daemon):
    cluster = up(1, kill_timeout="500ms")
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


def test_a_step_that_slurm_has_dropped_with_its_node_is_not_gone(up, slurm, scene):
    cluster = up(1)
    cluster.open_to_all()
    scene.allocate()
    _, devices = scene.start("plain", flags=["--job", "job"], grace=0, env=cluster.socket("node1"))
    pause(slurm.daemons["n2"].pid)
    try:
        slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
        cluster("cancel", "job", "--detach")
        until(lambda: "given up on n2" in str(cluster.job("job")))
        assert scene.steps() == {}
        assert devices.held() == ["n2"]
        assert step_check(cluster.job("job")["parts"][0]["receipt"])["result"] == "UNKNOWN"
    finally:
        resume(slurm.daemons["n2"].pid)
        slurm("scontrol", "update", "nodename=n2", "state=resume")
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


@pytest.mark.parametrize("head", ["there", "away"])
def test_a_first_step_in_the_grace_needs_the_head_if_a_power_off_may_follow(
    up, slurm, scene, tmp_path, head
):
    cluster = up(2, fallback="stop", lease="60s")
    scene.env["SLURM_JOB_ID"] = slurm.allocate()
    variables = " ".join(f"{name}={value}" for name, value in scene.env.items())
    trap = f"trap '{variables} srun -N1 -n1 touch saved; exit' TERM"
    cluster.shell("job", f"{trap}; touch up; sleep 600 & wait", grace=PATIENCE)
    until((tmp_path / "up").exists)
    if head == "away":
        cluster.kill("head")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert (tmp_path / "saved").exists() == (head == "there")


def test_srun_gets_its_own_options_whole(scene):
    scene.allocate()
    command = ["exec", "--standalone", "--", "srun", "--wait", 5, "-N1", "-n1", "echo", "hello"]
    assert scene.user(*command, env=scene.env).stdout == "hello\n"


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
                stays(scene.steps, 2)
        finally:
            resume(slurm.daemons["n2"].pid)
            slurm("scontrol", "update", "nodename=n2", "state=resume", check=False)
        until(lambda: loss in str(cluster.job("job")), timeout=20)
        check = step_check(cluster.job("job")["parts"][0]["receipt"])
        assert (check["result"], check["permanent"]) == ("UNKNOWN", True)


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
    calls = [call for call in calls if "--version" not in call]
    assert all(allocation in call or f"--jobs={allocation}" in call for call in calls)
    times = [float(call[0]) for call in calls if call[1] == "squeue"]
    # The kill and the end of the job's processes each call for a look at once.
    assert len(times) > 3 and sum(b - a < 0.5 for a, b in itertools.pairwise(times)) <= 2
