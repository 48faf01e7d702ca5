"""Real clusters for the tests, and the kernel's word on what is gone."""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("ALLSTOP_BUILD", "build")
BIN = BUILD / "bin"
STUBBORN = BUILD / "tests/stubborn"
# How long anything may take that should take no time. Only a failing test waits this long.
PATIENCE = 60
MODES = [
    *("plain", "deaf", "deaf-worker", "new-session", "daemon", "clean-env", "leader-exits"),
    *("stopped", "hopper", "respawn", "fork-on-signal", "zombie-leader", "other-user"),
    *("checkpoint", "wide", "heavy"),
]


def is_confined():
    return b"confined" in Path("/proc/1/cmdline").read_bytes()


def until(condition, timeout=PATIENCE, interval=0.02):
    """Returns the first true value of condition(), for what has no event to block on."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(interval)
    return value


def stays(condition, seconds):
    """Asserts condition() throughout a span in which a timer would have fired."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        assert condition()
        time.sleep(min(left, 0.05))


def kill(pid, how=signal.SIGKILL):
    """Signals, and waits until the process has exited."""
    pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, how)
    assert select.select([pidfd], [], [], PATIENCE)[0]
    os.close(pidfd)


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0]


def pause(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: state_of(pid) == "T")


def resume(pid):
    os.kill(pid, signal.SIGCONT)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def open_to_all(path):
    """pytest keeps its directories private."""
    for directory in (path, *path.parents):
        if not directory.stat().st_mode & 0o001:
            directory.chmod(0o711)


def outcomes(job):
    return {part["node"]: part["outcome"] for part in job["parts"]}


def checks_of(job):
    return {check["resource"]: check["result"] for check in job["parts"][0]["receipt"]["checks"]}


def nodes_where(job, field):
    return [part["node"] for part in job["parts"] if part[field]]


