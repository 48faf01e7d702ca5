"""Whole jobs on a real Slurm, beside another job of the same user."""

import shlex
import subprocess

import pytest
from support.harness import Device, Devices, Exec, outcomes, until
from support.slurm_scenes import scene, slurm, started, step_check  # noqa: F401

# ruff: noqa: F811

WAITED = pytest.mark.launcher(
    "`sbatch --wait`",
    "The job's steps and then its script get the signal, the grace and the kill. Arrays too.",
)


def stubborn(scene, mode, name):
    return f"exec {scene.user.programs}/stubborn {mode} {name} 1"


def ready(scene, *names):
    devices = Devices({name: Device(scene.user.home / name) for name in names})
    until(lambda: all(devices.lines("ready")))
    return devices


def submit(scene, *options):
    return scene.slurm("sbatch", "--parsable", "--mem=0", *options, **scene.user.identity)


def start(scene, script, *flags, env=None, **options):
    arguments = [*flags, "--", "bash", "-c", script]
    return Exec(*arguments, env=scene.env | (env or {}), user=scene.user, **options)


def add_launchers(scene):
    for name in ("allstop", "docker"):
        (scene.user.home / name).write_text("#!/bin/sh\ntouch up; sleep 600; :\n")
        (scene.user.home / name).chmod(0o755)


@pytest.fixture
def neighbour(scene):
    submit(scene, "--comment=mine", "--wrap", stubborn(scene, "plain", "other"))
    yield
    assert ready(scene, "other").all_held()


@WAITED
def test_an_array_is_killed_and_its_pending_tasks_never_start(up, slurm, scene, neighbour):
    cluster = up(1)
    cluster.open_to_all()
    task = "trap '' TERM; srun " + stubborn(scene, "deaf", "task$SLURM_ARRAY_TASK_ID")[5:]
    script = f"sbatch -W --mem=0 --array=0-5%2 --wrap {shlex.quote(task)}"
    start(scene, script, "--job", "job", "--grace", "500ms", env=cluster.socket("node1"))
    devices = ready(scene, "task0", "task1")
    assert outcomes(cluster.cancel("job", "--timeout", "25s")) == {"node1": "VERIFIED"}
    assert devices.held() == []
    assert len(slurm.jobs()) == 1 and not (scene.user.home / "task2").exists()


@WAITED
def test_steps_get_their_grace_before_the_script_gets_the_signal(slurm, scene, neighbour):
    srun, devices = scene.srun("checkpoint")
    (scene.user.home / "batch").write_text(
        f"""#!/bin/sh
#SBATCH -N2 --mem=0 --comment="mine too" -o %x.out
#SBATCH --wait
trap 'echo "$SLURM_JOB_NAME"; exit' TERM
{shlex.join(srun)}
sleep 600 & wait
"""
    )
    run = start(scene, "sbatch batch", "--standalone", "--grace", 50)
    until(lambda: all(devices.lines("ready")))
    assert "batch|mine too @" in slurm("squeue", "-h", "-o", "%j|%k")
    run.terminate()
    assert "killTime" not in run.end(143)["receipt"]
    assert devices.lines("checkpoint") == [["1"], ["1"]] and devices.held() == []
    assert (scene.user.home / "batch.out").read_text().splitlines()[-1] == "batch"


@WAITED
@pytest.mark.parametrize(
    "line",
    [
        "SBATCH_WAIT=1 sbatch -pclosed --wrap true",
        r"printf '#!/bin/sh\n#SBATCH -W\n' | sbatch -pclosed",
        r"sbatch -pclosed <(printf '#!/bin/sh\n#SBATCH -W\n')",
        r"mkdir d; printf '#!/bin/sh\n#SBATCH -W\n' >d/batch; sbatch -pclosed -D d batch",
        "sbatch --wait -pclosed : -pclosed --wrap true",
    ],
)
def test_a_pending_job_is_withdrawn(slurm, scene, line):
    run = start(scene, line, "--standalone")
    until(slurm.jobs)
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"
    assert slurm.jobs() == {}


