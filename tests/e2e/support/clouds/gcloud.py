"""A stand-in for gcloud."""

import os
import re
import sys

from support.clouds.stand_in import Failure, Parser, StandIn, now

PROJECT = "test-project"


def path_of(id):
    zone, name = id.split("/")
    return f"projects/{PROJECT}/zones/{zone}/instances/{name}"


def listing(resources, arguments):
    key, pattern = re.fullmatch(r'(\w+)~"(.*)"', arguments.filter).groups()
    fields = re.fullmatch(r"json\((.*)\)", arguments.format)[1].split(",")
    return [
        {field: resource[field] for field in fields if field in resource}
        for resource in resources
        if resource["zone"] in arguments.zones.split(",") and re.search(pattern, resource[key])
    ]


class Gcloud(StandIn):
    NAME = "gcloud"
    POWER = "status"
    SHRINK = "delete-instances"
    ERRORS = {
        "throttled": "Some requests did not succeed:\n - Rate Limit Exceeded",
        "expired": "There was a problem refreshing your current auth tokens: invalid_grant",
    }

    def provider(self, **keys):
        """The keys of a provider's table."""
        return {"type": "gcp", "program": [str(self.program)], "project": PROJECT} | keys

    def launch(self, name, zone="us-central1-a", when_off=None, **fields):
        """Creates an instance and returns its id. The CLI runs `when_off` as it powers it off.

        `fields` are those of the API, or local_ssd=True, or slow_delete=True for a deletion that
        lasts until the test calls delete().
        """
        id = f"{zone}/{name}"
        with self.state() as state:
            state["machines"][id] = {
                "name": name,
                "zone": zone,
                "id": str(1000 + len(state["history"])),
                "status": "RUNNING",
                "lastStartTimestamp": now(),
                "networkInterfaces": [{"networkIP": "10.0.0.2"}],
                "when_off": when_off,
            } | fields
            self._record(state, id, "insert")
        return id

    def launch_group(self, size, minimum=0, **fields):
        """Returns the name of a new regional group, and its members' ids."""
        creator = "projects/123456/regions/us-central1/instanceGroupManagers/pool"
        metadata = {"items": [{"key": "created-by", "value": creator}]}
        ids = [self.launch(f"pool-{i}", metadata=metadata, **fields) for i in range(size)]
        with self.state() as state:
            state["groups"] = {"pool": {"members": ids, "minimum": minimum}}
        return "pool", ids

    def members(self, group):
        """Those that it keeps running, also if someone else deletes them."""
        with self.state() as state:
            return state["groups"][group]["members"]

    def start(self, id):
        self.update(id, status="RUNNING", lastStartTimestamp=now())
        self.record(id, "start")

    def _record(self, state, id, kind, status="DONE", **fields):
        state["history"].append(
            {
                "zone": id.split("/")[0],
                "targetLink": "https://www.googleapis.com/compute/v1/" + path_of(id),
                "operationType": kind,
                "status": status,
                "insertTime": now(),
                **fields,
            }
        )

    def _parser(self):
        common = Parser(add_help=False)
        common.add_argument("--project", required=True, choices=[PROJECT])
        common.add_argument("--quiet", action="store_true")
        common.add_argument("--format")
        parser = Parser(prog="gcloud")
        compute = parser.add_subparsers(required=True).add_parser("compute")
        groups = compute.add_subparsers(required=True)
        instances = groups.add_parser("instances").add_subparsers(required=True)
        operations = groups.add_parser("operations").add_subparsers(required=True)

        def command(group, name, run, *flags):
            leaf = group.add_parser(name, parents=[common])
            leaf.set_defaults(run=run, verb=name)
            for flag in flags:
                leaf.add_argument(flag, required=True)
            return leaf

        command(instances, "list", self._list_instances, "--zones", "--filter")
        command(operations, "list", self._list_operations, "--zones", "--filter")
        test = command(instances, "test-iam-permissions", self._test, "--zone", "--permissions")
        test.add_argument("name")
        stop = command(instances, "stop", self._change, "--zone")
        stop.add_argument("names", nargs="+")
        stop.add_argument("--async", action="store_true")
        stop.add_argument("--discard-local-ssd", nargs="?", const="true", choices=["true", "false"])
        for verb in ("delete", "reset"):
            command(instances, verb, self._change, "--zone").add_argument("names", nargs="+")
        managed = groups.add_parser("instance-groups").add_subparsers(required=True)
        managed = managed.add_parser("managed").add_subparsers(required=True)
        shrink = command(managed, "delete-instances", self._shrink, "--region", "--instances")
        shrink.add_argument("--skip-instances-on-validation-error", action="store_true")
        for leaf in (
            shrink,
            command(managed, "list-instances", self._list_members, "--region"),
            command(managed, "describe", self._describe_group, "--region"),
        ):
            leaf.add_argument("name")
        return parser

    def _refuse(self, fault, arguments):
        partial = os.environ.get("CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR") != "false"
        if fault == "throttled" and arguments.verb == "list" and partial:
            print("WARNING:", self.ERRORS[fault], file=sys.stderr)
            print("[]")
        else:
            super()._refuse(fault, arguments)

    def _list_instances(self, state, arguments):
        return listing(state["machines"].values(), arguments)

    def _list_operations(self, state, arguments):
        if "compute.zoneOperations.list" in state["denied"]:
            raise Failure("Required 'compute.zoneOperations.list' permission")
        # Operations come in the order of their names, which is not that of time.
        return listing(reversed(state["history"]), arguments)

    def _list_members(self, state, arguments):
        return [{"instance": path_of(id)} for id in state["groups"][arguments.name]["members"]]

    def _describe_group(self, state, arguments):
        policy = {"mode": "ON", "minNumReplicas": state["groups"][arguments.name]["minimum"]}
        return {"autoscaler": {"autoscalingPolicy": policy}}

    def _shrink(self, state, arguments):
        members = state["groups"][arguments.name]["members"]
        for id in [id for id in members if id.split("/")[1] in arguments.instances.split(",")]:
            members.remove(id)
            self._went_off(state["machines"].pop(id))
            self._record(state, id, "delete")

    def _test(self, state, arguments):
        denied = arguments.permissions in state["denied"]
        return {} if denied else {"permissions": [arguments.permissions]}

    def _change(self, state, arguments):
        if arguments.verb == "delete" and not arguments.quiet:
            raise Failure("This prompt could not be answered")
        errors = []
        for name in arguments.names:
            try:
                self._change_one(state, f"{arguments.zone}/{name}", arguments)
            except Failure as failure:
                errors.append(f" - {failure}")
        if errors:
            raise Failure("\n".join(["Could not fetch resource:", *errors]))

    def _change_one(self, state, id, arguments):
        machine = state["machines"].get(id)
        if f"compute.instances.{arguments.verb}" in state["denied"]:
            raise Failure(f"Required 'compute.instances.{arguments.verb}' permission")
        if machine is None:
            raise Failure(f"The resource '{path_of(id)}' was not found")
        if arguments.verb == "reset":
            return self._record(state, id, "reset")
        if arguments.verb == "stop":
            if machine.get("local_ssd") and arguments.discard_local_ssd is None:
                raise Failure("VM has a Local SSD attached but `discard-local-ssd` is undefined")
            machine["status"] = "TERMINATED"
        elif machine.get("deletionProtection"):
            raise Failure("Resource cannot be deleted if it's protected against deletion.")
        elif machine.get("slow_delete"):
            machine["status"] = "STOPPING"
            self._hang = True
            return self._record(state, id, "delete", "RUNNING")
        else:
            del state["machines"][id]
        self._record(state, id, arguments.verb)
        self._went_off(machine)
