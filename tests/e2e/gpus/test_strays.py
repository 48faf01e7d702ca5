"""Holders of GPUs that belong to no job, under each value of --strays."""

import contextlib
import fcntl
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.claims import in_a_container, ticks
from support.engines import Docker, Podman
from support.gpus import GIB, GPU_IS_LOST, checks, receipt_of, start
from support.harness import (
    PATIENCE,
    Exec,
    Nobody,
    allstop,
    keeper_at,
    kill,
    outcomes,
    pause,
    resume,
    stays,
    until,
)
from support.scenes import on

ON_GPU0, ON_GPU1 = (0, "compute", GIB), (1, "compute", GIB)


def strays(where):
    return {stray["pid"]: stray["suspect"] for stray in where["strays"]}


def take_gpu(driver, worker):
    """What comes within a tenth of a second of the part's start counts as having been there."""
    late_enough = ticks() + os.sysconf("SC_CLK_TCK") // 10
    until(lambda: ticks() > late_enough)
    os.kill(worker, signal.SIGUSR1)
    until(lambda: worker in driver.holders())


@contextlib.contextmanager
def in_a_slurm_job(pid):
    (group := Path("/sys/fs/cgroup/slurmstepd.scope/job_7")).mkdir(parents=True)
    (group / "cgroup.procs").write_text(str(pid))
    try:
        yield
    finally:
        kill(pid)
        until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()
        group.parent.rmdir()


@on(Podman)
def test_a_container_that_is_handed_over_may_keep_its_gpu(driver, scene):
    script = "exec 3</gpu/dev/nvidiactl 4</gpu/dev/nvidia15; exec stubborn deaf device"
    command = scene.command(script, "--detach", f"--volume={driver.dir}/dev:/gpu/dev")
    run = scene.start(f"{command}; touch returned; sleep 600", "--no-follow=containers", grace=1)
    until((scene.dir / "returned").exists)
    pid = scene.engine.inspect("task")["State"]["Pid"]
    with (driver.dir / f"contexts/0-compute-{pid}").open("w") as context:
        fcntl.lockf(context, fcntl.LOCK_EX)
        print(0, "compute", pid, GIB, file=context, flush=True)
        run.terminate()
        assert run.end(143)["outcome"] == "VERIFIED" and scene.device.held()


def test_the_policy_is_set_shown_and_checked(up):
    cluster = up(1)

    def update(*flags):
        return cluster("set", "update", "local", *flags).stdout.splitlines()[-1].split(None, 1)

    assert cluster("set", "show", "local").stdout.split()[-2:] == ["strays:", "hold"]
    flags = ["--strays", "kill", "--allow-stray", "Xorg", "--allow-stray", "ollama"]
    assert update(*flags) == ["strays:", "kill, but allow Xorg, ollama"]
    assert update("--lease", "2m") == ["strays:", "kill, but allow Xorg, ollama"]
    assert update("--allow-stray", "Xorg") == ["strays:", "kill, but allow Xorg"]
    assert update("--allow-stray", "") == ["strays:", "kill"]
    policy = cluster.json("set", "create", "more", "--nodes", "n9", *flags)["nodeSet"]["policy"]
    assert (policy["strays"], policy["allowedStrays"]) == ("KILL", ["Xorg", "ollama"])
    cluster("set", "update", "local", "--strays", "maim", code=2)
    said = cluster("set", "update", "local", "--allow-stray", "/usr/bin/Xorg", code=2).stderr
    assert "is not the name of a process" in said


def test_an_idle_node_names_its_strays_but_not_jobs_or_allowed_programs(driver, up):
    stray = driver.stranger("stray", ON_GPU0)
    driver.stranger("screen", ON_GPU1, title="a-display-server-with-a-long-name")
    job = Exec("--standalone", "--", "sh", "-c", driver.command("job", ON_GPU1))
    driver.pid("job")
    cluster = up(1, allow_stray="a-display-server-with-a-long-name")
    until(lambda: strays(cluster.node("node1")) == {stray: False})
    assert f"node1 pid {stray} (python3) of root on gpu0, 1.0 GiB" in cluster("nodes").stdout
    assert cluster.node("node1")["reusable"]
    driver.reap(stray)
    until(lambda: not cluster.node("node1")["strays"])
    job.terminate()
    job.end(143)