def test_a_job_that_runs_to_its_end_keeps_its_output_and_exit_code(scene):
    line = "sbatch --parsable --wait --mem=0 -o out --wrap 'env; exit 3'"
    run = start(scene, line, "--standalone", stdout=subprocess.PIPE)
    assert run.end(3)["outcome"] == "VERIFIED"
    assert run.stdout.read().strip().isdigit()
    assert "ALLSTOP_DOORS" not in (scene.user.home / "out").read_text()


@pytest.mark.launcher("`sbatch`, `salloc --no-shell`", "It is handed over, and left alone.")
def test_a_job_that_nobody_waits_for_is_handed_over(slurm, scene):
    run = start(scene, "sbatch -pclosed --wrap true; salloc --no-shell", "--standalone")
    receipt = run.end(0)["receipt"]
    assert receipt["handedOver"] == ["sbatch --wrap", "salloc --no-shell"]
    assert sorted(slurm.jobs().values()) == ["PENDING", "RUNNING"]


@pytest.mark.launcher("`salloc CMD`", "Its steps are stopped, and the allocation is given back.")
def test_an_allocation_is_given_back_although_salloc_is_killed(slurm, scene, neighbour):
    srun, devices = scene.srun("deaf")
    inside = shlex.quote(f"trap '' TERM; {shlex.join(srun)}")
    run = start(scene, f"salloc -N2 --mem=0 sh -c {inside}", "--standalone", "--grace", 0.5)
    until(lambda: all(devices.lines("ready")))
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert devices.held() == [] and len(slurm.jobs()) == 1


@pytest.mark.launcher(
    "A launcher within a Slurm task or batch script",
    "If it still runs at the cancel, the job is unconfirmed.",
)
@pytest.mark.parametrize("outer", ["sbatch -W --mem=0 --wrap", "srun -N1 --mem=0 sh -c"])
@pytest.mark.parametrize(
    ("inner", "flags", "doubted"),
    [
        ("./docker run image", ["--grace=20"], True),
        ("./docker run image", ["--grace=20", "--signal-to=all"], True),
        ("./docker run image", ["--grace=0"], True),
        ("./docker run image", ["--grace=20", "--no-follow=containers"], False),
        ("./allstop run -- train", ["--grace=20"], True),
        ("{programs}/allstop exec --standalone -- ./docker run image", ["--grace=20"], True),
        ("./docker logs name", ["--grace=20"], False),
    ],
)
def test_a_launcher_that_slurm_runs_is_a_doubt(scene, outer, inner, flags, doubted):
    add_launchers(scene)
    inner = inner.format(programs=scene.user.programs)
    run = start(scene, f"{outer} '{inner}; true'", "--standalone", *flags)
    until((scene.user.home / "up").exists)
    run.terminate()
    part = run.end(125 if doubted else run.wait())
    assert part["outcome"] == ("STUCK" if doubted else "VERIFIED")
    assert ("a Slurm task started with" in str(part["receipt"]["checks"])) == doubted


@pytest.mark.parametrize(
    "script",
    [
        "./docker run image & srun sh -c 'touch step; sleep 600'",
        "(./docker run image &); touch step; sleep 600",
    ],
)
def test_so_is_one_beside_a_step_or_without_its_parent(scene, script):
    add_launchers(scene)
    run = start(scene, f"sbatch -W --mem=0 --wrap {shlex.quote(script)}", "--standalone")
    until(lambda: (scene.user.home / "up").exists() and (scene.user.home / "step").exists())
    run.terminate()
    assert "started with 'docker'" in str(run.end(125)["receipt"]["checks"])


def test_and_one_in_any_task_of_an_array_where_srun_is_slow(scene):
    add_launchers(scene)
    (slow := scene.user.home / "slow").mkdir()
    (slow / "srun").write_text('#!/bin/sh\nsleep 1.6; exec /usr/bin/srun "$@"\n')
    (slow / "srun").chmod(0o755)
    (slow / "sbatch").write_text('#!/bin/sh\nexec /usr/bin/sbatch "$@"\n')
    (slow / "sbatch").chmod(0o755)
    task = "touch task$SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID = 4 ] && ./docker run image"
    script = f"sbatch -W --mem=0 --array=0-5 --wrap {shlex.quote(task + '; sleep 600')}"
    run = start(scene, script, "--standalone", env={"PATH": f"{slow}:/usr/bin:/bin"})
    until(lambda: len(list(scene.user.home.glob("task?"))) == 6)
    until((scene.user.home / "up").exists)
    run.terminate()
    assert "started with 'docker'" in str(run.end(125)["receipt"]["checks"])


