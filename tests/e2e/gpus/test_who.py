"""`allstop who`, against a stand-in for NVIDIA's library."""

from pathlib import Path

import pytest
from support.faults import run
from support.gpus import DRIVER_NOT_LOADED, GIB, HANG, NOT_AVAILABLE, NOT_SUPPORTED, WITH_MIG, start
from support.harness import PATIENCE, pause, resume, until


def holders(response, *fields):
    return sorted(tuple(holder.get(field) for field in fields) for holder in response["holders"])


@pytest.fixture(autouse=True)
def plug(confined_root):
    """Empties the PCI bus. plug(address, vendor, class) puts a device on it."""
    bus = Path("/sys/bus/pci/devices")
    run("mount", "-t", "tmpfs", "none", bus)

    def add(address, vendor, kind):
        (bus / address).mkdir()
        (bus / address / "vendor").write_text(f"{vendor:#06x}\n")
        (bus / address / "class").write_text(f"{kind:#08x}\n")

    yield add
    run("umount", bus)


class TestWhatItCannotSee:
    def test_nvidia_gpus_without_the_library(self, up, plug):
        cluster = up(1)
        plug("0000:03:00.0", 0x1A03, 0x030000)  # A server's console.
        plug("0000:00:02.0", 0x8086, 0x030000)  # A desktop's.
        plug("0000:05:00.0", 0x10DE, 0x068000)  # An NVSwitch.
        cluster("who")
        plug("0000:17:00.0", 0x10DE, 0x030200)
        assert "no driver to ask" in cluster("who", code=4).stderr
        assert list(cluster.json("who", code=4)["errors"]) == ["node1"]

    @pytest.mark.parametrize(
        "vendor, kind", [(0x1002, 0x038000), (0x1002, 0x120000), (0x8086, 0x030000)]
    )
    def test_other_makers_gpus_without_a_driver(self, driver, up, plug, vendor, kind):
        cluster = up(1)
        pid = driver.stranger("loose", (0, "compute", GIB))
        plug("0000:29:00.0", vendor, kind)
        done = cluster("who", code=4)
        assert str(pid) in done.stdout and "another maker's GPU (0000:29:00.0)" in done.stderr
        findings = cluster.json("doctor", code=None)["findings"]
        assert [one["severity"] for one in findings if one["check"] == "gpu"] == ["WARNING"]

    def test_a_pid_namespace_a_missing_gpu_and_no_driver(self, driver, up, plug):
        cluster = up(1)  # Like every test, it is in a PID namespace.
        assert "PID namespace" in cluster("who", "--device", "/dev/full", code=4).stderr
        plug("0000:17:00.0", 0x10DE, 0x030200)
        plug("0000:18:00.0", 0x10DE, 0x030000)
        assert "PID namespace" in cluster("who", code=4).stderr
        driver.devices("GPU-a -1 9")
        assert "1 of 2 NVIDIA GPUs" in cluster("who", code=4).stderr
        driver.fail("Init", DRIVER_NOT_LOADED)
        assert "NVML error 9" in cluster("who", code=4).stderr


