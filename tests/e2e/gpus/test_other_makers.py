"""AMD's and Intel's GPUs, with real processes and stand-ins for the kernel's files. No hardware."""

import json
from pathlib import Path

import pytest
from support.claims import in_a_container
from support.gpus import GIB, UNKNOWN_ERROR
from support.harness import Exec, allstop, kill, open_to_all, until
from support.kernel_gpus import AMD, DISPLAY, INTEL, MIB, VGA, amdgpu, xe

FIRST, SECOND = "0000:29:00.0", "0000:c1:00.0"


def holders(cluster):
    """Every test is in a PID namespace, and that is the only doubt that `who` may have."""
    response = cluster.json("who", code=4)
    assert response["errors"] == {"node1": "processes outside this PID namespace cannot be seen"}
    fields = ("device", "uuid", "pid")
    return {(*map(one.get, fields), int(one.get("memoryBytes", -1))) for one in response["holders"]}


def released(job):
    return {
        gpu["uuid"]: int(gpu["bytes"]) for gpu in job["parts"][0]["receipt"]["gpuMemoryReleased"]
    }


@pytest.fixture
def rocm(kernel):
    """Two Instincts. rocm(size, gpu) gives the arguments of a process that computes on one."""
    second, _ = kernel.gpu(SECOND, kfd_id="4107")
    first, _ = kernel.gpu(FIRST, kfd_id="58122")

    def uses(size, gpu=0):
        a, b = (0, size) if gpu else (size, 0)
        files = [(first, amdgpu(a + 12288)), (second, amdgpu(b + 12288))]
        return files, {"vram": {"58122": a, "4107": b}}

    return uses


class TestWho:
    def test_kfd_and_drm_are_one_list_after_nvidias(self, kernel, driver, rocm, up):
        cluster = up(1)
        cuda = driver.stranger("cuda", (1, "compute", GIB))
        files, options = rocm(8 * GIB, gpu=1)
        train = kernel.stranger("train", *files, *files, fork="a worker", **options)
        files, options = rocm(0)
        kernel.stranger("rocminfo", *files, **options)
        spinner = kernel.stranger("spinner", *files, queues=["58122"], **options)
        encoder = kernel.stranger("encoder", (files[0][0], amdgpu(4 * MIB, enc=900)))
        assert holders(cluster) == {
            ("gpu1", "GPU-b", cuda, GIB),
            ("gpu2", FIRST, spinner, 12288),
            ("gpu2", FIRST, encoder, 4 * MIB),
            ("gpu3", SECOND, train, 8 * GIB + 12288),
        }

    def test_partitions_intel_and_a_driver_that_keeps_no_account(self, kernel, up, move):
        kernel.gpu(FIRST, kfd_id="11")
        part, _ = kernel.gpu("0000:29:00.1", kfd_id="12", parent="amdgpu_xcp_0")
        kernel.gpu("", parent="amdgpu_xcp_1")  # It is not in use.
        arc, _ = kernel.gpu("0000:3a:00.0", INTEL, DISPLAY)
        gaudi = kernel.accelerator("0000:4d:00.0")
        cluster = up(1)
        a = kernel.stranger("a", (part, amdgpu(GIB)), vram={"11": 0, "12": GIB})
        b = kernel.stranger("b", (arc, xe(3 * GIB)))
        kernel.stranger("clinfo", (arc, xe(MIB)))
        c = kernel.stranger("c", (gaudi, ""))
        move(kernel.stranger("exporter", (gaudi, "")), "system.slice/exporter.service")
        assert holders(cluster) == {
            ("gpu1", "0000:29:00.1", a, GIB),
            ("gpu2", "0000:3a:00.0", b, 3 * GIB),
            ("gpu3", "0000:4d:00.0", c, -1),
        }

    def test_a_dead_pid_is_listed_unless_a_child_keeps_its_memory(self, kernel, rocm, up):
        cluster = up(1)
        files, options = rocm(GIB)
        heir = kernel.stranger("heir", *files, fork="and exit", **options)
        assert holders(cluster) == {("gpu0", FIRST, heir, GIB + 12288)}
        kernel.slow = True
        kill(heir)
        [dead] = cluster.json("who", code=4)["holders"]
        assert dead["remark"].startswith("dead") and dead["memoryBytes"] == str(GIB)

    def test_an_account_that_cannot_be_read_is_not_empty(self, kernel, rocm):
        Path("/sys/class/kfd/kfd/proc").rmdir()
        assert "gpu0: " in allstop("check", code=4).stdout

    def test_without_root_only_kfds_list_is_whole(self, kernel, rocm, nobody):
        open_to_all(kernel.dir)
        assert "only root sees" in nobody("check", code=4).stdout
        files, options = rocm(GIB)
        pid = kernel.stranger("train", *files, **options)
        assert f"pid {pid}" in nobody("check", code=5).stdout


