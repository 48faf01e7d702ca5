"""A stand-in for az."""

import re
import sys
import uuid

import jmespath

from support.clouds.stand_in import Failure, Parser, StandIn, now

SUBSCRIPTION = "00000000-0000-0000-0000-00000000abcd"
VMS = "Microsoft.Compute/virtualMachines"
RESOURCE_ID = re.compile(
    rf"/subscriptions/{SUBSCRIPTION}/resourceGroups/([^/]+)/providers/{VMS}/([^/]+)", re.I
)


def resource_id(id):
    """With the group in capitals, as Azure often has it."""
    group, *scale_set, name = id.split("/")
    kind = (
        f"Microsoft.Compute/virtualMachineScaleSets/{scale_set[0]}/virtualMachines"
        if scale_set
        else VMS
    )
    return f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{group.upper()}/providers/{kind}/{name}"


def machines_of(state, group):
    return {id: vm for id, vm in state["machines"].items() if id.startswith(group.lower() + "/")}


class Az(StandIn):
    NAME = "az"
    POWER = "power"
    ERRORS = {
        "throttled": "(TooManyRequests) The request is being throttled.",
        "expired": "AADSTS700082: The refresh token has expired due to inactivity.",
    }

    def provider(self, **keys):
        """The keys of a provider's table."""
        program = [str(self.program)]
        return {"type": "azure", "program": program, "subscription": SUBSCRIPTION} | keys

    def launch(self, name, group="training", when_off=None, **fields):
        """Creates a VM and returns its id. The CLI runs `when_off` as it powers it off.

        `fields` are power="stopped" and so on, hibernated=True, ephemeral=True,
        lock="CanNotDelete" or "ReadOnly", and lists of addresses as private and public.
        """
        id = f"{group}/{name}"
        with self.state() as state:
            machine = {"vmId": str(uuid.uuid4()), "power": "running", "when_off": when_off}
            state["machines"][id] = machine | fields
            self._record(state, id, "write")
        return id

    def _record(self, state, id, operation, status="Succeeded", detail=""):
        state["history"].append(
            {
                "resourceId": resource_id(id),
                "resourceGroupName": id.split("/")[0],
                "operationName": {"value": f"{VMS}/{operation}"},
                "status": {"value": status},
                "subStatus": {"value": detail},
                "eventTimestamp": now(),
            }
        )

    def _parser(self):
        common = Parser(add_help=False)
        common.add_argument("--output", choices=["json"], required=True)
        common.add_argument("--query", default="@")
        parser = Parser(prog="az")
        top = parser.add_subparsers(required=True)

        def group(parent, name):
            return parent.add_parser(name).add_subparsers(required=True)

        def command(parent, name, run):
            leaf = parent.add_parser(name, parents=[common])
            leaf.set_defaults(run=lambda state, a: jmespath.search(a.query, run(state, a)))
            return leaf

        def on_ids(name, run):
            leaf = command(vm, name, lambda state, a: self._each(state, a, run))
            leaf.add_argument("--ids", nargs="+", required=True)
            return leaf

        def in_group(parent, run):
            leaf = command(parent, "list", run)
            leaf.add_argument("--subscription", choices=[SUBSCRIPTION], required=True)
            leaf.add_argument("--resource-group", required=True)
            return leaf

        vm = group(top, "vm")
        on_ids("get-instance-view", self._view)
        on_ids("show", self._details).add_argument(
            "--show-details", action="store_true", required=True
        )
        on_ids("deallocate", self._deallocate).add_argument("--no-wait", action="store_true")
        delete = on_ids("delete", self._delete)
        delete.add_argument("--no-wait", action="store_true")
        delete.add_argument("--yes", action="store_true", required=True)
        in_group(vm, self._list)
        in_group(group(top, "lock"), self._locks)
        log = in_group(group(group(top, "monitor"), "activity-log"), self._log)
        log.add_argument("--offset")
        log.add_argument("--max-events", type=int, default=50)
        rest = command(top, "rest", self._permissions)
        rest.add_argument("--method", choices=["get"])
        rest.add_argument("--url", required=True)
        return parser

    def _each(self, state, arguments, run):
        results, failures = [], []
        for full_id in arguments.ids:
            try:
                results.append(run(state, "/".join(RESOURCE_ID.fullmatch(full_id).groups())))
            except Failure as failure:
                failures.append(failure)
        if len(failures) == 1 and not results:
            raise failures[0]
        # az pairs ids with results in the order that they finish, so the ids can be wrong.
        for full_id, failure in zip(arguments.ids, failures, strict=False):
            print(f'WARNING: {full_id}: "{failure}"', file=sys.stderr)
        if not results:
            raise Failure("Encountered more than one exception.")
        return results[0] if len(results) == 1 else results

    def _find(self, state, id, operation="read", locks=()):
        if f"{VMS}/{operation}" in state["denied"]:
            raise Failure(f"(AuthorizationFailed) No authorization to perform '{VMS}/{operation}'")
        if id not in state["machines"]:
            raise Failure(f"(ResourceNotFound) The Resource '{VMS}/{id}' was not found.")
        if state["machines"][id].get("lock") in locks:
            raise Failure(f"(ScopeLocked) The scope '{resource_id(id)}' is locked.")
        return state["machines"][id]

    def _view(self, state, id):
        machine = self._find(state, id)
        codes = ["ProvisioningState/succeeded"]
        codes += [f"PowerState/{machine['power']}"] if machine["power"] else []
        codes += ["HibernationState/Hibernated"] if machine.get("hibernated") else []
        ephemeral = {"option": "Local"} if machine.get("ephemeral") else None
        return {
            "id": resource_id(id),
            "vmId": machine["vmId"],
            "instanceView": {"statuses": [{"code": code} for code in codes]},
            "storageProfile": {"osDisk": {"diffDiskSettings": ephemeral}},
        }

    def _details(self, state, id):
        machine = self._find(state, id)
        if (needed := "Microsoft.Network/networkInterfaces/read") in state["denied"]:
            raise Failure(f"(AuthorizationFailed) No authorization to perform '{needed}'")
        return {
            "id": resource_id(id),
            "privateIps": ",".join(machine.get("private", ["10.0.0.2"])),
            "publicIps": ",".join(machine.get("public", [])),
        }

    def _deallocate(self, state, id):
        machine = self._find(state, id, "deallocate/action", ["ReadOnly"])
        if machine.get("ephemeral"):
            raise Failure("(OperationNotAllowed) Not supported for VMs with an ephemeral OS disk.")
        machine.update(power="deallocated", hibernated=False)
        self._record(state, id, "deallocate/action")
        self._went_off(machine)

    def _delete(self, state, id):
        if id not in state["machines"]:
            return self._record(state, id, "delete", detail="NoContent")
        self._went_off(self._find(state, id, "delete", ["ReadOnly", "CanNotDelete"]))
        del state["machines"][id]
        self._record(state, id, "delete")

    def _list(self, state, arguments):
        """A group exists for as long as it has a VM."""
        machines = machines_of(state, arguments.resource_group)
        if not machines:
            raise Failure("(ResourceGroupNotFound) The resource group could not be found.")
        return [{"id": resource_id(id)} for id in machines]

    def _locks(self, state, arguments):
        suffix = "/providers/Microsoft.Authorization/locks/keep"
        return [
            {"id": resource_id(id) + suffix, "level": machine["lock"]}
            for id, machine in machines_of(state, arguments.resource_group).items()
            if machine.get("lock")
        ]

    def _log(self, state, arguments):
        log = [e for e in state["history"] if e["resourceGroupName"] == arguments.resource_group]
        return log[::-1][: arguments.max_events]

    def _permissions(self, state, arguments):
        if "/providers/Microsoft.Authorization/permissions?api-version=" not in arguments.url:
            raise Failure("Not Found")
        return {"value": [{"actions": ["*"], "notActions": state["denied"]}]}