class TestWho:
    def test_it_names_the_holders_with_and_without_the_head(self, driver, up):
        driver.devices(*WITH_MIG)
        cluster = up(2)
        job = start(cluster, driver, "train", (0, "compute", 16 * GIB))
        loose = driver.stranger("loose", (3, "mps", NOT_AVAILABLE))
        heir = driver.stranger("heir", (0, "compute", GIB), fork=True)
        boxed = driver.stranger("boxed", (0, "graphics", GIB), env={"ALLSTOP_JOB_ID": "train"})
        driver.stranger("poser", (2, "compute", GIB), env={"ALLSTOP_JOB_ID": "train"})
        (group := cluster.cgroup("node2") / f"docker-{'ab' * 32}.scope").mkdir()
        (group / "cgroup.procs").write_text(str(boxed))

        response = cluster.json("who", "--nodes", "node1")
        by_pid = {holder["pid"]: holder for holder in response["holders"]}
        assert by_pid.pop(job) == {
            "node": "node1",
            "device": "gpu0",
            "uuid": "GPU-a",
            "pid": job,
            "processName": "python3",
            "user": "root",
            "memoryBytes": str(16 * GIB),
            "container": "",
            "jobId": "train",
            "remark": "",
            "suspect": False,
        }
        assert by_pid[loose]["uuid"] == "MIG-y" and "memoryBytes" not in by_pid.pop(loose)
        assert by_pid[boxed]["container"] == "ab" * 32 and by_pid.pop(boxed)["jobId"] == "train"
        assert "may keep" in by_pid.pop(heir)["remark"]
        assert by_pid.pop(driver.pid("poser"))["jobId"] == ""
        [dead] = by_pid.values()
        assert dead["remark"].startswith("dead") and dead["memoryBytes"] == str(GIB)

        table = cluster("who").stdout
        rows = [line.split() for line in table.splitlines()]
        assert ["node1", "gpu0", str(job), "python3", "root", "16", "GiB", "-", "train"] in rows
        assert f"node2 gpu1/MIG-y {loose} python3 root - - unmanaged (MPS client)".split() in rows
        cluster("nodes")
        until(lambda: cluster("doctor", code=None).returncode == 0)  # The agents know each other.
        cluster.kill("head")
        assert cluster("who").stdout == cluster("who", "--set", "local").stdout == table
        assert cluster.json("who", "--nodes", "node1") == response

        cluster.kill("node2")
        assert list(cluster.json("who", code=4)["errors"]) == ["node2"]
        assert list(cluster.json("who", "--nodes", "node1,node9", code=4)["errors"]) == ["node9"]
        cluster("who", "--set", "other", code=4)
        cluster.kill("node1")
        assert "does not answer" in cluster("who", code=4).stderr

    def test_a_node_that_cannot_tell_is_not_free(self, driver, up):
        cluster = up(3)
        pid = driver.stranger("loose", (0, "compute", GIB))
        findings = cluster.json("doctor", code=None)["findings"]
        [finding] = {finding["detail"] for finding in findings if finding["check"] == "gpu"}
        assert "2 GPUs" in finding and "PID namespace" in finding
        cluster.local("preempt", "node3")
        until(lambda: cluster.node("node3")["power"] == "STOPPED")
        driver.fail("GetComputeRunning", NOT_SUPPORTED, 1)
        done = cluster("who", code=4)
        assert str(pid) in done.stdout and "node[1-2] may have other holders: gpu1" in done.stderr
        assert "NVML error 3" in cluster("doctor", code=1).stdout
        driver.recover()
        pause(agent := cluster.pid("node2"))
        assert "node2" in cluster.json("who", "--timeout", "1s", code=4)["errors"]
        resume(agent)
        cluster("who", "--nodes", "node9", code=1)
        cluster("who", "--set", "other", code=1)
        cluster("who", "--device", "relative", code=2)

    @pytest.mark.parametrize("power", ["STOPPED", "TERMINATED"])
    def test_a_node_that_was_off_may_have_been_started_without_its_agent(self, up, power):
        cluster = up(2)
        cluster.local("preempt", "node2")
        (cluster.home("node2") / "power").write_text(power)
        until(lambda: cluster("who", code=None) and cluster.node("node2")["power"] == power)
        cluster("who")
        (cluster.home("node2") / "power").write_text("on")
        assert list(cluster.json("who", code=4)["errors"]) == ["node2"]

    def test_a_driver_that_hangs_does_not_hang_the_agent(self, driver, up):
        cluster = up(1, kill_timeout="500ms")
        agent = cluster.pid("node1")

        def helpers():
            return len(Path(f"/proc/{agent}/task/{agent}/children").read_text().split())

        driver.fail("Init", HANG)
        askers = [cluster.spawn("who") for _ in range(6)]
        until(lambda: helpers() >= 4)
        cluster("who", "--timeout", "500ms", code=4)
        assert helpers() == 4
        driver.recover()
        for asker in askers:
            asker.kill()
        until(lambda: helpers() == 0)
        cluster("who")

    def test_device_files_in_pages(self, up, opener, stubs, tmp_path):
        import grpc
        from allstop.v1 import node_service_pb2 as messages
        from allstop.v1.node_service_pb2_grpc import NodeServiceStub

        cluster = up(2)
        assert cluster.json("who")["holders"] == [] or Path("/proc/driver/nvidia").exists()
        device = cluster.start("train", "deaf", nodes=["node2"])["node2"].path
        device.write_text("x")
        loose = opener(device, mapped=True)
        response = cluster.json("who", "--device", device, "--nodes", "node2")
        assert holders(response, "processName", "jobId") == [("python3", ""), ("stubborn", "train")]
        assert "No such file" in cluster("who", "--device", tmp_path / "absent", code=4).stderr

        files = [(cluster.dir / f"admin/{name}.pem").read_bytes() for name in ("ca", "key", "cert")]
        address = cluster.status()["head"]["address"]
        with grpc.secure_channel(address, grpc.ssl_channel_credentials(*files)) as channel:
            request = messages.ListHoldersRequest(device_paths=[str(device)], page_size=1)
            for node in cluster.nodes:
                page = NodeServiceStub(channel).ListHolders(request, timeout=PATIENCE)
                assert [holder.node for holder in page.holders if holder.pid == loose] == [node]
                request.page_token = page.next_page_token
            assert request.page_token == ""
