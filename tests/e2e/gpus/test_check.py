"""`allstop check`, and its scripts for Slurm, against a stand-in for NVIDIA's library."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.gpus import CRASH, GIB, GPU_IS_LOST, HANG, start
from support.harness import BIN, ROOT, Exec, allstop, open_to_all, pause, until
from support.slurm import PROGRAMS, Slurm

ON_GPU0 = (0, "compute", GIB)


def check(*flags, code, **options):
    return json.loads(allstop("-o", "json", "check", *flags, code=code, **options).stdout)


def pids(holders):
    return {holder["pid"] for holder in holders}


def lives(pid):
    path = Path(f"/proc/{pid}/cmdline")
    return path.exists() and path.read_bytes() != b""


@pytest.fixture
def standalone(confined_root):
    """standalone(script, *flags) runs a job until the test ends."""
    runs = []

    def start(script, *flags, env=None):
        command = ["sh", "-c", f"{script}; exec sleep 600"]
        runs.append(Exec("--standalone", *flags, "--", *command, env=env))

    yield start
    for run in runs:
        run.terminate()
        run.communicate()


def test_a_machine_without_gpus_or_a_config_is_free(kernel, nobody):
    assert nobody("check").stdout == "no stray holds a GPU\n"
    assert "needs root" in nobody("check", "--kill", code=1).stderr
    nobody("check", "--timeout", "0", code=2)
    kernel.plug("0000:17:00.0", 0x10DE, 0x030200)
    assert "no driver to ask" in nobody("check", code=4).stdout


def test_it_names_a_stray_and_signals_nothing(driver):
    assert check(code=0) == {
        "result": "FREE",
        "strays": [],
        "others": [],
        "ended": [],
        "errors": [],
    }
    pid = driver.stranger("loose", ON_GPU0, (1, "graphics", 2 * GIB))
    report = check(code=5)
    assert report["result"] == "HELD"
    assert [(one["device"], one["pid"], one["memoryBytes"]) for one in report["strays"]] == [
        ("gpu0", pid, str(GIB)),
        ("gpu1", pid, str(2 * GIB)),
    ]
    *table, summary = allstop("check", code=5).stdout.splitlines()
    assert table[1].split() == ["gpu0", str(pid), "python3", "root", "1.0", "GiB", "-", "stray"]
    assert summary == f"gpu0 is held by pid {pid} (python3), which belongs to no job"
    assert pids(check("--kill", "--allow", "python3", code=0)["others"]) == {pid}
    assert lives(pid)


@pytest.mark.parametrize(
    "code, words", [(GPU_IS_LOST, "GPU is lost"), (HANG, "within 1s"), (CRASH, "exited with 137")]
)
def test_a_driver_that_fails_is_not_free(driver, code, words):
    driver.fail("GetComputeRunning", code, 1)
    report = check("--timeout", "1s" if code == HANG else "45s", code=4)
    assert report["result"] == "UNKNOWN" and words in report["errors"][0]


def test_a_stray_counts_and_is_ended_though_another_gpu_fails(driver):
    pid = driver.stranger("loose", ON_GPU0)
    driver.fail("GetComputeRunning", GPU_IS_LOST, 1)
    assert check(code=5)["errors"]
    assert pids(check("--kill", code=4)["ended"]) == {pid}


@pytest.fixture
def squeue(tmp_path, monkeypatch):
    """squeue(script) stands in for Slurm's, which by default lists job 7."""

    def write(script):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "squeue").chmod(0o755)

    write("echo 7 0 0 RUNNING")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return write


@pytest.mark.parametrize(("script", "code"), [("echo 7 0 0 RUNNING", 0), (":", 5), ("exit 1", 4)])
def test_without_slurms_daemons_a_cgroup_does_not_show_a_running_job(
    driver, move, squeue, script, code
):
    move(driver.stranger("task", ON_GPU0), "system.slice/slurmstepd.scope/job_7/step_0/user/task_0")
    squeue(script)
    check(code=code)