class TestHold:
    def test_what_the_job_cannot_have_started_is_only_named(self, driver, up):
        older = driver.stranger("older", ON_GPU0)
        cluster = up(1, allow_stray="Xorg")
        start(cluster, driver, "train", ON_GPU0)
        neighbour = start(cluster, driver, "neighbour", ON_GPU0)
        other = driver.stranger("other", ON_GPU0, account=Nobody.ID)
        allowed = driver.stranger("allowed", ON_GPU0, title="Xorg")
        scheduled = driver.stranger("scheduled", ON_GPU0)
        with in_a_slurm_job(scheduled):
            receipt = receipt_of(cluster.cancel("train"))
            assert strays(receipt) == {older: False, other: False, scheduled: False}
            assert driver.holders() == {older, neighbour, other, allowed, scheduled}

    @pytest.mark.parametrize("cold", [False, True], ids=["later", "while-the-driver-starts"])
    def test_an_older_process_that_takes_a_gpu_during_the_job_is_suspect(self, driver, up, cold):
        worker = driver.stranger("worker", ON_GPU0, on_request=True)
        cluster = up(1)
        driver.start_slowly(2 if cold else 0)
        cluster.start("train")
        until(driver.starts)
        if not cold:
            cluster("who", code=None)  # The watcher has answered.
        take_gpu(driver, worker)
        assert strays(receipt_of(cluster.cancel("train", code=4))) == {worker: True}
        cluster("confirm-gone", "train", "--reason", "that is my notebook")
        until(lambda: cluster.node("node1")["reusable"])
        assert driver.holders() == {worker}

    def test_an_older_process_that_came_before_a_new_watcher_is_a_suspect(self, driver, up):
        worker = driver.stranger("worker", ON_GPU0, on_request=True)
        notebook = driver.stranger("notebook", ON_GPU1)
        cluster = up(1)
        cluster.start("train")
        record = cluster.home("node1") / "state/parts/train/holdings"
        until(record.exists)
        first = record.read_bytes()
        until(lambda: record.read_bytes() != first)  # It has who was there before.
        os.kill(worker, signal.SIGUSR1)
        until(lambda: worker in driver.holders())
        for pid in sorted(cluster.keepers("node1"), reverse=True):
            kill(pid)
        found = strays(receipt_of(cluster.cancel("train", code=4)))
        assert found == {worker: True, notebook: False}

    def test_so_is_one_that_the_driver_has_failed_to_name(self, driver, up):
        worker = driver.stranger("worker", ON_GPU1, on_request=True)
        driver.stranger("notebook", ON_GPU1)
        cluster = up(1, kill_timeout="500ms")
        cluster.start("train")
        record = cluster.home("node1") / "state/parts/train/holdings"
        until(record.exists)
        first = record.read_bytes()
        until(lambda: record.read_bytes() != first)  # It has who was there before.
        driver.fail("ComputeRunning", GPU_IS_LOST, 1)
        take_gpu(driver, worker)
        [check] = checks(receipt_of(cluster.cancel("train", code=4)), "gpus")
        assert f"pid {worker} " in check["detail"] and not cluster.node("node1")["quarantined"]
        driver.reap(worker)
        assert outcomes(cluster.ended("train")) == {"node1": "VERIFIED"}

    def test_a_keeper_that_has_lost_the_jobs_account_suspects_any(self, driver, up):
        cluster = up(1)
        cluster.shell("train", "exec sleep 600", user="nobody", chdir="/")
        until(lambda: "startTime" in cluster.job("train")["parts"][0].get("receipt", {}))
        stray = driver.stranger("stray", ON_GPU0, account=Nobody.ID)
        record = cluster.home("node1") / "state/parts/train/holdings"
        keeper = min(cluster.keepers("node1"))
        pause(keeper)
        record.unlink()
        kill(keeper)
        assert strays(receipt_of(cluster.cancel("train", code=4))) == {stray: True}

    def test_a_suspect_outlasts_an_error_a_new_keeper_and_a_new_watcher(self, driver, up):
        worker = driver.stranger("worker", ON_GPU0, on_request=True)
        cluster = up(1)
        driver.start_slowly(0)
        cluster.start("train")
        cluster("who", code=None)  # The watcher has answered.
        take_gpu(driver, worker)
        cluster.cancel("train", code=4)
        driver.fail("ComputeRunning", GPU_IS_LOST, 0)
        until(lambda: "has a GPU open" in cluster("status", "train").stdout)
        driver.recover()
        [watcher] = [pid for pid in driver.starts() if Path(f"/proc/{pid}/fd/0").exists()]
        keeper = min(cluster.keepers("node1"))  # The others are its helpers.
        pause(keeper)  # The watcher would leave by itself after the keeper's death.
        kill(watcher)
        kill(keeper)
        until(lambda: driver.starts()[-1] != watcher)
        stays(lambda: outcomes(cluster.job("train")) == {"node1": "STUCK"}, 5)
        driver.reap(worker)
        assert outcomes(cluster.ended("train")) == {"node1": "VERIFIED"}

    @pytest.mark.parametrize(("first", "code"), [("true", 0), ("sudo --version", 4)])
    def test_sudo_opens_every_engine_and_roots_account(self, driver, up, nobody, first, code):
        cluster = up(1)
        cluster.open_to_all()
        script = f"{first}; touch ran; exec sleep 600"
        (only := nobody.home / "bin").mkdir()  # It has no engine's client.
        for name in ("sleep", "sudo", "touch"):
            (only / name).symlink_to(f"/usr/bin/{name}")
        env = cluster.socket("node1") | {"PATH": str(only)}
        Exec("--job=train", "--", "/bin/sh", "-c", script, env=env, user=nobody)
        until((nobody.home / "ran").exists)
        boxed, roots = driver.stranger("boxed", ON_GPU0, account=1), driver.stranger("r", ON_GPU0)
        with in_a_container(boxed):
            found = strays(receipt_of(cluster.cancel("train", code=code)))
        assert found == {boxed: bool(code), roots: bool(code)}

    def test_every_engine_is_open_to_an_account_that_may_run_sudo(self, driver, up, nobody):
        cluster = up(1)
        cluster.open_to_all()
        nobody.identity["extra_groups"] = ["sudo"]
        script = "touch ran; exec sleep 600"
        Exec("--job=train", "--", "sh", "-c", script, env=cluster.socket("node1"), user=nobody)
        until((nobody.home / "ran").exists)
        boxed, roots = driver.stranger("boxed", ON_GPU0, account=1), driver.stranger("r", ON_GPU0)
        with in_a_container(boxed):
            found = strays(receipt_of(cluster.cancel("train", code=4)))
        assert found == {boxed: True, roots: False}

    @pytest.mark.parametrize(
        ("own", "same", "other"),
        [
            ("slurmstepd.scope/job_7/step_0", "slurmstepd.scope/job_7/step_batch", "job_7=job_8"),
            ("slurmstepd.scope/s8G5/step_0", "slurmstepd.scope/s8G5/step_batch", "s8G5=s9H2"),
            ("kubepods/pod12ab/main", "kubepods/pod12ab/main/shell", "pod12ab=pod34cd"),
            (
                "kubepods.slice/kubepods-pod12ab.slice/main",
                "kubepods.slice/kubepods-pod12ab.slice/sidecar",
                "pod12ab=pod34cd",
            ),
        ],
    )
    def test_the_jobs_own_slurm_job_or_pod_is_no_excuse(self, driver, up, own, same, other):
        cluster = up(1)
        groups = [Path("/sys/fs/cgroup", g) for g in (own, same, same.replace(*other.split("=")))]
        for group in groups:
            group.mkdir(parents=True, exist_ok=True)
        run = Exec(
            *("--job=train", "--", "sh", "-c", "touch up; exec sleep 600"),
            env=cluster.socket("node1"),
            cwd=cluster.work,
            preexec_fn=lambda: (groups[0] / "cgroup.procs").write_text("0"),
        )
        until((cluster.work / "up").exists)
        beside, apart = driver.stranger("beside", ON_GPU0), driver.stranger("apart", ON_GPU0)
        try:
            (groups[1] / "cgroup.procs").write_text(str(beside))
            (groups[2] / "cgroup.procs").write_text(str(apart))
            found = strays(receipt_of(cluster.cancel("train", code=4)))
            assert found == {beside: True, apart: False}
        finally:
            driver.close()
            run.wait(PATIENCE)
            top = Path("/sys/fs/cgroup", own.split("/")[0])
            until(lambda: "populated 0" in (top / "cgroup.events").read_text())
            for procs in sorted(top.rglob("cgroup.procs"), key=lambda path: -len(path.parts)):
                procs.parent.rmdir()

    def test_a_container_is_suspect_if_the_account_may_use_its_engine(self, driver, up):
        cluster = up(1)
        cluster.start("train")
        cluster.start("other", no_follow="containers")
        boxed = driver.stranger("boxed", ON_GPU0, account=Nobody.ID)
        with in_a_container(boxed):
            assert strays(receipt_of(cluster.cancel("other"))) == {boxed: False}
            assert strays(receipt_of(cluster.cancel("train", code=4))) == {boxed: True}

    def test_root_may_have_used_an_engine_that_has_no_known_socket(self, driver, up):
        cluster = up(1)
        cluster.start("train")
        boxed = driver.stranger("boxed", ON_GPU0, account=Nobody.ID)
        with in_a_container(boxed) as socket:
            socket.unlink()
            assert strays(receipt_of(cluster.cancel("train", code=4))) == {boxed: True}
            socket.touch()

    def test_the_id_of_a_job_that_has_ended_is_no_excuse(self, driver, up):
        cluster = up(1)
        cluster.start("train")
        stray = driver.stranger("stray", ON_GPU0, env=os.environ | {"ALLSTOP_JOB_ID": "old"})
        assert strays(receipt_of(cluster.cancel("train", code=4))) == {stray: True}

    def test_a_name_like_those_of_nvidias_daemons_is_no_excuse(self, driver, up):
        cluster = up(1)
        cluster.start("train")
        stray = driver.stranger("stray", ON_GPU0, title="dcgmproftester")
        assert strays(receipt_of(cluster.cancel("train", code=4))) == {stray: True}

    @on(Docker)
    def test_a_container_that_another_job_has_named_is_no_stray(self, driver, engine, scene, up):
        cluster = up(1)
        cluster.start("train")
        engine(*scene.container("exec sleep 600 <driver/dev/nvidia15", "-d"))
        pid = int(engine("inspect", "--format={{.State.Pid}}", "task"))
        driver.stranger("memory", ON_GPU0, listed_as=pid)
        flags = ["--resource", "docker:task"]
        owner = scene.start("echo >named; sleep 600", *flags, grace=0, ready=False)
        until((scene.dir / "named").exists)
        assert strays(receipt_of(cluster.cancel("train"))) == {}
        driver.close()
        owner.terminate()
        owner.end(137)

    def test_a_gpu_that_does_not_answer_hides_no_suspect(self, driver, up):
        cluster = up(1, kill_timeout="500ms")
        cluster.start("train")
        stray = driver.stranger("stray", ON_GPU1)
        driver.fail("ComputeRunning", GPU_IS_LOST, 1)
        [check] = checks(receipt_of(cluster.cancel("train", code=4)), "gpus")
        assert f"pid {stray} " in check["detail"] and not cluster.node("node1")["quarantined"]
        driver.reap(stray)
        assert outcomes(cluster.ended("train")) == {"node1": "VERIFIED"}