@pytest.mark.parametrize("outer", ["sbatch -W --mem=0 --wrap", "srun -N1 --mem=0 sh -c"])
@pytest.mark.parametrize(
    ("inner", "looks", "doubted"),
    [
        ("./docker run image", False, True),
        ("./docker logs name", False, False),
        ("true ./docker run image; touch up; sleep 600", True, False),
        ("true ./docker run -d image; touch up; sleep 600", True, True),
    ],
)
def test_and_one_that_the_command_names_unless_a_look_rules_it_out(
    scene, outer, inner, looks, doubted
):
    add_launchers(scene)
    (wrappers := scene.user.home / "wrappers").mkdir()
    refusal = "" if looks else 'case "$*" in *signal-steps*) exit 1;; esac'
    for name in ("sbatch", "srun"):
        (wrappers / name).write_text(f'#!/bin/sh\n{refusal}\nexec /usr/bin/{name} "$@"\n')
        (wrappers / name).chmod(0o755)
    env = {"PATH": f"{wrappers}:/usr/bin:/bin"}
    run = start(scene, f"{outer} '{inner}; true'", "--standalone", env=env)
    until((scene.user.home / "up").exists)
    run.terminate()
    part = run.end(125 if doubted else run.wait())
    assert part["outcome"] == ("STUCK" if doubted else "VERIFIED")
    assert ("started with 'docker'" in str(part["receipt"]["checks"])) == doubted


def test_and_one_whose_job_slurm_itself_has_ended(slurm, scene):
    add_launchers(scene)
    run = start(scene, "sbatch -W --mem=0 --wrap './docker run image; true'", "--standalone")
    until((scene.user.home / "up").exists)
    slurm("scancel", *slurm.jobs())
    assert "started with 'docker'" in str(run.end(125)["receipt"]["checks"])


@pytest.mark.parametrize(("option", "doubted"), [("--wait", True), ("--parsable", False)])
def test_and_a_job_that_its_script_waits_for(slurm, scene, option, doubted):
    script = f"sbatch -W --mem=0 --wrap 'true sbatch {option} inner; touch up; sleep 600'"
    run = start(scene, script, "--standalone")
    until((scene.user.home / "up").exists)
    slurm("scancel", *slurm.jobs())
    assert ("started with 'sbatch'" in str(run.end(run.wait())["receipt"]["checks"])) == doubted


def test_and_one_whose_step_was_killed_before_any_look(slurm, scene):
    add_launchers(scene)
    id = scene.allocate()
    run = start(scene, "srun -N1 -n1 sh -c './docker run image'; true", "--standalone")
    until((scene.user.home / "up").exists)
    slurm("scancel", "--signal=KILL", f"{id}.0")
    assert "started with 'docker'" in str(run.end(125)["receipt"]["checks"])


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ('true ssh n2 "nohup ./train &"', 125),
        ("true docker run image & true", 125),
        ("true ssh a x & p=$!; true ssh b y & for p in $p $!; do wait $p; done", 0),
        ('true docker run image sh -c "board & train"', 0),
        ("sleep 0.1 & true docker run image; exit 3", 3),
    ],
)
@pytest.mark.parametrize("outer", ["sbatch -W --mem=0 --wrap", "srun -N1 --mem=0 sh -c"])
def test_and_one_that_the_command_leaves_in_the_background(scene, outer, script, code):
    run = start(scene, f"{outer} {shlex.quote(script)}", "--standalone")
    assert run.end(code)["outcome"] == ("STUCK" if code == 125 else "VERIFIED")


def test_a_submission_whose_client_has_timed_out_may_still_run(scene):
    (wrappers := scene.user.home / "wrappers").mkdir()
    (wrappers / "sbatch").write_text(
        '#!/bin/sh\ncase "$*" in *--wrap*) sleep 6; exit 1;; esac\nexec /usr/bin/sbatch "$@"\n'
    )
    (wrappers / "sbatch").chmod(0o755)
    env = {"PATH": f"{wrappers}:/usr/bin:/bin"}
    run = start(scene, "sbatch -W --wrap true", "--standalone", env=env)
    assert "may be on its way" in str(run.end(125)["receipt"]["checks"])


