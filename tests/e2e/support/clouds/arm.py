"""Azure's management API, for the real az."""

import json
import re
import ssl
import subprocess
import time
import uuid
from pathlib import Path

from support.clouds.az import SUBSCRIPTION, resource_id
from support.clouds.probe import need
from support.clouds.server import Server
from support.clouds.stand_in import now

GROUP = f"/subscriptions/{SUBSCRIPTION}/resourcegroups/training"
SCALE_SET = f"{GROUP}/providers/microsoft.compute/virtualmachinescalesets/pool"
CLOUD = """[Mock]
endpoint_resource_manager = {url}/
endpoint_active_directory = {url}
endpoint_active_directory_resource_id = {url}/
endpoint_active_directory_graph_resource_id = {url}/
profile = latest
"""
JSON = {"Content-Type": "application/json"}


class Arm(Server):
    """A context manager. It has the resource group `training`, with the scale set `pool`."""

    def __init__(self, directory):
        self._directory = Path(directory)
        self._directory.mkdir()
        self._certificate = self._directory / "mock.pem"
        subprocess.run(
            ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=mock"]
            + ["-addext", "subjectAltName=IP:127.0.0.1"]
            + ["-keyout", self._directory / "key.pem", "-out", self._certificate],
            check=True,
            capture_output=True,
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self._certificate, self._directory / "key.pem")
        # By resource id in lower case.
        self._machines = {}
        self._log = []
        # What an autoscale setting keeps the scale set at.
        self.minimum = 0

    def provider(self):
        """The keys of a provider's table. az has a managed identity, with tokens from here."""
        user = {"name": "systemAssignedIdentity", "type": "servicePrincipal"}
        account = {"id": SUBSCRIPTION, "name": "mock", "state": "Enabled", "isDefault": True}
        account |= {"tenantId": SUBSCRIPTION, "environmentName": "Mock"}
        profile = {"subscriptions": [account | {"user": user | {"assignedIdentityInfo": "MSI"}}]}
        (self._directory / "azureProfile.json").write_text(json.dumps(profile))
        (self._directory / "clouds.config").write_text(CLOUD.format(url=self.url))
        (self._directory / "config").write_text("[cloud]\nname = Mock\n")
        environment = [
            f"AZURE_CONFIG_DIR={self._directory}",
            "AZURE_CORE_COLLECT_TELEMETRY=false",
            f"MSI_ENDPOINT={self.url}/token",
            "MSI_SECRET=any",  # Without it, a newer az asks the metadata service instead.
            f"REQUESTS_CA_BUNDLE={self._certificate}",
            "no_proxy=127.0.0.1",
        ]
        program = ["env", *environment, need("az")]
        return {"type": "azure", "program": program, "subscription": SUBSCRIPTION}

    def launch(self, name, flexible=False):
        """`name` is a VM's, or "pool/NUMBER". Returns the instance id."""
        id = resource_id(f"training/{name}")
        machine = {"id": id, "power": "running", "vmId": str(uuid.uuid4()), "flexible": flexible}
        self._machines[id.lower()] = machine
        return f"training/{name}"

    def power(self, id):
        """None for a machine that does not exist."""
        return self._machines.get(resource_id(id).lower(), {}).get("power")

    def forget(self, id):
        del self._machines[resource_id(id).lower()]

    def answer(self, request, body):
        path = request.path.partition("?")[0].lower()
        if path == "/token":
            expiry = str(int(time.time()) + 3600)
            token = {"access_token": "token", "token_type": "Bearer", "expires_on": expiry}
            return 200, json.dumps(token), JSON
        found = self._get(path) if request.command == "GET" else self._change(request.command, path)
        if found is None:
            return 404, json.dumps({"error": {"code": "ResourceNotFound", "message": path}}), JSON
        return 200, json.dumps(found), JSON

    def _view(self, machine):
        statuses = [{"code": "ProvisioningState/succeeded"}]
        power = machine["power"]
        statuses.append({"code": f"PowerState/{power}", "displayStatus": f"VM {power}"})
        properties = {"vmId": machine["vmId"], "instanceView": {"statuses": statuses}}
        interface = f"{GROUP}/providers/Microsoft.Network/networkInterfaces/nic"
        properties["networkProfile"] = {"networkInterfaces": [{"id": interface}]}
        if machine["flexible"]:
            properties["virtualMachineScaleSet"] = {"id": SCALE_SET}
        return {"id": machine["id"], "location": "here", "properties": properties}

    def _get(self, path):
        address = {"properties": {"privateIPAddress": "10.0.0.4"}}
        interface = {"properties": {"macAddress": "00", "ipConfigurations": [address]}}
        setting = {"enabled": True, "targetResourceUri": SCALE_SET}
        setting["profiles"] = [{"capacity": {"minimum": str(self.minimum)}}]
        below = [m for id, m in self._machines.items() if id.rpartition("/")[0] == path]
        lists = {
            "virtualmachines": [self._view(machine) for machine in below],
            "permissions": [{"actions": ["*"], "notActions": []}],
            "locks": [],
            "autoscalesettings": [{"properties": setting}],
            "values": self._log[::-1],
        }
        if path in self._machines:
            return self._view(self._machines[path])
        if path.endswith("/networkinterfaces/nic"):
            return interface
        last = path.rpartition("/")[2]
        return {"value": lists[last]} if last in lists else None

    def _change(self, method, path):
        id, _, verb = (path + "/delete" if method == "DELETE" else path).rpartition("/")
        if id not in self._machines:
            return None
        machine = self._machines[id]
        machine["power"] = {"deallocate": "deallocated", "restart": "starting", "delete": None}[
            verb
        ]
        if verb == "delete":
            del self._machines[id]
            kind = re.sub(r"/pool|/[^/]+$", "", machine["id"].partition("/providers/")[2])
            entry = {"resourceId": machine["id"], "operationName": {"value": f"{kind}/delete"}}
            self._log.append(entry | {"status": {"value": "Succeeded"}, "eventTimestamp": now()})
        return {}
