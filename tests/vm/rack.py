"""The guests' power switches, as a `command` provider sees them."""

from guests import HOST
from support.clouds.probe import toml_table
from support.clouds.server import Server


class Rack(Server):
    host = HOST

    def __init__(self, guests):
        """`guests` is by name, and may grow."""
        self._guests = guests
        self.orders = []

    def table(self):
        """For the head's config file, wherever the head runs."""
        curl = ["curl", "--fail", "--silent", "--noproxy", "*"]
        verbs = {"off": "{action}", "status": "status", "addresses": "addresses"}
        keys = {key: [*curl, f"{self.url}/{verb}/{{instance}}"] for key, verb in verbs.items()}
        return toml_table("providers.rack", {"type": "command"} | keys)

    def answer(self, request, body):
        _, verb, name = request.path.split("/")
        guest = self._guests[name]
        if verb == "status":
            return 200, "on" if guest.is_on() else "off"
        if verb == "addresses":
            return 200, guest.address
        self.orders.append(f"{verb} {name}")
        guest.tell_qemu("system_reset") if verb == "reboot" else guest.cut_power()
        return 200, ""