def test_and_one_that_is_a_python_script(scene):
    script = "#!/usr/bin/env python3\nimport time\nopen('up', 'w').close()\ntime.sleep(600)\n"
    (scene.user.home / "docker-compose").write_text(script)
    (scene.user.home / "docker-compose").chmod(0o755)
    run = start(scene, "srun -N1 --mem=0 ./docker-compose up", "--standalone")
    until((scene.user.home / "up").exists)
    run.terminate()
    assert "started with 'docker-compose'" in str(run.end(125)["receipt"]["checks"])


def test_and_one_that_a_handler_starts(scene):
    add_launchers(scene)
    task = "trap './docker run image' TERM; touch step; sleep 600 & wait"
    run = start(scene, f"srun -N1 --mem=0 sh -c {shlex.quote(task)}", "--standalone", "--grace=9")
    until((scene.user.home / "step").exists)
    run.terminate()
    assert "started with 'docker'" in str(run.end(125)["receipt"]["checks"])


def test_another_job_that_has_been_given_the_scripts_variables_is_left_alone(scene):
    script = "env | grep ^SLURM >part; mv part variables; sleep 600"
    run = start(scene, f"sbatch -W --mem=0 --wrap '{script}'", "--standalone")
    until((variables := scene.user.home / "variables").exists)
    env = dict(line.split("=", 1) for line in variables.read_text().splitlines())
    exported = " ".join(f"{name}={env[name]}" for name in ("SLURM_JOB_ID", "SLURMD_NODENAME"))
    other = start(scene, f"{exported} {stubborn(scene, 'plain', 'other')}", "--standalone")
    devices = ready(scene, "other")
    run.terminate()
    assert run.end(run.wait())["outcome"] == "VERIFIED" and devices.all_held()
    other.terminate()
    other.wait()


@pytest.mark.parametrize(("launcher", "code"), [("/usr/bin/srun -N1", 0), ("./kubectl exec", 125)])
def test_an_allocation_covers_only_its_own_steps(slurm, scene, launcher, code):
    (kubectl := scene.user.home / "kubectl").write_text('#!/bin/sh\nshift; "$@"; true\n')
    kubectl.chmod(0o755)
    inside = shlex.quote(f"{launcher} {scene.user.programs}/stubborn plain task; true")
    run = start(scene, f"salloc -N1 --mem=0 sh -c {inside}", "--standalone", "--grace", 0.5)
    devices = ready(scene, "task")
    run.terminate()
    part = run.end(code or run.wait())
    assert ("past its shim" in str(part["receipt"]["checks"])) == bool(code)
    assert code or (part["outcome"] == "VERIFIED" and devices.held() == [])


def test_a_named_task_of_an_array_is_not_its_siblings(slurm, scene):
    task = stubborn(scene, "deaf", "task$SLURM_ARRAY_TASK_ID")
    array = submit(scene, "--array=0-4%2", "--wrap", task)
    devices = ready(scene, "task0", "task1")

    def end(id, **options):
        flags = ["--standalone", "--grace", 0.2, "--resource", f"slurm-job:{id}"]
        return scene.user("exec", *flags, "--", "true", env=scene.env, **options)

    end(f"{array}_3")
    assert slurm("squeue", "-hr", "-tPD", "-o", "%K").split() == ["2", "4"]
    end(f"{array}_1")
    assert devices.held() == ["task0"]
    end(array)
    assert devices.held() == [] and slurm.jobs() == {}
    assert "lists no such job" in end(99999, code=125).stderr


def test_a_named_job_that_was_requeued_off_a_lost_node_is_a_doubt(slurm, scene):
    """It is pending at both lists, and the wrapper says that its node has gone down since."""
    id = submit(scene, "--hold", "--nodelist=n2", "--wrap", stubborn(scene, "plain", "task"))
    scene.wrap(
        sinfo="""case $* in *%H*) echo "n2|down*|$(date +%s)|test" ;;
        *n2*) echo 'n2|down*|test' ;; *) exec $real "$@" ;; esac"""
    )
    flags = ["--standalone", "--kill-timeout=1s", "--grace=0", f"--resource=slurm-job:{id}"]
    run = start(scene, "touch up; sleep 3; touch later; exec sleep 600", *flags)
    until((scene.user.home / "up").exists)
    slurm("scontrol", "release", id)
    devices = ready(scene, "task")
    slurm("scontrol", "requeuehold", id)
    devices.wait_free()
    until(lambda: slurm.jobs()[id] == "PENDING" and (scene.user.home / "later").exists())
    run.terminate()
    assert "given up on n2" in step_check(run.end(125)["receipt"], "slurm-job:")["detail"]


