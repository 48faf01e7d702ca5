"""A fence of many nodes, through a stand-in for the aws CLI that throttles as EC2 documents."""

import json
import socketserver
import threading
import time

from support.clouds.probe import toml_table

from .instruments import local_cluster, now

SIZE = 10000
# Sends its arguments as one line. The answer is an exit code on a line, and then the output.
CLI = """
exec 3<>/dev/tcp/127.0.0.1/$0
echo "$*" >&3
read -r code <&3
cat <&3 >&$((code == 0 ? 1 : 2))
exit $code
"""


class Bucket:
    def __init__(self, size, refill_per_second):
        self.size, self.refill_per_second = size, refill_per_second
        self._tokens, self._time = size, time.monotonic()

    def take(self, count=1):
        before, self._time = self._time, time.monotonic()
        self._tokens = min(self.size, self._tokens + (self._time - before) * self.refill_per_second)
        if self._tokens < count:
            return False
        self._tokens -= count
        return True


class Call(socketserver.StreamRequestHandler):
    def handle(self):
        code, output = self.server.answer(self.rfile.readline().decode().split())
        self.wfile.write(f"{code}\n{output}\n".encode())


class Ec2(socketserver.TCPServer):
    """Its instances are terminated at once, and its CLI takes no time to start."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.requests = {
            "describe-instances": Bucket(100, 20),
            "describe-instance-attribute": Bucket(100, 20),
            "terminate-instances": Bucket(100, 5),
        }
        self.terminations = Bucket(1000, 20)
        self.terminated_at = {}
        self.calls = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def answer(self, words):
        throttled = 254, "An error occurred (RequestLimitExceeded): Request limit exceeded."
        self.calls += 1
        if not self.requests[words[1]].take():
            return throttled
        if words[1] == "describe-instances":
            ids = words[words.index("--filters") + 1].partition("Values=")[2].split(",")
            return 0, json.dumps([self._describe(id) for id in ids])
        if "--dry-run" in words:
            return 254, "An error occurred (DryRunOperation): Request would have succeeded."
        if words[1] == "terminate-instances":
            ids = [word for word in words if word.startswith("i-")]
            if not self.terminations.take(len(ids)):
                return throttled
            self.terminated_at = dict.fromkeys(ids, now()) | self.terminated_at
        return 0, "{}"

    def _describe(self, id):
        state = "terminated" if id in self.terminated_at else "running"
        return {"InstanceId": id, "State": {"Name": state}, "LaunchTime": "2025-01-01T00:00:00Z"}


def fence(figures):
    """The nodes have no agents, as when all are cut off."""
    with Ec2() as ec2, local_cluster(1) as cluster:
        keys = {"type": "aws", "program": ["bash", "-c", CLI, str(ec2.server_address[1])]}
        cluster.reconfigure("head", lambda text: text + toml_table("providers.ec2", keys))
        members = [f"--nodes=n{number}=i-{number:017x}" for number in range(SIZE)]
        cluster("set", "create", "cloud", *members, "--provider", "ec2", "--fallback", "terminate")

        began = now()
        fencing = cluster.spawn("set", "fence", "cloud", "--yes", "--timeout", "1h")
        _, errors = fencing.communicate()
        assert fencing.returncode == 0, errors
        assert len(ec2.terminated_at) == SIZE
        figures["fence: until all are confirmed"].append(now() - began)
        figures["fence: until all are terminated"].append(max(ec2.terminated_at.values()) - began)
        figures["fence: runs of the CLI"].append(ec2.calls)
        bucket = ec2.terminations
        figures["floor: fence"].append((SIZE - bucket.size) / bucket.refill_per_second * 1000)
