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
        command(instances, "delete", self._change, "--zone").add_argument("names", nargs="+")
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
