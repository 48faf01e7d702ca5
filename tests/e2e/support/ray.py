"""A real Ray cluster on loopback, under an account of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from support.harness import PATIENCE, ROOT, STUBBORN, Device, Devices, until

URL = "http://127.0.0.1:8265"
AGENT_PORT = 52365
ACCOUNT = 1


class Ray:
    def __init__(self, program):
        self.program = Path(program).resolve()
        self.dir = Path(tempfile.mkdtemp(prefix="ray-", dir="/run"))
        self.dir.chmod(0o777)
        for path in (STUBBORN, ROOT / "tests/workloads/ray_job.py"):
            shutil.copy(path, self.dir)
        # Without this file, a count of TPUs and these variables, Ray asks the clouds' metadata
        # services where it is, and reports that it does not report.
        (self.dir / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        self.env = quiet | {"PATH": f"{self.program.parent}:/usr/bin:/bin"}
        self.cgroup = Path("/sys/fs/cgroup") / self.dir.name
        self.cgroup.mkdir()
        self.head = self._start(
            [], "--head", "--node-ip-address=127.0.0.1", '--resources={"TPU": 0}'
        )
        until(lambda: self._nodes() == 1, 3 * PATIENCE, 0.2)
        self.env["RAY_ADDRESS"] = URL

    def _start(self, wrapper, *flags):
        flags += ("--block", "--disable-usage-stats", "--num-cpus=1", "--num-gpus=0")
        account = ["setpriv", f"--reuid={ACCOUNT}", f"--regid={ACCOUNT}", "--clear-groups"]
        with open(self.dir / "log", "a") as log:
            node = subprocess.Popen(
                [
                    *wrapper,
                    *account,
                    self.program,
                    "start",
                    *flags,
                    "--object-store-memory=80000000",
                ],
                env=self.env | {"HOME": str(self.dir), "RAY_TMPDIR": str(self.dir)},
                **{"cwd": self.dir, "stdout": log, "stderr": log, "start_new_session": True},
            )
        # It forks nothing before it has imported Ray.
        (self.cgroup / "cgroup.procs").write_text(str(node.pid))
        return node

    @contextlib.contextmanager
    def second_node(self):
        """It has the resource "far", and only a probe can look on it."""
        apart = ["unshare", "--pid", "--kill-child", "--mount-proc"]
        node = self._start(
            [*apart, "env", "-u", "RAY_ADDRESS", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1"],
            "--address=127.0.0.1:6379",
            "--node-ip-address=127.0.0.2",
            '--resources={"TPU": 0, "far": 1}',
            f"--dashboard-agent-listen-port={AGENT_PORT + 1}",
        )
        try:
            until(lambda: self._nodes() == 2 or node.poll() is not None, 3 * PATIENCE, 0.2)
            assert node.poll() is None, (self.dir / "log").read_text()
            yield
        finally:
            os.killpg(node.pid, signal.SIGKILL)
            until(lambda: self._nodes() == 1, 3 * PATIENCE, 0.2)
            node.wait()

    def _nodes(self):
        assert self.head.poll() is None, (self.dir / "log").read_text()
        with contextlib.suppress(OSError):
            return str(self.call("v0/nodes")).count("'ALIVE'")

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{URL}/api/{path}", data, method=method)
        with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
            return json.load(answer)

    def entrypoint(self, name, mode=""):
        return f"python {self.dir}/ray_job.py {self.dir}/{name} {self.dir}/stubborn {mode}"

    def submit(self, name, mode=""):
        self.call("jobs/", {"submission_id": name, "entrypoint": self.entrypoint(name, mode)})

    def ready(self, name, *more):
        """Waits for a job of ray_job.py, and returns its devices."""
        holders = ("driver", "actor", *more)
        devices = Devices({one: Device(self.dir / f"{name}-{one}") for one in holders})
        until(lambda: all(devices.lines("ready")))
        return devices

    def pids(self, name):
        members = map(int, (self.cgroup / "cgroup.procs").read_text().split())
        return [pid for pid in members if Path(f"/proc/{pid}/comm").read_text() == name + "\n"]

    def has_waiting_request(self, pid):
        """Whether a connection to the job agent's port has bytes that it has not read."""
        rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
        return any(row[1].endswith(f":{AGENT_PORT:04X}") and int(row[4][9:], 16) for row in rows)

    def close(self):
        (self.cgroup / "cgroup.kill").write_text("1")
        self.head.wait()
        until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
        self.cgroup.rmdir()
        shutil.rmtree(self.dir)