class TestJobs:
    def test_a_cancel_waits_for_kfd_and_says_what_was_released(self, kernel, rocm, up):
        cluster = up(1, kill_timeout="500ms")
        files, options = rocm(GIB)
        neighbour = kernel.stranger("neighbour", *files, **options)
        files, options = rocm(16 * GIB, gpu=1)
        cluster.shell("train", kernel.command("train", *files, fork="a worker", **options), grace=0)
        pid = kernel.pid("train")
        kernel.slow = True
        [part] = cluster.cancel("train", code=5)["parts"]
        assert f"pid {pid} on gpu1" in str(part["receipt"]["checks"])
        kernel.slow = False
        assert released(cluster.ended("train")) == {SECOND: 16 * GIB + 12288}
        assert {holder[2] for holder in holders(cluster)} == {neighbour}

    def test_memory_that_passes_to_a_worker_is_counted_once(self, kernel, rocm, up):
        cluster = up(1)
        files, options = rocm(GIB)
        command = kernel.command("train", *files, fork="a deaf worker", **options)
        cluster.shell("train", command, grace="1500ms")
        kernel.pid("train")
        assert released(cluster.cancel("train")) == {FIRST: GIB + 12288}

    def test_a_claim_by_index_or_address(self, kernel, rocm, up):
        cluster = up(1, kill_timeout="500ms", strays="name")
        files, options = rocm(GIB, gpu=1)
        for job, gpus in (("free", "0"), ("index", "1"), ("address", SECOND)):
            cluster.start(job, gpus=gpus)
        latecomer = kernel.stranger("latecomer", *files, **options)
        cluster.cancel("free")
        assert f"pid {latecomer} on gpu1" in cluster("cancel", "index", code=5).stdout
        cluster.cancel("address", code=5)
        kill(latecomer)
        cluster.ended("address")

    def test_a_stray_that_came_during_the_job_keeps_it_from_being_verified(self, kernel, rocm, up):
        cluster = up(1, kill_timeout="500ms")
        cluster.start("job")
        files, options = rocm(GIB)
        stray = kernel.stranger("stray", *files, **options)
        [named] = cluster.cancel("job", code=4)["parts"][0]["receipt"]["strays"]
        assert (named["pid"], named["uuid"], named["suspect"]) == (stray, FIRST, True)
        kill(stray)
        assert cluster.ended("job")["state"] == "CANCELLED"

    def test_a_hosts_pid_does_not_get_the_process_with_that_number_killed(
        self, kernel, rocm, opener
    ):
        bystander = opener("/dev/null")
        kernel.stranger("outside", vram={"58122": GIB}, listed_as=bystander)
        report = json.loads(allstop("-o", "json", "check", "--kill", "--grace=0", code=4).stdout)
        assert report["ended"] == [] and [one["pid"] for one in report["others"]] == [bystander]
        assert Path(f"/proc/{bystander}/cmdline").read_bytes().startswith(b"sleep")

    def test_a_claim_without_root_doubts_what_it_may_not_inspect(self, kernel, nobody, background):
        open_to_all(kernel.dir)
        kernel.gpu(FIRST, INTEL)
        claim = ["--standalone", "--grace=0", "--kill-timeout=2s", "--gpus", "0"]
        nobody("exec", *claim, "--", "true")
        assert (
            "only root" in nobody("exec", *claim, "--require-idle", "--", "true", code=125).stderr
        )
        run = Exec(*claim, "--", "sh", "-c", "touch started; read _", user=nobody, stdin=-1)
        until((nobody.home / "started").exists)
        # That prctl makes it private.
        code = "import ctypes; c = ctypes.CDLL(None); c.prctl(4, 0); print(flush=True); c.pause()"
        hidden = background("/usr/bin/python3", "-c", code, **nobody.identity)
        run.stdin.close()
        assert f"may not inspect pid {hidden}" in str(run.end(125))

    def test_without_root_a_new_container_is_doubted(self, kernel, claim, nobody, opener):
        open_to_all(kernel.dir)
        kernel.gpu(FIRST, INTEL)
        check = claim(user=nobody.ID, group=nobody.ID, extra_groups=[]).start()
        check.request.strays.SetInParent()
        with in_a_container(pid := opener("/dev/null")) as engine:
            assert check() == "GONE" and check.response.strays.doubt == ""
            engine.chmod(0o666)
            check()
            assert f"may not inspect pid {pid}" in check.response.strays.doubt


