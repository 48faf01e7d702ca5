"""Real ssh servers, one for each host, with accounts of their own."""

import contextlib
import os
import subprocess
from pathlib import Path

from support.faults import bound_over, run
from support.harness import Device, open_to_all, until

PASSWORD = "secret"
# By name: the uid and the login shell.
ACCOUNTS = {
    "root": (0, "/bin/bash"),
    "ada": (2001, "/bin/bash"),
    "dash": (2002, "/bin/sh"),
    "zsh": (2003, "/usr/bin/zsh"),
    "tcsh": (2004, "/usr/bin/tcsh"),
}


class Hosts:
    """Has the hosts `bare`, with only Allstop's programs, and `plain`, without them."""

    def __init__(self, directory, programs):
        self.dir = directory / "ssh"
        self.programs = programs
        self.stubborn = programs / "stubborn"
        self.servers = {}
        self._stack = contextlib.ExitStack()
        self.dir.mkdir()
        open_to_all(self.dir)
        self.dir.chmod(0o777)
        Path("/run/sshd").mkdir(exist_ok=True)
        self.key("host")
        self.authorized = self.dir / "authorized"
        self.authorized.write_text(self.key("user"))
        self._replace("/etc/hosts", "127.0.0.1 localhost\n")
        self._replace(
            "/etc/ssh/ssh_config",
            f"IdentityFile {self.dir}/user\nStrictHostKeyChecking no\nLogLevel error\n"
            "UserKnownHostsFile /dev/null\nKexAlgorithms curve25519-sha256\n",
        )
        self._add_accounts()
        self.add("bare")
        self.add("plain", programs=False)

    def _replace(self, path, text):
        (self.dir / Path(path).name).write_text(text)
        self._stack.enter_context(bound_over(path, self.dir / Path(path).name))

    def _add_accounts(self):
        hashed = subprocess.check_output(["openssl", "passwd", "-1", PASSWORD], text=True).strip()
        passwd = Path("/etc/passwd").read_text().splitlines()
        passwd = [line for line in passwd if line.split(":")[0] not in ACCOUNTS]
        for name, (uid, shell) in ACCOUNTS.items():
            self.home(name).mkdir()
            os.chown(self.home(name), uid, uid)
            passwd.append(f"{name}:{hashed}:{uid}:{uid}::{self.home(name)}:{shell}")
        self._replace("/etc/passwd", "\n".join(passwd) + "\n")

    def home(self, account):
        return self.dir / f"home-{account}"

    def key(self, name):
        """Makes a key, and returns its public half."""
        run("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", self.dir / name)
        return (self.dir / f"{name}.pub").read_text()

    def add(self, host, env=None, programs=True, address=None, enter=(), cgroup=None):
        address = address or f"127.0.1.{len(self.servers) + 1}"
        with open("/etc/hosts", "a") as file:
            file.write(f"{address} {host}\n")
        path = f"{self.programs}:/usr/bin:/bin" if programs else "/usr/bin:/bin"
        env = {"PATH": path, "ON": host, "ALLSTOP_AGENT_SOCKET": "/nowhere"} | (env or {})
        config = self.dir / f"{host}.conf"
        config.write_text(
            f"ListenAddress {address}\nHostKey {self.dir}/host\nPidFile {self.dir}/{host}.pid\n"
            f"AuthorizedKeysFile {self.authorized}\nStrictModes no\nMaxStartups 100\n"
            f"Subsystem sftp internal-sftp\nPrintMotd no\nPrintLastLog no\n"
            f"SetEnv {' '.join(f'{name}={value}' for name, value in env.items())}\n"
        )
        move = ["sh", "-c", f'echo 0 >{cgroup}/cgroup.procs && exec "$@"', "sh"] if cgroup else []
        log = ["-E", self.dir / f"{host}.log"]
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
        command = [*move, *enter, *named, "/usr/sbin/sshd", "-D", *log, "-f", config]
        self.servers[host] = subprocess.Popen(command)
        until((self.dir / f"{host}.pid").exists)

    def add_nodes(self, cluster):
        """Each server goes off with its node."""
        cluster.open_to_all()
        network = getattr(cluster, "network", None)
        for node in cluster.nodes:
            cgroup = cluster.cgroup(node) / "logins"
            cgroup.mkdir()
            place = {"address": network.ip[node], "enter": network.enter(node)} if network else {}
            self.add(node, cluster.socket(node), cgroup=cgroup, **place)

    def add_interface(self):
        """Open MPI 5 does not talk over loopback. This one leads nowhere."""
        run("ip", "link", "add", "mpi", "up", "type", "veth", "peer", "name", "mpi-peer")
        self._stack.callback(run, "ip", "link", "delete", "mpi")
        run("ip", "link", "set", "mpi-peer", "up")
        run("ip", "address", "add", "10.79.0.1/24", "dev", "mpi")

    def workload(self, name, mode="deaf", argument=""):
        """A remote command that holds the device of that name on its host."""
        return f"{self.stubborn} {mode} {self.dir}/{name}-$ON {argument}"

    def device(self, name, host, ready=1):
        """Waits until so many workloads hold it."""
        device = Device(self.dir / f"{name}-{host}")
        until(lambda: len(device.lines("ready")) >= ready)
        return device

    def close(self):
        for server in self.servers.values():
            server.terminate()
            server.wait()
        self._stack.close()
