"""A real etcd cluster."""

import json
import shutil
import ssl
import subprocess
import urllib.request

import pytest

from support.faults import run
from support.harness import free_ports, until


def set_leader_lease(cluster, lease="2s"):
    """For heads that are down."""
    for path in map(cluster.config, cluster.heads):
        path.write_text(path.read_text().replace("[etcd]\n", f'[etcd]\nleader_lease = "{lease}"\n'))


class Etcd:
    """Its members are etcd1 and so on. On a network they are hosts, and need mutual TLS."""

    def __init__(self, directory, members=1, network=None, flags=()):
        if not shutil.which("etcd"):
            pytest.skip("needs etcd; ./dev test installs it")
        self.dir = directory
        self.members = [f"etcd{i}" for i in range(1, members + 1)]
        self.processes = {}
        self.urls = {}
        self._network = network
        self._flags = list(flags)
        self._peers = {}
        ports = iter(free_ports(2 * members))
        for member in self.members:
            self.data(member).mkdir(0o700, parents=True)
            host = network.add(member) if network else "127.0.0.1"
            self.urls[member] = f"{'https' if network else 'http'}://{host}:{next(ports)}"
            self._peers[member] = f"http://{host}:{next(ports)}"
        # For `allstop local up`.
        self.options = {"etcd": ",".join(self.urls.values())}
        self._tls = self._make_certificates() if network else None

    def _make_certificates(self):
        ca, cert, key = (self.dir / f"{name}.pem" for name in ("ca", "cert", "key"))
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        new += ["-nodes", "-days", "2"]
        ca_key = self.dir / "ca-key.pem"
        as_ca = ["-subj", "/CN=etcd CA", "-addext", "keyUsage=keyCertSign"]
        run(*new, *as_ca, "-out", ca, "-keyout", ca_key, capture_output=True)
        names = ",".join(f"IP:{self._network.ip[member]}" for member in self.members)
        new += ["-CA", ca, "-CAkey", ca_key, "-addext", f"subjectAltName={names}"]
        new += ["-addext", "basicConstraints=CA:FALSE"]
        run(*new, "-subj", "/CN=etcd", "-out", cert, "-keyout", key, capture_output=True)
        self.options |= {"etcd_ca": ca, "etcd_cert": cert, "etcd_key": key}
        self._flags += [f"--trusted-ca-file={ca}", f"--cert-file={cert}", f"--key-file={key}"]
        self._flags.append("--client-cert-auth")
        context = ssl.create_default_context(cafile=ca)
        context.load_cert_chain(cert, key)
        return context

    def data(self, member):
        return self.dir / member

    def start(self, *members):
        """Without arguments, starts all that are down and waits until they serve."""
        for member in members or self.members:
            if member in self.processes and self.processes[member].poll() is None:
                continue
            url, peer = self.urls[member], self._peers[member]
            command = [
                *(self._network.enter(member) if self._network else []),
                *("etcd", f"--name={member}", f"--data-dir={self.data(member)}", "--pre-vote"),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                "--initial-cluster=" + ",".join(map("=".join, self._peers.items())),
                *self._flags,
            ]
            with open(self.dir / f"{member}.log", "a") as log:
                self.processes[member] = subprocess.Popen(command, stdout=log, stderr=log)
        if not members:
            until(lambda: all(map(self.is_healthy, self.members)))
        return self

    def _get(self, member, path):
        handlers = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)]
        try:
            opener = urllib.request.build_opener(*handlers)
            with opener.open(self.urls[member] + path, timeout=2) as response:
                return response.read().decode()
        except OSError:
            return ""

    def is_healthy(self, member):
        return json.loads(self._get(member, "/health") or "{}").get("health") == "true"

    def leader(self):
        """Of etcd's own election."""
        mark = "etcd_server_is_leader 1"
        return until(lambda: [m for m in self.members if mark in self._get(m, "/metrics")])[0]

    def kill(self, *members):
        for member in members:
            self.processes[member].kill()
            self.processes[member].wait()

    def close(self):
        self.kill(*self.processes)
