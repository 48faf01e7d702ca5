"""The daemons' metrics, and a real Prometheus that scrapes them."""

import contextlib
import http.client
import json
import subprocess
from urllib.parse import urlencode

from support.clouds.probe import need, toml_table
from support.harness import PATIENCE, ROOT, until

RULES = ROOT / "deploy/prometheus"
# Outside the ranges of local clusters and of outgoing connections.
METRICS_PORTS = {"head": 9420, "node1": 9421, "head2": 9422}
PROMETHEUS_PORT = 9429


def address_of(daemon):
    return f"127.0.0.1:{METRICS_PORTS[daemon]}"


def metrics_table(daemon):
    return toml_table("metrics", {"listen": address_of(daemon)})


def monitor(cluster, daemon, more=""):
    """Restarts a daemon with its metrics on."""
    cluster.reconfigure(daemon, lambda text: text + metrics_table(daemon) + more)
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))


def get(port, path):
    """The status and the body."""
    client = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with contextlib.closing(client):
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()


class Prometheus:
    """It has the example rules. `jobs` lists daemons by the name of their scrape job."""

    def __init__(self, directory, jobs):
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": [str(RULES / "alerts.yml")],
            "scrape_configs": [
                {"job_name": job, "static_configs": [{"targets": list(map(address_of, daemons))}]}
                for job, daemons in jobs.items()
            ],
        }
        directory.mkdir()
        (directory / "config.yml").write_text(json.dumps(config))
        command = [need("prometheus"), "--config.file=config.yml", "--storage.tsdb.path=data"]
        command += [f"--web.listen-address=127.0.0.1:{PROMETHEUS_PORT}", "--log.level=warn"]
        self._process = subprocess.Popen(command, cwd=directory)

    def is_ready(self):
        assert self._process.poll() is None
        try:
            return get(PROMETHEUS_PORT, "/-/ready")[0] == 200
        except ConnectionError:
            return False

    def ask(self, path, parameters):
        status, body = get(PROMETHEUS_PORT, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, f"{parameters}: {body}"
        return json.loads(body)["data"]

    def close(self):
        self._process.kill()
        self._process.wait()