class TestName:
    def test_a_suspect_is_named_and_left_alone(self, driver, up):
        cluster = up(1, strays="name")
        cluster.start("train")
        alone = Exec("--standalone", "--", "sh", "-c", driver.command("alone", ON_GPU1))
        driver.pid("alone")
        stray = driver.stranger("stray", ON_GPU0)
        assert strays(receipt_of(cluster.cancel("train"))) == {stray: True}
        alone.terminate()
        assert strays(alone.end(143)["receipt"]) == {stray: True}
        assert driver.holders() == {stray}

    @pytest.mark.parametrize("seen", [False, True], ids=["never-seen", "seen-alive"])
    def test_a_dead_pid_that_came_during_the_job_is_not_gone(self, driver, up, seen):
        cluster = up(1, strays="name", kill_timeout="500ms")
        cluster.start("train")
        driver.set("slow")
        pid = driver.stranger("leak", ON_GPU1)
        if seen:
            cluster("who", code=None)
        driver.reap(pid)
        cluster("cancel", "train", "--detach")
        # On a busy machine, the kill timeout passes before the GPUs have been checked.
        until(lambda: receipt_of(cluster.job("train")).get("strays"))
        receipt = receipt_of(cluster.cancel("train", code=4))
        assert strays(receipt) == {pid: True} and receipt["strays"][0]["remark"].startswith("dead")
        assert not cluster.node("node1")["quarantined"]
        driver.recover()
        assert outcomes(cluster.ended("train")) == {"node1": "VERIFIED"}

    def test_a_new_keeper_knows_the_parts_own_dead_pid(self, driver, up, tmp_path):
        cluster = up(1, kill_timeout="500ms")
        cluster.shell(
            "train", f"echo $ALLSTOP_DOORS >runtime; {driver.command('worker', ON_GPU1)}; :"
        )
        driver.pid("worker")
        driver.set("slow")
        until(lambda: cluster("cancel", "train", code=None).returncode == 5)
        kill(keeper_at((tmp_path / "runtime").read_text().strip()))
        stays(lambda: cluster.node("node1")["quarantined"], 4)
        cluster("cancel", "train", code=5)

    def test_but_a_neighbours_is_for_the_neighbour_to_wait_for(self, driver, up):
        cluster = up(1, kill_timeout="500ms")
        cluster.start("train")
        start(cluster, driver, "neighbour", ON_GPU1)
        driver.set("slow")
        until(lambda: cluster("cancel", "neighbour", code=None).returncode == 5)
        assert strays(receipt_of(cluster.cancel("train"))) == {}


