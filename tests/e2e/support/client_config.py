"""Ways to take from a client what it knows of the agents' addresses."""

import re
import shutil

from support.harness import until


def hide_a_set(cluster):
    """Starts a job in a second set, and leaves the client with neither its agent nor the head."""
    cluster("set", "update", "local", "--remove-nodes", "node2")
    cluster("set", "create", "far", "--nodes", "node2")
    until(lambda: cluster.node("node2")["connected"])
    devices = cluster.start("job", nodes=["node2"], label="run=7")
    cluster("set", "hold", "local", "--for", "10m")  # Once node1 confirms, it has had a renewal.
    config = cluster.dir / "client.toml"
    address = cluster.node("node2")["agentAddress"]
    config.write_text(config.read_text().replace(f', "{address}"', ""))
    cluster.kill("head")
    shutil.rmtree(cluster.dir / "cache")
    return devices


def strip_client_config(cluster):
    """Leaves a config that has never reached the head, and returns the agents that it had."""
    path = cluster.dir / "client.toml"
    agents = re.search(r"agents = .*", path.read_text())[0]
    path.write_text(path.read_text().replace(agents, "").replace('"cache"', '"new-cache"'))
    return re.findall(r'"(.*?)"', agents)
