"""The helper's checks of GPUs and device files, called without a cluster."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.claims import in_a_container
from support.gpus import (
    CRASH,
    DRIVER_NOT_LOADED,
    GIB,
    GPU_IS_LOST,
    HOST,
    NO_PERMISSION,
    UNKNOWN_ERROR,
    WITH_MIG,
)
from support.harness import ROOT, Nobody, kill, stays, until

# How long memory without a process has, before a stranger may be blamed for it.
DRAIN = 5


def take_pid(pid, start):
    """Has start() make a process with the pid of one that is dead and reaped."""

    def attempt():  # A leftover of another test may be quicker.
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        if (got := start()) != pid:
            kill(got)
        return got == pid

    until(attempt)


class TestHelper:
    def test_no_error_is_clean(self, driver, claim):
        driver.devices(*WITH_MIG)
        lists = [f"Get{kind}RunningProcesses" for kind in ("Compute", "Graphics", "MPSCompute")]
        others = ["Init", "GetCount", "GetHandleByIndex", "GetUUID", "MaxMig", "GetMigDeviceHandle"]
        # Every code where the lists are read, and the three likeliest everywhere.
        cases = [(lists[0], code) for code in [*range(1, 31), 999]]
        cases += [(name, code) for name in lists[1:] + others for code in (3, 4, 15)]
        cases += [("GetMigMode", 999)]
        claims = [claim(), claim("all"), claim("MIG-y")]
        for function, code in cases:
            driver.fail(function, code)
            for one in claims:
                assert one() == "UNKNOWN", (function, code, one.response)
                assert f"NVML error {code})" in one.response.check.detail
        driver.recover()
        assert [one() for one in claims] == ["GONE"] * 3

    def test_errors_that_say_nothing_about_the_part(self, driver, claim):
        driver.devices("GPU-a -1 6", "GPU-b -1 9", "MIG-x 1 9")
        assert claim()() == "GONE"  # Before Volta, there is no MPS list.
        driver.fail("RunningProcesses", NO_PERMISSION, 1)
        assert claim()() == "GONE"
        driver.fail("GetHandleByIndex", GPU_IS_LOST, 1)
        assert (claim("0")(), claim()()) == ("GONE", "UNKNOWN")
        on_the_other = claim()
        on_the_other("SURVEY", [pid := driver.stranger("job", (0, "compute", GIB))])
        kill(pid)
        assert on_the_other() == "GONE"

    def test_a_machine_without_a_driver(self, driver, claim):
        if Path("/proc/driver/nvidia").exists():
            pytest.skip("this machine has one")
        claimed, used = claim("0"), claim()
        used("SURVEY", [pid := driver.stranger("job", (0, "compute", GIB))])
        kill(pid)
        driver.fail("Init", DRIVER_NOT_LOADED)
        assert (claimed(), used()) == ("UNKNOWN", "UNKNOWN")
        # NVIDIA's own stub, which also writes to standard output.
        [stub] = ROOT.glob(".tools/nvml/targets/*/lib/stubs/libnvidia-ml.so")
        shutil.copy(stub, driver.dir / "libnvidia-ml.so.1")
        unclaimed = claim()
        assert unclaimed() == "GONE" and unclaimed.response.irrelevant

    def test_a_device_that_vanishes(self, driver, claim):
        driver.devices(*WITH_MIG)
        mig, whole = claim("MIG-y"), claim("1")
        driver.devices(*WITH_MIG[:3])
        assert mig() == "GONE"
        driver.devices("GPU-a -1 9")
        assert (mig(), whole()) == ("UNKNOWN", "UNKNOWN")

    @pytest.mark.parametrize("long", [False, True], ids=["usual", "long"])
    def test_a_long_list_in_either_layout(self, driver, claim, long):
        if long:
            driver.set("long")
        for count in (1, 2, 150):
            watch = claim("0")
            uses = [(0, "compute", 4 << 20, HOST + i) for i in range(count)]
            watch("SURVEY", [pid := driver.stranger(f"job{count}", *uses)])
            assert watch() == "ALIVE" and len(watch.response.survivors) == min(count, 16)
            kill(pid)
            assert watch() == "GONE" and watch.released() == {"GPU-a": count * (4 << 20)}

    def test_pids_that_become_known_later(self, driver, claim):
        pid = driver.stranger("container", (0, "compute", GIB), thread=True)
        watch = claim()
        watch("SURVEY", [os.getpid()])
        kill(pid)
        assert watch("SIGNAL") == "GONE" and watch.released() == {}
        assert watch("KILL", [pid]) == "GONE" and watch.released() == {"GPU-a": GIB}

    def test_a_pid_that_is_used_again(self, driver, claim):
        pid = driver.stranger("first", (0, "compute", GIB))
        claimed, unclaimed = claim("0"), claim()
        claimed("SURVEY"), unclaimed("SURVEY", [pid])
        driver.close()
        assert (claimed(), unclaimed()) == ("GONE", "GONE")
        take_pid(pid, lambda: driver.stranger("second", (0, "compute", GIB)))
        assert (claimed(), unclaimed()) == ("ALIVE", "GONE")

    def test_a_host_pid_that_is_also_the_parts(self, driver, claim, opener):
        own = opener("/dev/null")
        driver.stranger("elsewhere", (0, "compute", GIB), listed_as=own)
        watch = claim()
        watch("SURVEY", [own])
        kill(own)
        assert watch() == "GONE" and watch.response.irrelevant

    def test_memory_of_nobody_known_stays_unknown(self, driver, claim):
        watch = claim().start()
        heir = driver.stranger("leak", (0, "compute", GIB), fork=True)
        stays(lambda: watch() == "UNKNOWN", DRAIN + 1)
        assert "may have been the job's" in watch.response.check.detail
        assert not watch.response.seen
        kill(heir)
        assert watch() == "GONE"

    def test_an_older_heir_accounts_for_one_line_and_no_more(self, driver, claim):
        driver.stranger("leak", (0, "compute", GIB), fork=True)
        watch = claim().start()
        pid = driver.stranger("job", (0, "compute", GIB))
        driver.set("slow")
        kill(pid)
        stays(lambda: watch() == "UNKNOWN", DRAIN + 1)
        driver.recover()
        assert watch() == "GONE" and not watch.response.warnings


class TestWithoutTheLibrary:
    @pytest.mark.parametrize("function, line", [("Init", "*"), ("ComputeRunning", 1)])
    def test_the_kernel_decides_for_a_part_that_was_not_seen(self, driver, claim, function, line):
        driver.stranger("older", (1, "compute", GIB))
        watch = claim().start()
        driver.stranger("other-job", (1, "compute", GIB), env={"ALLSTOP_JOB_ID": "other"})
        suspect = driver.stranger("suspect", (1, "compute", GIB))
        driver.fail(function, UNKNOWN_ERROR, line)
        assert watch() == "UNKNOWN" and f"pid {suspect} " in watch.response.check.detail
        assert not watch.response.seen and not watch.response.check.permanent
        kill(suspect)
        assert watch("SIGNAL") == "UNKNOWN"
        assert watch() == "GONE" and watch.response.irrelevant

    @pytest.mark.parametrize("code", [UNKNOWN_ERROR, NO_PERMISSION, CRASH])
    def test_a_part_that_was_seen_needs_the_library(self, driver, claim, code):
        watch = claim().start()
        pid = driver.stranger("job", (0, "compute", GIB))
        driver.fail("Init", code)
        assert watch("SURVEY", [pid], may_crash=True) == "UNKNOWN" and watch.response.seen
        kill(pid)
        assert watch(may_crash=True) == "UNKNOWN" and watch.response.seen
        assert watch.response.check.permanent == (code == NO_PERMISSION)


class TestDeviceFiles:
    def test_a_part_is_seen_with_the_file_open(self, claim, opener, device):
        watch = claim(device=device).start()
        watch("SURVEY", [opener("/dev/null")])
        assert not watch.response.seen
        watch("SURVEY", [opener(device)])
        assert watch.response.seen

    def test_a_holder_that_has_taken_over_a_pid_is_a_stranger(self, claim, opener, device):
        watch = claim(device=device).start()
        own = subprocess.Popen(["sleep", "600"])
        watch("SURVEY", [own.pid])
        own.kill()
        own.wait()
        take_pid(own.pid, lambda: opener(device))
        assert watch() == "ALIVE" and watch.response.check.stranger

    def test_without_root_only_what_may_be_the_jobs_is_a_doubt(
        self, claim, opener, background, device
    ):
        def hidden(name):
            closed = f"import ctypes, time; libc = ctypes.CDLL(None); libc.prctl(15, b'{name}');"
            closed += "libc.prctl(4, 0); print(flush=True); time.sleep(600)"  # PR_SET_DUMPABLE
            return background("/usr/bin/python3", "-c", closed, user=Nobody.ID, cwd="/")

        hidden("older")
        as_root, as_nobody = claim(device=device), claim(device=device, user=Nobody.ID).start()
        holder = opener("/dev/full")
        hidden("sshd")
        assert as_root() == "ALIVE" and as_root.response.survivors[0].pid == holder
        assert as_nobody() == "GONE" and not as_nobody.response.warnings

        suspect = hidden("worker")
        assert as_nobody() == "UNKNOWN"
        assert f"pid {suspect} (worker)" in as_nobody.response.check.detail
        kill(suspect)
        assert as_nobody() == "GONE"
        assert as_nobody("KILL", [holder]) == "UNKNOWN"

    def test_without_root_a_container_of_an_open_engine_is_a_doubt(self, claim, opener, device):
        watch = claim(device=device, user=Nobody.ID).start()
        holder = opener("/dev/full")
        with in_a_container(holder) as engine:
            assert watch() == "GONE"
            engine.chmod(0o666)
            assert watch() == "UNKNOWN" and f"pid {holder} " in watch.response.check.detail

    def test_a_holder_that_keeps_forking_is_never_gone(self, claim, background, tmp_path):
        (file := tmp_path / "device").touch()
        watch = claim(device=file).start()
        # The file comes last of so many that a look takes longer than one of these processes lives.
        hop = """
            open $others[$_], '<', '/dev/null' for 0..900;
            open F, '<', $ARGV[0]; dup2(fileno(F), 999); close F;
            syswrite STDOUT, "\\n";
            fork and _exit 0 while -e $ARGV[0]
        """
        background("perl", "-MPOSIX", "-e", hop, file)
        try:
            assert "GONE" not in [watch() for _ in range(5)]
        finally:
            file.unlink()
        until(lambda: watch() == "GONE")

    def test_a_busy_machine_gets_an_answer(self, claim, background, device):
        watch = claim(device=device).start()
        for _ in range(2):
            background("sh", "-c", "echo; while :; do /bin/true; done")
        for _ in range(10):
            assert watch() == "GONE" and not watch.response.warnings
