"""The metadata service of a machine in any of the three clouds."""

import json
import time
from email.utils import formatdate

from support.clouds.az import resource_id
from support.clouds.ec2 import REGION
from support.clouds.gcloud import PROJECT
from support.clouds.server import Server

TOKEN = "AQAEAtoken=="


class Metadata(Server):
    """`with Metadata("aws") as metadata:`, put metadata.table() in a config, and call preempt()."""

    def __init__(self, cloud, name="gpu01", instance=None):
        """`instance` is the machine's id, as its provider knows it."""
        self.cloud = cloud
        self.name = name
        self.instance = instance
        # For AWS: "required", "absent" (IMDSv1 only), or "lost" (beyond the hop limit).
        self.tokens = "required"
        # Replaces the answer about notices: (code, text[, headers]), or "hang".
        self.override = None
        self.paths = []
        self._deadline = None
        self._events = []

    def table(self):
        """The keys of [preemption]."""
        return {"cloud": self.cloud, "url": self.url}

    def preempt(self, seconds=30):
        """Gives notice. Compute Engine's has no time in it."""
        self.schedule("Preempt", [self.name], seconds)
        self._deadline = time.time() + seconds

    def schedule(self, kind, resources, seconds):
        """Adds one of Azure's events. With seconds=None it has started."""
        started = seconds is None
        self._events.append(
            {
                "EventType": kind,
                "ResourceType": "VirtualMachine",
                "Resources": resources,
                "EventStatus": "Started" if started else "Scheduled",
                "NotBefore": "" if started else formatdate(time.time() + seconds, usegmt=True),
            }
        )

    def answer(self, request, body):
        self.paths.append(request.path)
        return {"aws": self._aws, "gcp": self._gcp, "azure": self._azure}[self.cloud](request)

    def _notice(self, *answer):
        return self.hang() if self.override == "hang" else self.override or answer

    def _aws(self, request):
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            if "X-aws-ec2-metadata-token-ttl-seconds" not in request.headers:
                return 400, "Bad Request"
            if self.tokens == "lost":
                return self.hang()
            return (200, TOKEN) if self.tokens == "required" else (403, "Forbidden")
        if self.tokens == "required" and request.headers["X-aws-ec2-metadata-token"] != TOKEN:
            return 401, "Unauthorized"
        if request.path == "/latest/meta-data/spot/instance-action":
            if self._deadline is None:
                return self._notice(404, "Not Found")
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._deadline))
            return self._notice(200, json.dumps({"action": "terminate", "time": when}))
        return self._fact(
            request,
            "/latest/meta-data/",
            lambda: {"instance-id": self.instance, "placement/region": REGION},
        )

    def _gcp(self, request):
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, "Missing Metadata-Flavor:Google header."
        if request.path == "/computeMetadata/v1/instance/preempted":
            return self._notice(200, "FALSE" if self._deadline is None else "TRUE")
        return self._fact(
            request,
            "/computeMetadata/v1/",
            lambda: {
                "instance/zone": f"projects/123456/zones/{self.instance.split('/')[0]}",
                "instance/name": self.instance.split("/")[1],
                "project/project-id": PROJECT,
            },
        )

    def _azure(self, request):
        path, _, query = request.path.partition("?")
        if request.headers["Metadata"] != "true" or "api-version=" not in query:
            return 400, "Bad Request"
        if path == "/metadata/instance/compute/name" and "format=text" in query:
            return 200, self.name
        if path == "/metadata/scheduledevents":
            document = {"DocumentIncarnation": len(self._events), "Events": self._events}
            return self._notice(200, json.dumps(document))
        return self._fact(
            request,
            "/metadata/instance/compute/",
            lambda: {"resourceId": resource_id(self.instance)},
        )

    def _fact(self, request, root, facts):
        name = request.path.partition("?")[0].removeprefix(root)
        return (200, facts()[name]) if self.instance and name in facts() else (404, "Not Found")
