"""Node sets with providers that power a local cluster's nodes off, or fail to."""

from support.clouds.probe import toml_table
from support.harness import BIN, pause, until

QUICK = ["--ack-timeout", "1s", "--fence-delay", "200ms"]


def give_each_node_a_set(cluster):
    """Each is named after its node, and falls back on stopping it."""
    cluster("set", "delete", "local")
    policy = ["--provider", "local", "--fallback", "stop", *QUICK]
    for node in cluster.nodes:
        cluster("set", "create", node, "--nodes", node, *policy)


def use_provider(cluster, keys, ids, *policy, head_keys=""):
    """Makes `local` a set with another provider and these instance ids."""
    for head in cluster.heads:
        cluster.reconfigure(
            head, lambda text: head_keys + text + toml_table("providers.test", keys)
        )
    cluster("set", "delete", "local")
    members = [f"--nodes={node}={id}" for node, id in zip(cluster.nodes, ids, strict=True)]
    cluster("set", "create", "local", *members, "--provider", "test", *QUICK, *policy)
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))


class Lab:
    """The programs of a `command` provider for a local cluster. They misbehave on request."""

    SCRIPT = """#!/bin/sh
cd {work}
echo "$1 $2" >>calls
verb=off
[ "$1" != status ] || verb=status
for fault in fault.$verb fault.$verb.$2; do [ ! -e $fault ] || . ./$fault; done
[ $verb = status ] || exec {allstop} local preempt --dir cluster "$2"
echo "$(cat cluster/nodes/$2/power) launch=$(cat cluster/nodes/$2/boot_id)"
"""
    FAULTS = {
        "throttled": "echo Request limit exceeded >&2; exit 254",
        "expired": "echo The token has expired >&2; exit 255",
        "garbage": "echo off with their heads; exit 0",
        "hang": "exec sleep 600",
        "stopped": "echo stopped; exit 0",
    }

    def __init__(self, cluster, *policy, head_keys="", failing=None):
        self._work = cluster.work
        for verb, fault in (failing or {}).items():
            self.fail(verb, fault)
        script = self._work / "power"
        script.write_text(self.SCRIPT.format(work=self._work, allstop=BIN / "allstop"))
        script.chmod(0o755)
        keys = {"type": "command", "timeout": "1s"}
        keys |= {
            "off": [str(script), "{action}", "{instance}"],
            "status": [str(script), "status", "{instance}"],
        }
        use_provider(cluster, keys, cluster.nodes, *policy, head_keys=head_keys)

    def fail(self, what, fault):
        """`what` is off or status, optionally followed by .NODE."""
        (self._work / "draft").write_text(self.FAULTS[fault])
        (self._work / "draft").rename(self._work / f"fault.{what}")

    def mend(self):
        for path in self._work.glob("fault.*"):
            path.unlink()

    def count(self, call):
        return (self._work / "calls").read_text().splitlines().count(call)


def hang_and_cancel(cluster, node):
    devices = cluster.start("job")
    pause(cluster.pid(node))
    cluster("cancel", "job", "--detach")
    return devices