class Device:
    """A file that every process of a workload holds a shared flock on."""

    def __init__(self, path):
        self.path = path

    def held(self):
        with open(self.path, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            # Closing would not do, if another thread has just forked.
            fcntl.flock(file, fcntl.LOCK_UN)
        return False

    def wait_free(self, timeout=PATIENCE):
        done = subprocess.run(["flock", "-x", "-w", str(max(timeout, 0)), self.path, "true"])
        assert done.returncode == 0, f"{self.path} is still held after {timeout:.2f} s"

    def lines(self, suffix):
        path = Path(f"{self.path}.{suffix}")
        return path.read_text().splitlines() if path.exists() else []


class Devices(dict):
    """A job's devices, by node."""

    def held(self):
        return [node for node, device in self.items() if device.held()]

    def all_held(self):
        return self.held() == list(self)

    def wait_free(self, timeout=PATIENCE):
        deadline = time.monotonic() + timeout
        for device in self.values():
            device.wait_free(deadline - time.monotonic())

    def lines(self, suffix):
        return [device.lines(suffix) for device in self.values()]


def allstop(*arguments, code=0, env=None, programs=BIN, **options):
    """Runs the CLI, and asserts its exit code unless that is None."""
    done = subprocess.run(
        [programs / "allstop", *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=3 * PATIENCE,
        **{"stdin": subprocess.DEVNULL} | options,
    )
    assert code is None or done.returncode == code, (
        f"{arguments} gave {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


class Nobody:
    """An ordinary user, with copies of the programs, since the checkout may be closed to it."""

    ID = 65534

    def __init__(self, programs, home):
        self.programs = programs
        self.home = home
        self.env = {"HOME": str(home), "USER": "nobody", "LOGNAME": "nobody", "TMPDIR": str(home)}
        # For subprocess.
        self.identity = {"user": self.ID, "group": self.ID, "extra_groups": [], "cwd": home}

    def __call__(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        return allstop(*arguments, env=env, programs=self.programs, **self.identity | options)


class Exec(subprocess.Popen):
    """An `allstop exec` in a session of its own, as a scheduler would start it."""

    def __init__(self, *arguments, env=None, user=None, programs=BIN, **options):
        programs = user.programs if user else programs
        super().__init__(
            [programs / "allstop", "-o", "json", "exec", *map(str, arguments)],
            env=os.environ | (user.env if user else {}) | (env or {}),
            text=True,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            | (user.identity if user else {})
            | options,
        )

    def end(self, code):
        """Waits, asserts the exit code, and returns the part's outcome, receipt and cause."""
        self.wait(PATIENCE)
        os.set_blocking(self.stderr.fileno(), False)  # A survivor may hold the pipe.
        said = (self.stderr.buffer.read() or b"").decode()
        assert self.returncode == code, said
        return json.loads(said.splitlines()[-1].lstrip("\0"))  # Open MPI 5 ends with a NUL.


def keeper_at(runtime_directory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as job_socket:
        directory = os.open(runtime_directory, os.O_PATH)
        job_socket.connect(f"/proc/self/fd/{directory}/door.sock")
        os.close(directory)
        return struct.unpack(
            "3i", job_socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )[0]


def flags(options):
    return [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)
    ]


class Cluster:
    """An `allstop local` cluster. Call it like the CLI. Daemons are the heads and the nodes."""

    def __init__(self, directory, nodes, **options):
        self.work = directory
        self.dir = directory / "cluster"
        self.nodes = [f"node{i}" for i in range(1, nodes + 1)]
        self.heads = ["head", *(f"head{i}" for i in range(2, options.get("heads", 1) + 1))]
        self.env = {"ALLSTOP_CONFIG": str(self.dir / "client.toml")}
        self._background = []
        self.local("up", "--nodes", nodes, *flags(options))

    def __call__(self, *arguments, **options):
        return allstop(*arguments, env=self.env, **options)

    def json(self, *arguments, **options):
        return json.loads(self("-o", "json", *arguments, **options).stdout)

    def spawn(self, *arguments, **options):
        process = subprocess.Popen(
            [BIN / "allstop", *map(str, arguments)],
            env=os.environ | self.env | {"TERM": "xterm"},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        self._background.append(process)
        return process

    def local(self, verb, *arguments, **options):
        return allstop("local", verb, "--dir", self.dir, *arguments, **options)

    def close(self):
        for process in self._background:
            process.kill()
            process.communicate()
        self.local("down")

    def shell(self, job, script, nodes="node1", **options):
        """Starts a shell script in the test's directory."""
        run = ["run", "--job", job, "--nodes", nodes, "--detach", *flags(options)]
        self(*run, "--", "sh", "-c", script, cwd=self.work)

    def start(self, job, mode="deaf", nodes=None, argument="", wait=True, **options):
        """Runs a stubborn workload, and returns its devices once it is set up everywhere."""
        nodes = nodes or self.nodes
        stem = self.work / f"{job}-"
        command = f'exec {STUBBORN} {mode} "{stem}$ALLSTOP_NODE" {argument}'
        self.shell(job, command, ",".join(nodes), **{"grace": "200ms"} | options)
        devices = Devices({node: Device(Path(f"{stem}{node}")) for node in nodes})
        if wait:
            until(lambda: all(devices.lines("ready")))
            until(lambda: all("startTime" in p.get("receipt", {}) for p in self.job(job)["parts"]))
        return devices

    def open_to_all(self):
        """So that every account can reach the agents' sockets."""
        open_to_all(self.work)

    def socket(self, node):
        """The environment in which `allstop exec` finds a node's agent."""
        [path] = [n["socket"] for n in self.status()["nodes"] if n["name"] == node]
        return {"ALLSTOP_AGENT_SOCKET": path}

    def login(self, role, name, *flags):
        """Returns the directory of a new client's config and certificate."""
        line = self("token", "create", "--role", role, "--name", name, *flags).stdout.split()
        allstop(*line[1:], "--dir", self.work / f"{role}-{name}")
        return self.work / f"{role}-{name}"

    def job(self, id):
        return self.json("status", id)["job"]

    def cancel(self, id, *arguments, **options):
        [job] = self.json("cancel", id, *arguments, **options)["jobs"]
        return job

    def ended(self, id):
        """Waits for the job's final state."""
        [job] = self.json("wait", id, "--timeout", PATIENCE, code=None)["jobs"]
        assert job["state"] in ("CANCELLED", "FAILED", "SUCCEEDED"), job
        return job

    def node(self, name):
        return next(node for node in self.json("nodes")["nodes"] if node["name"] == name)

    def events(self, kind):
        lines = self("-o", "json", "events").stdout.splitlines()
        return [e for line in lines if (e := json.loads(line)["event"])["kind"] == kind]

    def status(self):
        return json.loads(self.local("status", "-o", "json").stdout)

    def power(self):
        return [node["power"] for node in self.status()["nodes"]]

    def pid(self, daemon):
        status = self.status()
        if daemon in self.heads:
            return status.get("heads", [status["head"]])[self.heads.index(daemon)]["pid"]
        return next(node["agentPid"] for node in status["nodes"] if node["name"] == daemon)

    def leader(self):
        """Waits until one of several heads leads, and returns its name."""
        return until(lambda: [head["name"] for head in self.status()["heads"] if head["leads"]])[0]

    def kill(self, *daemons):
        for daemon in daemons:
            kill(self.pid(daemon))

    def stop(self, *daemons):
        for daemon in daemons:
            kill(self.pid(daemon), signal.SIGTERM)

    def restart(self, *daemons):
        for daemon in daemons:
            self.local("restart", daemon)

    def home(self, daemon):
        return self.dir / daemon if daemon in self.heads else self.dir / "nodes" / daemon

    def config(self, daemon):
        return self.home(daemon) / ("head.toml" if daemon in self.heads else "agent.toml")

    def log(self, daemon):
        return self.config(daemon).with_suffix(".log")

    def reconfigure(self, daemon, change):
        """Restarts a daemon with change(text) as its config."""
        self.kill(daemon)
        self.config(daemon).write_text(change(self.config(daemon).read_text()))
        self.restart(daemon)

    def cgroup(self, node):
        return Path((self.home(node) / "cgroup").read_text().strip())

    def keepers(self, node):
        procs = self.cgroup(node).glob("allstop-*/keepers/cgroup.procs")
        return [int(pid) for file in procs for pid in file.read_text().split()]

    def logs(self):
        paths = sorted(self.dir.rglob("*.log"))
        return "".join(f"--- {path}\n{path.read_text()[-6000:]}" for path in paths)
