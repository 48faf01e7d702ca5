"""Shared machines mount /proc with hidepid. What it leaves out is still ended, and still counts."""

import subprocess
from pathlib import Path

import pytest
from support.claims import in_a_container
from support.gpus import GIB, UNKNOWN_ERROR
from support.harness import Device, Exec, Nobody, kill, open_to_all

# Like ssh-agent, it makes itself private (PR_SET_DUMPABLE), which hides it from its own account.
PRIVATE = """
import ctypes, fcntl, os, signal, sys, time
ctypes.CDLL(None).prctl(4, 0)
fcntl.flock(device := open(sys.argv[1]), fcntl.LOCK_SH)
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"TERM\\n"))  # print is not reentrant.
print("up", flush=True)
time.sleep(600)
"""


@pytest.fixture(params=["invisible", "noaccess"], autouse=True)
def hidepid(confined_root, request):
    """The mount is that of this run's own PID namespace."""
    subprocess.run(["mount", "-o", f"remount,hidepid={request.param}", "/proc"], check=True)
    yield
    subprocess.run(["mount", "-o", "remount,hidepid=off", "/proc"], check=True)


@pytest.fixture
def private(background):
    def start(path="/dev/null", user=Nobody.ID):
        identity = {"user": user, "group": user, "extra_groups": [], "cwd": "/"}
        return background("/usr/bin/python3", "-c", PRIVATE, path, **identity)

    return start


AS_NOBODY = {"user": Nobody.ID, "group": Nobody.ID, "extra_groups": []}


@pytest.mark.parametrize("launch", ['exec "$@"', '"$@"; true', '("$@" &); sleep 600'])
def test_a_hidden_process_gets_one_signal_and_the_kill(nobody, launch):
    held = Device(nobody.home / "device")
    held.path.touch()
    command = ["sh", "-c", launch, "sh", "/usr/bin/python3", "-c", PRIVATE, held.path]
    flags = ["--standalone", "--grace", 2, "--kill-timeout", 10]
    run = Exec(*flags, "--", *command, user=nobody, stdout=subprocess.PIPE)
    assert run.stdout.readline() == "up\n"
    run.terminate()
    end = run.end(run.wait())
    assert end["outcome"] == "VERIFIED"
    assert [process["name"] for process in end["receipt"]["killed"]] == ["hidden by /proc"]
    assert not held.held()
    assert run.stdout.read() == "TERM\n"


def test_a_hidden_process_that_came_with_the_job_may_hold_its_device(claim, device, private):
    private()
    watch = claim(device=device, **AS_NOBODY).start()
    private(user=12345)
    assert watch() == "GONE"
    holder = private(device)
    assert watch() == "UNKNOWN" and f"pid {holder} " in watch.response.check.detail
    kill(holder)
    assert watch() == "GONE"


@pytest.mark.parametrize("launch", ['"$@"; true', '("$@" &); sleep 600'])
def test_a_hidden_process_of_another_job_is_no_doubt(claim, device, nobody, launch):
    watch = claim(device=device, **AS_NOBODY).start()
    command = ["sh", "-c", launch, "sh", "/usr/bin/python3", "-c", PRIVATE, "/dev/null"]
    other = Exec("--standalone", "--grace", 0, "--", *command, user=nobody, stdout=subprocess.PIPE)
    assert other.stdout.readline() == "up\n"
    assert watch() == "GONE"
    other.terminate()
    other.end(137)


def test_a_hidden_container_of_an_open_engine_may_hold_the_device(claim, device, opener):
    watch = claim(device=device, **AS_NOBODY).start()
    holder = opener(device)
    with in_a_container(holder) as engine:
        assert watch() == "GONE"
        engine.chmod(0o666)
        assert watch() == "UNKNOWN" and f"pid {holder} " in watch.response.check.detail


def share(driver):
    open_to_all(driver.dir)
    subprocess.run(["chmod", "-R", "a+rwX", driver.dir], check=True)


def test_another_accounts_live_process_on_a_gpu_is_a_stranger(driver, claim):
    share(driver)
    claimed, unclaimed = claim("0", **AS_NOBODY).start(), claim(**AS_NOBODY).start()
    driver.stranger("neighbour", (0, "compute", GIB))
    share(driver)
    assert claimed() == "ALIVE" and claimed.response.check.stranger
    assert unclaimed() == "GONE"


def test_a_hidden_process_may_hold_a_gpu_that_the_driver_is_silent_about(driver, claim, private):
    from allstop.internal.v1.devices_pb2 import GpuWatch

    share(driver)
    private()
    watch = claim(**AS_NOBODY).start()
    origin = {
        "last_pid": int(Path("/proc/sys/kernel/ns_last_pid").read_text()),
        "forks": int(Path("/proc/stat").read_text().split("processes ")[1].split()[0]),
    }
    watch.request.tracked.memory = GpuWatch(origin=origin).SerializeToString()
    driver.fail("Init", UNKNOWN_ERROR)
    holder = private(driver.dir / "dev/nvidia0")
    assert watch() == "UNKNOWN" and f"pid {holder} " in watch.response.check.detail
    kill(holder)
    assert watch() == "GONE"