@pytest.mark.usefixtures("squeue")
def test_kill_climbs_the_ladder_and_spares_every_owner(driver, up, move, background, standalone):
    cluster = up(1)
    owned = {start(cluster, driver, "job", ON_GPU0)}
    adopted = driver.stranger("adopted", ON_GPU0)
    cluster("adopt", "--node", "node1", "--pid", adopted)
    for way in ("cgroup", "subreaper"):
        standalone(f"env -i setsid -f {driver.command(way, ON_GPU0)}", "--containment", way)
        owned.add(driver.pid(way))
    for name, group in (
        ("pod", f"kubepods.slice/kubepods-pod1.slice/cri-containerd-{'ab' * 32}.scope"),
        ("slurm", "system.slice/slurmstepd.scope/job_7/step_0/user/task_0"),
        ("newer-slurm", "system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0"),
    ):
        owned.add(move(driver.stranger(name, ON_GPU0), group))
    owned |= {adopted, driver.stranger("server", ON_GPU0, title="nvidia-cuda-mps")}
    assert pids(check(code=0)["others"]) == owned

    pause(stopped := driver.stranger("stopped", ON_GPU0))
    heir = driver.stranger("heir", (1, "compute", GIB), fork=True)
    poser = driver.stranger("poser", ON_GPU0, env={"ALLSTOP_JOB_ID": "over", "SLURM_JOB_ID": "3"})
    previous = signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    deaf = driver.stranger("deaf", ON_GPU0)
    signal.signal(signal.SIGUSR1, previous)
    monitor = background("sh", "-c", f"exec 3<{driver.dir}/dev/nvidia14; echo; exec sleep 600")
    daemon = driver.stranger("daemon", (1, "unlisted", 0), fork=True)
    move(daemon, "system.slice/gmond.service")
    impostor = driver.stranger("impostor", ON_GPU0, title="Xorg")
    report = check("--kill", "--signal", "USR1", "--grace", "1s", code=0)
    assert (
        pids(report["ended"]) >= {stopped, heir, poser, deaf, impostor} and report["strays"] == []
    )
    assert not lives(heir) and all(map(lives, owned | {monitor, daemon}))
    for pid, cause in ((stopped, signal.SIGUSR1), (deaf, signal.SIGKILL)):
        assert os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT).si_status == cause


def test_a_stray_that_shows_late_has_a_whole_grace(driver, tmp_path):
    script = f"exec 3<{driver.dir}/dev/nvidiactl; trap ': >saved; exit' TERM; echo; read _"
    late = subprocess.Popen(["sh", "-c", script], cwd=tmp_path, stdin=-1, stdout=-1)
    late.stdout.readline()
    previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    first = driver.stranger("first", ON_GPU0)
    signal.signal(signal.SIGTERM, previous)
    driver.set("slow")
    checker = subprocess.Popen([BIN / "allstop", "check", "--kill", "--grace=500ms"], stdout=-1)
    until(lambda: not lives(first))
    driver.stranger("lister", ON_GPU0, listed_as=late.pid)
    until((tmp_path / "saved").exists)
    late.communicate()
    driver.close()
    assert b"ended 2 strays" in checker.communicate()[0] and checker.returncode == 0


def test_a_container_that_a_job_may_have_named_is_not_ended(driver, standalone, move, tmp_path):
    boxed = move(driver.stranger("boxed", ON_GPU0), f"docker-{'cd' * 32}.scope")
    standalone(f"touch {tmp_path}/plain")
    until((tmp_path / "plain").exists)
    assert pids(check(code=5)["strays"]) == {boxed}
    (engine := tmp_path / "docker").write_text("#!/bin/sh\n")  # It has no containers.
    engine.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    flags = ["--resource", "docker:web", "--grace=0", "--kill-timeout=1s"]
    standalone(f"touch {tmp_path}/named", *flags, env=env)
    until((tmp_path / "named").exists)
    assert "may have named it" in check("--kill", code=4)["errors"][0] and lives(boxed)


def test_kill_takes_the_drivers_word_and_not_its_own(driver):
    pid = driver.stranger("loose", ON_GPU0)
    driver.set("slow")
    report = check("--kill", "--grace", "0", "--kill-timeout", "300ms", code=5)
    assert pids(report["strays"]) == {pid} and report["ended"] == [] and not lives(pid)


def test_a_child_of_a_running_job_may_keep_its_dead_parents_memory(driver, standalone):
    standalone(driver.command("heir", ON_GPU0, fork=True))
    heir = driver.pid("heir")
    assert check("--kill", code=0)["ended"] == [] and lives(heir)


