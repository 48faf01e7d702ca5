"""The helper's checks of GPUs and device files, called without a cluster."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from gpus import (
    DRIVER_NOT_LOADED,
    GIB,
    GPU_IS_LOST,
    HOST,
    NO_PERMISSION,
    WITH_MIG,
)
from harness import BIN, PATIENCE, ROOT, Nobody, kill, until


@pytest.fixture
def claim(stubs, confined_root):
    """Runs the helper as a keeper does, for what takes too many clusters or too exact a moment."""
    from allstop.internal.v1 import holding_pb2
    from allstop.v1 import job_pb2

    class Claim:
        def __init__(self, gpus=None, device=None, **options):
            self.request = holding_pb2.HelperRequest(unclaimed=not gpus and not device)
            self.options = options
            if device:
                self.request.holding.resource.device_claim.path = str(device)
            else:
                self.request.holding.resource.gpu_claim.ids.append(gpus or "all")
            if not self.request.unclaimed:
                assert self("ATTACH") != "UNKNOWN", self.response

        def __call__(self, rung="KILL", pids=()):
            self.request.rung = holding_pb2.HelperRequest.Rung.Value(rung)
            self.request.settled = rung == "KILL"
            self.request.pids.extend(pids)
            done = subprocess.run(
                ["./allstop-helper", "drive"],
                cwd=BIN,
                input=self.request.SerializeToString(),
                stdout=subprocess.PIPE,
                timeout=PATIENCE,
                check=True,
                **self.options,
            )
            self.response = holding_pb2.HelperResponse.FromString(done.stdout)
            self.request.holding.memory = self.response.memory
            return job_pb2.Check.Result.Name(self.response.check.result)

        def released(self):
            return {gpu.uuid: gpu.bytes for gpu in self.response.gpu_memory_released}

    return Claim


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

    def test_memory_of_nobody_known(self, driver, claim):
        driver.stranger("leak", (0, "compute", GIB), fork=True)
        watch = claim()
        assert watch() == "UNKNOWN"
        until(lambda: watch() == "GONE")
        assert "not known to be the job's" in watch.response.warnings[0]

    def test_a_device_without_root(self, claim, opener):
        os.mknod(device := Path("/dev/shm/full"), 0o666 | 0o020000, os.stat("/dev/full").st_rdev)
        try:
            as_root, as_nobody = claim(device=device), claim(device=device, user=Nobody.ID)
            holder = opener("/dev/full")
            assert as_root() == "ALIVE" and as_root.response.survivors[0].pid == holder
            assert as_nobody() == "GONE" and "may not inspect" in as_nobody.response.warnings[0]
            assert as_nobody("KILL", [holder]) == "UNKNOWN"
        finally:
            device.unlink()
