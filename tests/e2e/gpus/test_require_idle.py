"""`--gpus` with `--require-idle`, against a stand-in for NVIDIA's library."""

import shutil

from support.gpus import GIB, NOT_SUPPORTED, WITH_MIG, start
from support.harness import allstop


def test_exec_does_not_start_on_a_gpu_that_has_a_holder(kernel, driver, background, tmp_path):
    def attempt(gpus, code):
        (started := tmp_path / "started").unlink(missing_ok=True)
        flags = ["--standalone", "--require-idle", "--gpus", gpus]
        done = allstop("exec", *flags, "--", "touch", started, code=code)
        assert started.exists() == (code == 0)
        return done.stderr

    driver.devices(*WITH_MIG)
    driver.stranger("server", (0, "compute", GIB), title="nvidia-cuda-mps")
    xorg = shutil.copy("/bin/sh", tmp_path / "Xorg")
    display = background(xorg, "-c", f"exec 3<{driver.dir}/dev/nvidiactl; echo; read _", stdin=-1)
    driver.stranger("display", (0, "graphics", GIB), listed_as=display)
    pid = driver.stranger("loose", (2, "compute", GIB))
    attempt("0,MIG-y", 0)
    for gpus in ("1", "MIG-x", "all"):
        assert f"gpu1 is not idle: pid {pid} (python3)" in attempt(gpus, 125)
    allstop("exec", "--standalone", "--gpus", "1", "--", "true")
    driver.set("slow")
    driver.reap(pid)
    assert f"pid {pid}" in attempt("1", 125)
    driver.recover()
    attempt("all", 0)
    driver.fail("GetComputeRunning", NOT_SUPPORTED, 0)
    attempt("0", 125)
    driver.recover()
    kernel.plug("0000:17:00.0", 0x10DE, 0x030200)  # Its driver would hide the host's processes.
    assert "PID namespace" in attempt("0", 125)
    assert "needs --gpus" in allstop("exec", "--require-idle", "--", "true", code=125).stderr


def test_run_does_not_start_beside_another_job(driver, up):
    cluster = up(1)
    start(cluster, driver, "first", (0, "compute", GIB))
    run = ["run", "--nodes", "node1", "--gpus", "0", "--require-idle", "--", "echo", "started"]
    done = cluster(*run, code=125)
    assert "gpu0 is not idle" in done.stderr and "started" not in done.stdout
    cluster.cancel("first")
    assert "started" in cluster(*run).stdout