class TestKill:
    def test_strays_get_the_ladder_when_the_last_part_ends(self, driver, up, tmp_path):
        cluster = up(1, strays="kill")
        deaf = driver.stranger("deaf", ON_GPU0, note_term=str(tmp_path / "terms"))
        heir = driver.stranger("heir", ON_GPU1, fork=True)
        monitor = subprocess.Popen(["sleep", "600"], stdin=(driver.dir / "dev/nvidia14").open())
        for job in ("first", "second", "third"):
            cluster.start(job, "plain", grace="1s")
        assert deaf in strays(receipt_of(cluster.cancel("first")))
        assert not (tmp_path / "terms").exists()

        jobs = cluster.json("cancel", "second", "third")["jobs"]
        assert driver.holders() == set() and (tmp_path / "terms").read_text() == "TERM\n"
        warnings = " ".join(warning for job in jobs for warning in receipt_of(job)["warnings"])
        assert f"pid {deaf} " in warnings and f"pid {heir} " in warnings
        assert monitor.poll() is None
        monitor.kill()
        monitor.wait()

    def test_also_after_a_job_that_ends_by_itself_and_their_memory_is_waited_for(self, driver, up):
        stray = driver.stranger("stray", ON_GPU0)
        cluster = up(1, strays="kill", kill_timeout="500ms", fallback="stop", fence_delay=0)
        driver.set("slow")
        cluster.shell("job", "true", grace="200ms")
        until(lambda: outcomes(cluster.job("job")) == {"node1": "STUCK"})
        assert strays(receipt_of(cluster.job("job"))) == {stray: False}
        driver.recover()
        assert cluster.ended("job")["state"] == "SUCCEEDED" and cluster.power() == ["on"]

    @pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
    def test_no_process_of_another_job_is_signalled(self, driver, up, containment):
        cluster = up(2, strays="kill")
        on_node2 = start(cluster, driver, "on-node2", ON_GPU0, nodes="node2")
        script = f"(env -i setsid {driver.command('alone', ON_GPU0)} &); sleep 600"
        alone = Exec("--standalone", "--containment", containment, "--", "sh", "-c", script)
        adopted = driver.stranger("adopted", ON_GPU0)
        cluster("adopt", "--job", "adopted", "--node", "node2", "--pid", adopted)
        step = driver.stranger("step", ON_GPU0, env={"ALLSTOP_JOB_ID": "launched-elsewhere"})
        boxed, scheduled = driver.stranger("boxed", ON_GPU0), driver.stranger("slurm", ON_GPU0)
        spared = {on_node2, driver.pid("alone"), adopted, step, boxed, scheduled}
        driver.stranger("stray", ON_GPU1)
        with in_a_container(boxed), in_a_slurm_job(scheduled):
            job = cluster.json("run", "--nodes", "node1", "--", "true")["job"]
            assert driver.holders() == spared
        assert set(strays(receipt_of(job))) == {step, boxed, scheduled}
        assert all("spared, since" in stray["remark"] for stray in receipt_of(job)["strays"])
        alone.terminate()
        alone.end(143)

    def test_nor_is_one_whose_reaper_and_keeper_are_dead(self, driver, up):
        cluster = up(1, strays="kill")
        script = f"echo $PPID $ALLSTOP_DOORS; env -i {driver.command('alone', ON_GPU0)}; true"
        alone = Exec("--standalone", "--", "sh", "-c", script, stdout=subprocess.PIPE)
        reaper, runtime_directory = alone.stdout.readline().split()
        pid = driver.pid("alone")
        pause(alone.pid)  # It would start another keeper.
        kill(keeper_at(runtime_directory))
        kill(int(reaper))
        job = cluster.json("run", "--nodes", "node1", "--", "true")["job"]
        assert driver.holders() == {pid} and strays(receipt_of(job)) == {pid: False}
        resume(alone.pid)
        alone.communicate(timeout=PATIENCE)
        assert driver.holders() == set()

    def test_but_check_does_not_take_a_reaper_alone_for_a_job(self, driver):
        script = f"echo $ALLSTOP_DOORS; {driver.command('alone', ON_GPU0)}; true"
        alone = Exec("--standalone", "--", "sh", "-c", script, stdout=subprocess.PIPE)
        runtime_directory = alone.stdout.readline().strip()
        pid = driver.pid("alone")
        pause(alone.pid)  # It would start another keeper.
        kill(keeper_at(runtime_directory))
        assert str(pid) in allstop("check", code=5).stdout
        resume(alone.pid)
        alone.terminate()
        alone.communicate(timeout=PATIENCE)

    def test_nor_is_a_worker_of_ray(self, driver, up, background):
        worker = driver.command("worker", ON_GPU0)
        background("sh", "-c", f"printf raylet >/proc/self/comm; echo; {worker}; true")
        pid = driver.pid("worker")
        job = up(1, strays="kill").json("run", "--nodes", "node1", "--", "true")["job"]
        assert driver.holders() == {pid} and strays(receipt_of(job)) == {pid: False}
        kill(pid)

    def test_a_standalone_job_ends_none(self, driver, up):
        up(1, strays="kill")
        stray = driver.stranger("stray", ON_GPU0)
        allstop("exec", "--standalone", "--", "true")
        assert driver.holders() == {stray}

    def test_jobs_that_keep_starting_are_never_hit(self, driver, up):
        cluster = up(1, strays="kill")
        driver.stranger("stray", ON_GPU0, note_term="/dev/null")
        cluster.shell("last", "true", grace="10m")  # Its keeper goes on looking for strays.
        until(lambda: receipt_of(cluster.job("last")).get("warnings"))
        command = driver.command("job", ON_GPU1, stay=0.3)
        for way in (["--standalone"], []) * 2:
            Exec(*way, "--grace", 0, "--", "sh", "-c", command, env=cluster.socket("node1")).end(0)