class TestSlurm:
    @pytest.fixture
    def slurm(self, driver, tmp_path, monkeypatch):
        """One node, with both scripts installed. They find the stand-in as they would a driver."""
        if not all(map(shutil.which, PROGRAMS)):
            pytest.skip(f"needs {PROGRAMS}")
        monkeypatch.delenv("SSH_CONNECTION", raising=False)
        open_to_all(tmp_path)
        (scripts := tmp_path / "libexec/allstop").mkdir(parents=True)
        shutil.copytree(ROOT / "deploy/slurm", scripts, dirs_exist_ok=True)
        (wrapper := tmp_path / "bin/allstop").parent.mkdir()
        wrapper.write_text(
            f"#!/bin/sh\nexport LD_LIBRARY_PATH={driver.dir}\n"
            f'{BIN}/allstop "$@" --grace=0 --kill-timeout=1s\n'
            f'status=$?; echo "$*: $status" >>{tmp_path}/checks; exit $status\n'
        )
        wrapper.chmod(0o755)
        made = []

        def start_with(*lines):
            made.append(Slurm(["n1"], lines=[line.format(scripts) for line in lines]))
            return made[0]

        yield start_with
        for cluster in made:
            cluster("scancel", "--signal=KILL", "--user=root", check=False)
            until(lambda cluster=cluster: not cluster.jobs(), interval=0.1)
            cluster.close()

    def test_the_epilog_frees_the_gpu_or_drains_the_node(self, slurm, driver, move, tmp_path):
        slurm = slurm("Epilog={}/epilog")

        def job(name, then):
            """Leaves a daemon on the GPU, which escapes a Slurm without cgroups."""
            script = f"setsid -f {driver.command(name, ON_GPU0)}; {then}"
            id = slurm("sbatch", "--parsable", "-o", "/dev/null", "--wrap", script)
            return id, driver.pid(name)

        def end(id):
            slurm("scancel", id)
            until(lambda: id not in slurm.jobs(), interval=0.1)
            return slurm("sinfo", "-h", "-p", "all", "-o", "%T")

        older = move(driver.stranger("older", ON_GPU0), f"docker-{'ef' * 32}.scope")
        born = time.time()
        until(lambda: time.time() > born + 1.1)  # Slurm dates a job to the second.
        # A worker that sets its title has no environment to show, but its parent has.
        worker = shlex.quote(f"env -i {driver.command('worker', ON_GPU0)}; true")
        rest = f"setsid -f sh -c {worker}; exec {driver.command('task', ON_GPU0)}"
        neighbour, daemon = job("daemon", rest)
        allocation = slurm("salloc", "--no-shell").split("Granted job allocation ")[1].split()[0]
        spared = {
            daemon,
            driver.pid("task"),
            driver.pid("worker"),
            driver.stranger("stepless", ON_GPU0, env={"SLURM_JOB_ID": allocation}),
            driver.stranger("by-ssh", ON_GPU0, env={"SSH_CONNECTION": "127.0.0.1 1 127.0.0.1 22"}),
            move(driver.stranger("boxed", ON_GPU0), f"docker-{'cd' * 32}.scope"),
        }
        leaky, leftover = job("leftover", "sleep 600")
        loose = driver.stranger("loose", ON_GPU0)
        assert end(leaky) == "mixed"
        assert not any(map(lives, (leftover, loose, older))) and all(map(lives, spared))

        assert end(allocation) == "mixed" and not lives(driver.pid("stepless"))
        driver.set("slow")
        assert end(neighbour).startswith("drain") and not any(map(lives, spared))
        assert (tmp_path / "checks").read_text().splitlines() == [
            f"check --kill: {status}" for status in (0, 0, 5)
        ]

    def test_the_health_check_drains_and_ends_nothing(self, slurm, driver, tmp_path):
        slurm = slurm("HealthCheckProgram={}/health-check", "HealthCheckInterval=1")
        # Slurm does not tell a health check where its config is.
        real = f"SLURM_CONF={slurm.env['SLURM_CONF']} {shutil.which('scontrol')}"
        (wrapper := tmp_path / "bin/scontrol").write_text(f'#!/bin/sh\n{real} "$@"')
        wrapper.chmod(0o755)
        slurm("sbatch", "-o", "/dev/null", "--wrap", driver.command("task", ON_GPU0))
        driver.pid("task")
        (checks := tmp_path / "checks").write_text("")
        until(lambda: checks.read_text().count("check: 0") >= 2)
        pid = driver.stranger("loose", ON_GPU0)
        reason = until(lambda: slurm("sinfo", "-hR", "-o", "%E"), interval=0.1)
        assert reason == f"allstop: gpu0 is held by pid {pid} (python3), which belongs to no job"
        assert lives(pid)

        # The controller alone could say whether that job runs here.
        driver.reap(pid)
        doubtful = driver.stranger("doubtful", ON_GPU0, env={"SLURM_JOB_ID": "999"})
        (failing := tmp_path / "bin/squeue").write_text("#!/bin/sh\nexit 1\n")
        failing.chmod(0o755)
        env = slurm.env | {"PATH": f"{failing.parent}:{os.environ['PATH']}"}
        assert "Slurm does not say" in check("--kill", code=4, env=env)["errors"][0]
        assert lives(doubtful)
        env = slurm.env | {"SLURMD_NODENAME": "n1", "SQUEUE_STATES": "nonsense"}
        assert pids(check("--kill", code=0, env=env)["ended"]) == {doubtful}
