"""Clusters that are set up as real ones are, with `allstop init` and `allstop join`."""

import itertools
import json
import re
import subprocess

from support.harness import BIN, PATIENCE, STUBBORN, Device, allstop, until

AGENT_PORTS = itertools.count(7500)
# The file beside a worker's config that gets a line for each power-off or reboot of its own.
OWN_POWER_OFFS = "power-offs"


class Site:
    """Call it like the CLI. Daemons are "head" and the workers' names."""

    def __init__(
        self,
        directory,
        port=7420,
        head_keys="",
        more_tables="",
        hosts=None,
        flags=(),
        listen="0.0.0.0",
    ):
        self.dir = directory
        self.env = {"ALLSTOP_CONFIG": str(directory / "client.toml")}
        self.daemons = {}
        self.line = self.init("--head", hosts or f"127.0.0.1:{port}", *flags)
        config = self.config("head")
        config.write_text(head_keys + config.read_text().replace("0.0.0.0", listen) + more_tables)
        self.start("head")

    def __call__(self, *arguments, **options):
        return allstop(*arguments, env=self.env, **options)

    def json(self, *arguments, **options):
        return json.loads(self("-o", "json", *arguments, **options).stdout)

    def init(self, *flags):
        """Returns the arguments of the line that it prints, as `token` does."""
        where = ["--dir", self.dir, "--state-dir", self.dir / "var"]
        return allstop("init", *where, *flags).stdout.split()[1:]

    def token(self, *flags):
        return self("token", "create", *flags).stdout.split()[1:]

    def join(self, name, *flags, line=None, machine=None, **options):
        """`machine` names the worker's directory, which is otherwise named after the node."""
        where = ["--dir", self.dir / (machine or name), "--name", name]
        line = [word for word in line or self.line if word not in ("--name", name)]
        return allstop(*line, *where, *flags, **options)

    def add_worker(self, name, *flags, **options):
        self.join(name, *flags, **options)
        machine = options.get("machine", name)
        text = self.config(machine).read_text().replace(":7421", f":{next(AGENT_PORTS)}")
        self.config(machine).write_text(f'socket = "run/agent.sock"\n{text}')
        self.start(machine)
        until(lambda: self.node(name)["reusable"])

    def config(self, daemon):
        return self.dir / daemon / ("head.toml" if daemon == "head" else "agent.toml")

    def log(self, daemon):
        return (self.dir / f"{daemon}.log").read_text()

    def disarm(self, daemon):
        """Replaces the real commands that `join` writes, which would hit this very machine."""
        config = self.config(daemon)
        note = rf'["sh", "-c", "echo $0 >>{config.with_name(OWN_POWER_OFFS)}", "\1"]'
        text = re.sub(r'\["(poweroff|reboot)", "--force"\]', note, config.read_text())
        commands = re.findall(r"(?m)^\w*command = \[(.*?),", text)
        assert set(commands) <= {'"sh"'}, text
        config.write_text(text)

    def start(self, daemon):
        self.disarm(daemon)
        program = BIN / ("allstop-head" if daemon == "head" else "allstop-agent")
        with open(self.dir / f"{daemon}.log", "w") as log:
            process = subprocess.Popen([program, "--config", self.config(daemon)], stderr=log)
        self.daemons[daemon] = process
        until(lambda: "is listening" in self.log(daemon) or process.poll() is not None)
        assert process.poll() is None, self.log(daemon)

    def stop(self, daemon):
        process = self.daemons.pop(daemon)
        process.terminate()
        assert process.wait(PATIENCE) == 0

    def node(self, name):
        return next(node for node in self.json("nodes")["nodes"] if node["name"] == name)

    def run(self, job, node):
        """Starts a workload, and returns its device."""
        device = Device(self.dir / job)
        command = ["--", STUBBORN, "daemon", device.path]
        self("run", "--job", job, "--nodes", node, "--detach", "--grace", 0, *command)
        until(lambda: device.lines("ready"))
        return device

    def logs(self):
        return "".join(f"--- {p}\n{p.read_text()[-4000:]}" for p in sorted(self.dir.glob("*.log")))

    def close(self):
        for daemon in list(self.daemons):
            self.stop(daemon)