class TestWorkstation:
    @pytest.mark.parametrize("monitor", ["connected", "disconnected"])
    def test_a_desktop_spoils_no_job_but_work_on_its_gpu_counts(self, kernel, up, monitor):
        built_in, _ = kernel.gpu("0000:00:02.0", INTEL, VGA, monitor="connected")
        render, primary = kernel.gpu(FIRST, AMD, VGA, kfd_id="7", monitor=monitor)
        kernel.stranger("compositor", (primary, amdgpu(3 * GIB, gfx=5, compute=5)))
        cluster = up(1, strays="kill")
        run = ["run", "--nodes", "node1", "--gpus", "0", "--require-idle", "--detach"]
        cluster(*run, "--job", "job", "--", "sleep", "600")
        until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
        window = (render, amdgpu(700 * MIB, gfx=8, compute=2, dec=3))
        browser = kernel.stranger("browser", window, (built_in, xe(0, rcs=4)))
        assert cluster.cancel("job")["parts"][0]["receipt"]["strays"] == []
        assert holders(cluster) == set() and Path(f"/proc/{browser}/cmdline").read_bytes()

        rocm = kernel.stranger("rocm", (render, amdgpu(MIB)), vram={"7": MIB})
        vulkan = kernel.stranger("vulkan", (render, amdgpu(500 * MIB, compute=9, dma=1)))
        scene = kernel.stranger("scene", (render, amdgpu(9 * GIB, gfx=9)))
        assert {holder[2] for holder in holders(cluster)} == {rocm, vulkan, scene}

    def test_a_console_is_no_gpu(self, kernel):
        built_in, _ = kernel.gpu("0000:00:02.0", INTEL, VGA, monitor="connected")
        virtual, _ = kernel.gpu("0000:00:01.0", 0x1AF4, VGA)
        kernel.stranger("desktop", (built_in, xe(4 * GIB, ccs=4)), (virtual, ""))
        assert allstop("check").stdout == "no stray holds a GPU\n"


def test_a_failure_of_nvidias_driver_hides_no_suspect_on_another_gpu(kernel, driver, rocm, up):
    driver.fail("Init", UNKNOWN_ERROR)
    cluster = up(1, kill_timeout="500ms")
    cluster.start("train")
    files, options = rocm(GIB)
    pid = kernel.stranger("stray", *files, **options)
    assert f"pid {pid} " in cluster("cancel", "train", code=4).stdout
