"""Jobs that use or claim GPUs and device files, against a stand-in for NVIDIA's library."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support.gpus import (
    CRASH,
    EVERY_CALL,
    GIB,
    GPU_IS_LOST,
    HOST,
    NO_PERMISSION,
    NOT_AVAILABLE,
    UNKNOWN_ERROR,
    WITH_MIG,
    checks,
    receipt_of,
    start,
)
from support.harness import BIN, PATIENCE, Exec, allstop, kill, stays, until

HOLDS_GPU0 = "exec 3</dev/nvidiactl 4</dev/nvidia0"


def released(receipt):
    return {gpu["uuid"]: int(gpu.get("bytes", -1)) for gpu in receipt["gpuMemoryReleased"]}


def held_up(cluster, id, result, detail, kind="gpu"):
    """Cancels the job, waits until it is STUCK for that reason, and returns its receipt."""
    cluster("cancel", id, "--detach")

    def stuck():
        job = cluster.job(id)
        assert job["state"] == "CANCELLING", job
        found = checks(receipt_of(job), kind)
        return (
            job["parts"][0]["outcome"] == "STUCK"
            and [
                check for check in found if check["result"] == result and detail in check["detail"]
            ]
            and receipt_of(job)
        )

    return until(stuck)


def gone(cluster, id):
    job = cluster.ended(id)
    assert job["parts"][0]["outcome"] == "VERIFIED"
    return receipt_of(job)


@pytest.fixture
def cluster(driver, up):
    return up(1, kill_timeout="500ms")


def test_skypilot_233_a_process_under_two_shells_gives_its_memory_back(driver, up, tmp_path):
    cluster = up(1)
    python = driver.command("train", (0, "compute", 16 * GIB))
    inner = shlex.join(["bash", "-c", f"trap 'touch asked' TERM; {python}; true"])
    command = ["--job", "train", "--", "bash", "-c", f"{inner}; true"]
    run = Exec(*command, env=cluster.socket("node1"), cwd=tmp_path)
    pid = driver.pid("train")
    driver.set("slow")

    run.kill()
    until(lambda: not Path(f"/proc/{pid}").exists() and (tmp_path / "asked").exists())
    until(lambda: "ALIVE" in str(checks(receipt_of(cluster.job("train")), "gpu")))
    assert cluster.job("train")["state"] == "CANCELLING"
    driver.recover()
    assert released(gone(cluster, "train")) == {"GPU-a": 16 * GIB}
    assert cluster.job("train")["state"] == "CANCELLED"
    run.communicate()


def test_memory_of_a_process_that_died_before_the_ladder_is_waited_for(driver, up):
    cluster = up(1, kill_timeout="500ms", lease="2s")
    script = driver.command("train", (0, "compute", GIB)) + "; exit 1"
    cluster.shell("train", script, grace=0)
    pid = driver.pid("train")
    heard = {cluster.node("node1")["lastHeardTime"]}
    until(lambda: heard.add(cluster.node("node1")["lastHeardTime"]) or len(heard) > 3)
    driver.set("slow")
    kill(pid)  # As the OOM killer would.
    until(lambda: cluster.job("train")["state"] == "CANCELLING")
    held_up(cluster, "train", "ALIVE", f"pid {pid} on gpu0")
    driver.recover()
    assert released(gone(cluster, "train")) == {"GPU-a": GIB}


def test_a_stranger_on_a_claimed_device_gets_nothing_powered_off(up, opener, tmp_path):
    cluster = up(2, fallback="stop", kill_timeout="300ms", fence_delay=0)
    (tmp_path / "device").touch()
    cluster.start("job", nodes=["node1"], device=tmp_path / "device")
    stranger = opener(tmp_path / "device")
    job = cluster.cancel("job", code=5)
    assert not job["parts"][0]["fencePending"]
    stays(lambda: cluster.power() == ["on", "on"] and not cluster.events("FENCE_STARTED"), 1)
    kill(stranger)
    assert cluster.ended("job")["state"] == "CANCELLED"


def test_nor_does_the_memory_that_such_a_stranger_leaves_when_it_dies(driver, up):
    cluster = up(2, fallback="stop", kill_timeout="300ms", fence_delay=0)
    cluster.start("job", nodes=["node1"], gpus="0")
    stranger = driver.stranger("stranger", (0, "compute", GIB))
    held_up(cluster, "job", "ALIVE", f"pid {stranger} on gpu0")
    driver.set("slow")
    driver.reap(stranger)
    until(lambda: not receipt_of(cluster.job("job"))["survivors"][0]["state"])
    stays(lambda: cluster.power() == ["on", "on"] and not cluster.events("FENCE_STARTED"), 2)
    driver.recover()
    gone(cluster, "job")


def test_nor_does_the_leak_of_one_that_had_died_before_the_cancel(driver, up):
    cluster = up(2, fallback="stop", kill_timeout="300ms", fence_delay=0)
    cluster.start("job", nodes=["node1"], gpus="0")
    heir = driver.stranger("stranger", (0, "compute", GIB), fork=True)
    held_up(cluster, "job", "ALIVE", "may have inherited it")
    stays(lambda: cluster.power() == ["on", "on"] and not cluster.events("FENCE_STARTED"), 2)
    kill(heir)
    gone(cluster, "job")


@pytest.mark.parametrize("heir", [True, False], ids=["kept-by-a-child", "kept-by-the-driver"])
def test_a_strangers_old_leak_fails_no_job(driver, up, heir):
    cluster = up(1)
    pid = driver.stranger("leak", (0, "compute", GIB), fork=heir)
    if not heir:
        driver.set("slow")
        driver.reap(pid)
    job = cluster.json("run", "--nodes", "node1", "--", "true")["job"]
    assert job["state"] == "SUCCEEDED" and receipt_of(job)["warnings"] == []


def test_a_leak_of_a_process_that_the_keeper_never_saw_is_not_gone(driver, cluster):
    driver.stranger("leak", (0, "compute", GIB), fork=True)
    driver.set("slow")
    command = driver.command("train", (0, "compute", GIB), stay=False)
    cluster.shell("train", f"{command}; true", grace="1s")
    until(lambda: cluster.job("train")["parts"][0]["outcome"] == "STUCK")
    stays(lambda: cluster.job("train")["state"] == "CANCELLING", 6)
    driver.recover()
    gone(cluster, "train")


def test_a_leak_that_may_be_a_strangers_fences_no_job_on_another_gpu(driver, up):
    cluster = up(1, fallback="stop", kill_timeout="500ms", fence_delay=0)
    script = f"sleep 3; {driver.command('train', (0, 'compute', GIB))}"  # The sleep is sampled.
    cluster.shell("train", script, grace="200ms")
    driver.pid("train")
    heir = driver.stranger("leak", (1, "compute", GIB), fork=True)
    cluster.cancel("train", code=4)
    stays(lambda: cluster.power() == ["on"] and not cluster.node("node1")["quarantined"], 1)
    kill(heir)
    gone(cluster, "train")


def test_nor_does_one_on_a_gpu_that_the_job_only_monitors(driver, up):
    cluster = up(1, fallback="stop", kill_timeout="500ms", fence_delay=0)
    start(cluster, driver, "train", (1, "unlisted", 0))
    pid = driver.stranger("leak", (1, "compute", GIB))
    cluster("who", code=None)  # The watcher has seen it.
    driver.set("slow")
    driver.reap(pid)
    cluster.cancel("train", code=4)
    stays(lambda: cluster.power() == ["on"] and not cluster.node("node1")["quarantined"], 1)
    driver.recover()
    gone(cluster, "train")


class TestALibraryThatKeepsFailing:
    @pytest.fixture
    def cluster(self, driver, up):
        return up(1, fallback="stop", kill_timeout="500ms", fence_delay=0)

    def test_a_cpu_job_keeps_its_exit_code_and_its_neighbour(self, driver, cluster):
        neighbour = start(cluster, driver, "train", (0, "compute", GIB))
        driver.fail(EVERY_CALL, UNKNOWN_ERROR)
        Exec("--", "true", env=cluster.socket("node1")).end(0)
        Exec("--standalone", "--kill-timeout", "500ms", "--", "sh", "-c", "exit 3").end(3)
        cluster("run", "--nodes", "node1", "--", "true")
        assert cluster.power() == ["on"] and cluster.node("node1")["reusable"]
        os.kill(neighbour, 0)

    def test_a_claim_that_was_never_used_powers_nothing_off(self, driver, cluster):
        cluster.start("idle", gpus="0")
        driver.fail(EVERY_CALL, UNKNOWN_ERROR)
        [check] = checks(receipt_of(cluster.cancel("idle", code=4)), "gpu:")
        assert check["neverSeen"]
        stays(lambda: cluster.power() == ["on"] and cluster.node("node1")["reusable"], 1)

    @pytest.mark.parametrize("code", [UNKNOWN_ERROR, CRASH])
    def test_a_job_that_was_seen_on_the_gpu_gets_its_node_fenced(self, driver, cluster, code):
        start(cluster, driver, "train", (0, "compute", GIB))
        driver.fail(EVERY_CALL, code)
        cluster("cancel", "train", "--detach")
        assert cluster.ended("train")["parts"][0]["outcome"] == "FENCED"


class TestClaims:
    @pytest.mark.parametrize("flags", [{}, {"gpus": "0"}], ids=["unclaimed", "claimed"])
    def test_a_part_waits_for_a_slow_release(self, driver, cluster, flags):
        stranger = driver.stranger("stranger", (0, "compute", GIB))
        uses = [(0, "compute", 16 * GIB), (0, "graphics", 16 * GIB), (1, "graphics", NOT_AVAILABLE)]
        pid = start(cluster, driver, "train", *uses, **flags)
        driver.set("slow")
        receipt = held_up(cluster, "train", "ALIVE", f"pid {pid} on gpu0")
        assert not Path(f"/proc/{pid}").exists()
        assert {survivor["pid"] for survivor in receipt["survivors"]} == {pid}
        assert released(receipt) == {}
        driver.recover()
        assert released(gone(cluster, "train")) == {"GPU-a": 16 * GIB, "GPU-b": -1}
        os.kill(stranger, 0)

    @pytest.mark.parametrize(
        "fork, offset", [(True, 0), (False, HOST)], ids=["dead-parent", "host-pid"]
    )
    @pytest.mark.parametrize("claimed", [False, True], ids=["unclaimed", "claimed"])
    def test_memory_under_another_pid(self, driver, cluster, claimed, fork, offset):
        flags = {"gpus": "GPU-b"} if claimed else {}
        if claimed:
            driver.stranger("stranger", (1, "compute", GIB, HOST))
        start(cluster, driver, "train", (1, "compute", 2 * GIB, offset), fork=fork, **flags)
        driver.set("slow")
        held_up(cluster, "train", "ALIVE" if claimed else "UNKNOWN", "on gpu1")
        driver.recover()
        assert released(gone(cluster, "train")) == {"GPU-b": 2 * GIB}

    def test_a_latecomer_is_named_and_left_alone(self, driver, cluster):
        driver.devices(*WITH_MIG)
        start(cluster, driver, "train", (2, "compute", GIB), gpus="MIG-x")
        start(cluster, driver, "neighbour", (3, "compute", GIB))
        late = driver.stranger("late", (2, "compute", 3 * GIB))
        receipt = held_up(cluster, "train", "ALIVE", f"lists pid {late} on gpu1")
        assert late in [survivor["pid"] for survivor in receipt["survivors"]]
        kill(late)
        assert released(gone(cluster, "train")) == {"MIG-x": GIB}

    @pytest.mark.parametrize("code, detail", [(GPU_IS_LOST, "GPU is lost"), (CRASH, "")])
    def test_an_error_is_unknown_and_the_processes_still_die(self, driver, cluster, code, detail):
        pid = start(cluster, driver, "train", (0, "compute", GIB))
        driver.fail("ComputeRunning", code, 0)
        held_up(cluster, "train", "UNKNOWN", detail)
        until(lambda: not Path(f"/proc/{pid}").exists())
        cluster("cancel", "train", code=4)
        driver.recover()
        gone(cluster, "train")

    def test_an_error_after_the_survey_shows_nothing_to_be_alive(self, driver, cluster):
        pid = start(cluster, driver, "train", (0, "compute", GIB))
        driver.set("slow")
        held_up(cluster, "train", "ALIVE", f"pid {pid} on gpu0")
        driver.fail("ComputeRunning", GPU_IS_LOST, 0)
        held_up(cluster, "train", "UNKNOWN", "GPU is lost")
        cluster("cancel", "train", code=4)
        driver.recover()
        gone(cluster, "train")

    def test_a_gpu_that_the_driver_leaves_out_is_not_empty(self, driver, cluster):
        files = f"3<{driver.dir}/dev/nvidiactl 4<{driver.dir}/dev/nvidia3"
        cluster.shell("train", f"exec {files}; touch up; sleep 600")
        until((cluster.work / "up").exists)
        held_up(cluster, "train", "UNKNOWN", "no longer has a GPU that the job had open")

    def test_a_new_keeper_knows_that_the_job_was_seen(self, driver, cluster):
        start(cluster, driver, "train", (0, "compute", GIB))
        driver.fail(EVERY_CALL, UNKNOWN_ERROR)
        held_up(cluster, "train", "UNKNOWN", "999")
        kill(min(cluster.keepers("node1")))  # The others are its helpers.
        stays(lambda: cluster.job("train")["state"] == "CANCELLING", 4)
        driver.recover()
        gone(cluster, "train")

    def test_a_new_keeper_knows_which_leaks_are_younger_than_the_job(self, driver, cluster):
        driver.set("slow")
        command = driver.command("train", (0, "compute", GIB), stay=False)
        cluster.shell("train", f"{command}; touch leaked; sleep 600")
        until((cluster.work / "leaked").exists)
        kill(min(cluster.keepers("node1")))
        cluster.cancel("train", code=4)
        driver.recover()
        gone(cluster, "train")

    def test_a_job_without_a_gpu_is_not_held_up(self, driver, cluster):
        driver.stranger("leak", (0, "compute", GIB), fork=True)
        driver.fail("GetHandleByIndex", GPU_IS_LOST, 1)
        cluster.start("cpu", "deaf")
        cluster("cancel", "cpu", "--detach")
        receipt = gone(cluster, "cpu")
        assert checks(receipt, "gpu") == receipt["warnings"] == []

    def test_mps(self, driver, cluster):
        cluster.shell("train", driver.command("train", (0, "mps", GIB)), gpus="0", grace="1s")
        driver.pid("train")
        other = driver.stranger("other", (0, "mps", GIB))
        server = driver.stranger("server", (0, "compute", 1 << 20), title="nvidia-cuda-mps-server")
        held_up(cluster, "train", "ALIVE", f"lists pid {other} on gpu0")
        kill(other)
        receipt = gone(cluster, "train")
        assert released(receipt) == {"GPU-a": GIB}
        [warning] = receipt["warnings"]
        assert "other MPS clients" in warning
        os.kill(server, 0)

    def test_a_bad_claim_starts_nothing(self, driver, tmp_path):
        driver.devices(*WITH_MIG)
        driver.fail("RunningProcesses", NO_PERMISSION, 1)
        for flag, value, complaint in [
            ("--gpus", "2", "no GPU '2'"),
            ("--gpus", "0,GPU-z", "no GPU 'GPU-z'"),
            ("--gpus", "all", "claim a MIG device"),
            ("--device", tmp_path / "absent", "No such file"),
            ("--device", tmp_path, "is a directory"),
        ]:
            done = allstop("exec", "--standalone", flag, value, "--", "echo", "ran", code=125)
            assert complaint in done.stderr and done.stdout == ""
        assert allstop("exec", "--standalone", "--gpus", "0,MIG-y", "--", "echo", "ran").stdout

    def test_a_device_file(self, up, opener, tmp_path):
        cluster = up(1, kill_timeout="500ms")
        device = tmp_path / "train-node1"
        device.write_text("x")
        earlier = opener(device)
        devices = cluster.start("train", "daemon", device=device)
        late = opener(device, mapped=True)
        device.rename(tmp_path / "moved")
        receipt = held_up(cluster, "train", "ALIVE", "1 process", kind="device")
        assert [survivor["pid"] for survivor in receipt["survivors"]] == [late]
        (tmp_path / "moved").rename(device)
        assert devices.held() == []
        kill(late)
        gone(cluster, "train")
        os.kill(earlier, 0)


@pytest.mark.parametrize(("others", "code"), [(":", 143), (HOLDS_GPU0, 125)])
def test_a_gpu_whose_library_only_the_job_can_find_is_checked(
    confined_root, tmp_path, others, code
):
    """In a mount namespace of its own, the job has a /dev with NVIDIA's devices."""
    (dev := tmp_path / "dev").mkdir()
    script = f"""mount -t tmpfs none {dev}; cp -a /dev/null /dev/urandom {dev}; mkdir {dev}/shm
        touch {dev}/nvidiactl {dev}/nvidia0; mount --bind {dev} /dev
        mkfifo {tmp_path}/up {tmp_path}/too
        {BIN}/allstop exec --standalone --kill-timeout=1 -- sh -c \\
            '{HOLDS_GPU0}; echo >{tmp_path}/up; exec sleep 600' &
        job=$!; read _ <{tmp_path}/up
        ({others}; echo >{tmp_path}/too; exec sleep 600) >/dev/null 2>&1 &
        trap "kill $!" EXIT; read _ <{tmp_path}/too; kill $job; wait $job"""
    command = ["unshare", "--mount", "sh", "-ec", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert done.returncode == code and ("has a GPU open" in done.stderr) == (code == 125)