# As a site's plugin may.
WITHOUT_TAGS = """
for word; do
    shift
    case $word in --job-name=* | --comment=*) ;; *) set -- "$@" "$word" ;; esac
done
exec $real "$@"
"""


@pytest.mark.parametrize("program", ["srun", "salloc"])
def test_an_allocation_that_has_lost_its_tag_is_a_doubt(up, slurm, scene, neighbour, program):
    cluster = up(1, kill_timeout="500ms")
    cluster.open_to_all()
    scene.wrap(**{program: WITHOUT_TAGS})
    task = "sh -c " + shlex.quote(stubborn(scene, "deaf", "task"))
    flags = ["--job", "job", "--grace", 0]
    start(scene, f"{program} --mem=0 {task}; true", *flags, env=cluster.socket("node1"))
    ready(scene, "task")
    job = max(slurm.jobs(), key=int)
    cluster("cancel", "job", code=4)
    until(lambda: f"`scancel {job}`" in cluster("status", "job", code=None).stdout)
    slurm("scancel", "--signal=KILL", job, check=False)
    slurm("scancel", job, check=False)
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}


def test_so_is_a_step_within_an_allocation(up, scene):
    cluster = up(1, kill_timeout="500ms")
    cluster.open_to_all()
    scene.allocate()
    others = scene.bystander()
    scene.wrap(srun=WITHOUT_TAGS)
    flags = {"flags": ["--job", "job"], "grace": 0, "env": cluster.socket("node1")}
    _, devices = scene.start("deaf", **flags)
    [step] = [id for id, name in scene.steps().items() if name != "bystander"]
    cluster("cancel", "job", code=4)
    until(lambda: f"`scancel {step}`" in cluster("status", "job", code=None).stdout)
    assert devices.all_held()
    scene.slurm("scancel", "--signal=KILL", step)
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert devices.held() == [] and others.all_held()


def test_but_not_a_submission_that_was_refused(scene, neighbour):
    script = "sbatch --mem=0 --wrap 'sleep 600'; srun -pnone true; salloc -pnone true; true"
    start(scene, script, "--standalone").end(0)


def test_a_script_is_stopped_before_its_steps_are_killed_and_slurm_is_not_told(slurm, scene):
    scene.wrap(
        scancel="""$real "$@"; case "$*" in *--batch*TSTP*)
            until grep -q '^State:.T' /proc/$(cat script)/status; do sleep 0.02; done
            squeue -h -o %T >state ;; esac"""
    )
    task = "echo $$ >script; srun " + stubborn(scene, "deaf", "task")[5:] + "; touch next"
    run = start(
        scene, f"sbatch -W --mem=0 --wrap {shlex.quote(task)}", "--standalone", "--grace", 0
    )
    devices = ready(scene, "task")
    run.terminate()
    run.end(137)
    assert devices.held() == [] and not (scene.user.home / "next").exists()
    assert (scene.user.home / "state").read_text() == "RUNNING\n"


def test_a_job_that_was_requeued_has_run_and_so_have_its_launchers(slurm, scene):
    add_launchers(scene)
    scene.wrap(squeue='$real "$@" | tee listed')
    run = start(scene, "sbatch -W --mem=0 --requeue --wrap './docker run train'", "--standalone")
    listed = scene.user.home / "listed"
    until(lambda: listed.exists() and "|RUNNING|" in listed.read_text())
    until((scene.user.home / "up").exists)
    slurm("scontrol", "requeuehold", *slurm.jobs())
    until(lambda: list(slurm.jobs().values()) == ["PENDING"], interval=0.1)
    run.terminate()
    assert "docker" in step_check(run.end(125)["receipt"], "slurm-job:")["detail"]
