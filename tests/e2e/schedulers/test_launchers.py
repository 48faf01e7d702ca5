"""Jobs of real launchers, which put their workers into sessions and groups of their own."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from support.harness import PATIENCE, ROOT, STUBBORN, Device, Devices, Exec, outcomes, until
from support.training import need


def processes_naming(path):
    """The living processes that have the path in their command line."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if bytes(path) in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


def await_ready(runs, devices, count):
    """Importing PyTorch beside other tests takes a while."""

    def ready():
        for run in runs:
            assert run.poll() is None, run.stderr.read()
        return all(len(device.lines("ready")) == count for device in devices)

    until(ready, 3 * PATIENCE)


def test_a_two_node_torchrun_job_leaves_no_dataloader_worker(up, tmp_path):
    torchrun = [need("torchrun"), "--nnodes=2", "--master_addr=127.0.0.1", "--max_restarts=3"]
    torchrun += ["--redirects=1", "--tee=1"]  # Debian's cannot read their default.
    cluster = up(2)
    devices = Devices({node: Device(tmp_path / f"gpu-{node}") for node in cluster.nodes})
    runs = [
        Exec(
            *("--job", "train", "--num-nodes", 2, "--grace", "2s", "--"),
            *(*torchrun, f"--node_rank={rank}", ROOT / "tests/workloads/train.py", device.path),
            env=cluster.socket(node) | {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(tmp_path)},
        )
        for rank, (node, device) in enumerate(devices.items())
    ]
    await_ready(runs, devices.values(), 1)
    # On each node: exec, torchrun, a rank and its two workers.
    assert len(processes_naming(tmp_path / "gpu-")) == 10

    job = cluster.cancel("train")
    assert devices.held() == []
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "VERIFIED"}
    assert all(part["receipt"]["killedCount"] >= 2 for part in job["parts"])
    for run in runs:
        assert run.wait(PATIENCE) != 0
    assert processes_naming(tmp_path / "gpu-") == []
    assert devices.lines("ready") == [["ready"], ["ready"]]


@pytest.mark.parametrize("by", ["cancel", "scheduler"])
def test_an_mpirun_job_leaves_no_rank(up, tmp_path, by):
    mpirun = [need("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 4]
    cluster = up(1)
    device = Device(tmp_path / "gpu")
    run = Exec(
        *("--job", "ranks", "--grace", "500ms", "--", *mpirun, STUBBORN, "daemon", device.path),
        env=cluster.socket("node1") | {"TMPDIR": str(tmp_path)},
    )
    await_ready([run], [device], 4)

    if by == "scheduler":
        os.killpg(run.pid, signal.SIGKILL)
    job = cluster.ended("ranks") if by == "scheduler" else cluster.cancel("ranks")
    assert not device.held()
    assert (job["state"], outcomes(job)) == ("CANCELLED", {"node1": "VERIFIED"})
    run.wait(PATIENCE)
    assert processes_naming(device.path) == []
