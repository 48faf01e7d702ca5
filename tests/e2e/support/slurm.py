"""A real Slurm cluster on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.harness import PATIENCE, until

PROGRAMS = ["munged", "slurmctld", "slurmd", "srun"]
NODES = ["n1", "n2"]
# Slurm resolves with AI_ADDRCONFIG, which fails if 127.0.0.1 is the only address.
ADDRESS = ["127.0.0.2/8", "dev", "lo"]


class Slurm:
    """Call it with one of Slurm's commands. `pids` has the controller and the nodes."""

    def __init__(self, nodes=NODES, cgroups=None, lines=()):
        """With `cgroups`, where a cgroup v1 freezer is mounted, that tracks the processes.

        `lines` are added to the config.
        """
        self._nodes = nodes
        self._cgroups = cgroups
        # Ordinary users have to reach it, which rules out pytest's directories.
        self.dir = Path(tempfile.mkdtemp(prefix="slurm-", dir="/run"))
        self.dir.chmod(0o755)
        self.env = {"SLURM_CONF": str(self.dir / "slurm.conf")}
        self.daemons = {}
        subprocess.run(["ip", "address", "replace", *ADDRESS], check=True)
        self._configure(lines)
        key = self.dir / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.dir}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        self._start("munge", "munged", "-F", "--force", f"--socket={self.dir}/munge.sock", *files)
        until((self.dir / "munge.sock").exists)
        self._boot()

    def _boot(self):
        self._start("controller", "slurmctld", "-D", "-c")
        until(lambda: "UP" in self("scontrol", "ping", check=False))
        for node in self._nodes:
            self._start(node, "slurmd", "-D", "-N", node)
        until(self._is_idle)

    def _is_idle(self):
        return self("sinfo", "-h", "-o", "%D %T") == f"{len(self._nodes)} idle"

    def _stop(self, *names):
        for name in names:
            self.daemons[name].kill()
            self.daemons[name].wait()

    def _configure(self, more):
        host = socket.gethostname()
        lines = [
            "ClusterName=test",
            f"SlurmctldHost={host}(127.0.0.1)",
            "SlurmUser=root",
            f"AuthInfo=socket={self.dir}/munge.sock",
            f"StateSaveLocation={self.dir}/state",
            f"SlurmctldPidFile={self.dir}/controller.pid",
            f"SlurmdSpoolDir={self.dir}/spool-%n",
            f"SlurmdPidFile={self.dir}/%n.pid",
            f"SlurmdLogFile={self.dir}/%n-steps.log",
            f"ProctrackType=proctrack/{'cgroup' if self._cgroups else 'linuxproc'}",
            "TaskPlugin=task/none",
            "MpiDefault=none",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=CR_CPU",
            "SlurmdParameters=config_overrides",
            "PartitionName=all Nodes=ALL Default=YES State=UP",
            "PartitionName=closed Nodes=ALL State=DOWN",
            *more,
        ]
        for port, node in enumerate(self._nodes, 17001):
            lines.append(
                f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=8"
            )
            (self.dir / f"spool-{node}").mkdir()
        (self.dir / "slurm.conf").write_text("\n".join(lines) + "\n")
        # The v2 plugin will not load without systemd.
        mount = f"CgroupMountpoint={self._cgroups}\n" if self._cgroups else ""
        (self.dir / "cgroup.conf").write_text(f"CgroupPlugin=cgroup/v1\n{mount}")

    def _start(self, name, *command):
        with open(self.dir / f"{name}.log", "w") as log:
            self.daemons[name] = subprocess.Popen(
                command, env=os.environ | self.env, stdout=log, stderr=log
            )

    def __call__(self, *command, check=True, **options):
        done = subprocess.run(
            command,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            **{"cwd": "/"} | options,
        )
        assert done.returncode == 0 or not check, f"{command}: {done.stdout}"
        return done.stdout.strip()

    def clear(self):
        """Ends every job, and waits until the nodes are free for the next."""

        def cleared():
            if jobs := self.jobs():
                self("scancel", "--signal=KILL", *jobs, check=False)
            return not jobs and self._is_idle()

        until(cleared, interval=0.1)

    @contextlib.contextmanager
    def configured(self, *lines):
        """Runs the cluster with more lines in its config for a while. No job outlasts a change."""
        usual = (self.dir / "slurm.conf").read_text()
        self._restart_with(usual + "\n".join(lines) + "\n")
        try:
            yield
        finally:
            self._restart_with(usual)

    def _restart_with(self, config):
        # `scontrol reconfigure` returns early, and loses messages that are resent a minute later.
        self.clear()
        self._stop(*self._nodes, "controller")
        # The controller gives out its job ids again, which the nodes know as revoked.
        for revoked in self.dir.glob("spool-*/cred_state*"):
            revoked.unlink()
        (self.dir / "slurm.conf").write_text(config)
        self._boot()

    def allocate(self, **options):
        """Returns the id of a new allocation on both nodes."""
        said = self("salloc", "--no-shell", "-N2", "--ntasks-per-node=2", **options)
        return said.split("Granted job allocation ")[1].split()[0]

    def jobs(self):
        return dict(line.split() for line in self("squeue", "-h", "-o", "%i %T").splitlines())

    def steps(self):
        """The steps' names by id."""
        return dict(line.split() for line in self("squeue", "-hs", "-o", "%i %j").splitlines())

    def close(self):
        self._stop(*reversed(self.daemons))
        subprocess.run(["ip", "address", "delete", *ADDRESS], check=True)
        shutil.rmtree(self.dir)
