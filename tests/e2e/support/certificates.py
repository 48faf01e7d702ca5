"""Certificates that expire within a test, and the clients that have them."""

import subprocess
import time

from support.harness import BUILD

# Under a sanitizer, setting a test up takes several times as long.
SHORT_LIVES = f'certificate_lifetime = "{24 if BUILD.name.endswith("san") else 8}s"\n'


def expiry(directory):
    show = ["openssl", "x509", "-noout", "-enddate", "-dateopt", "iso_8601", "-in"]
    said = subprocess.check_output([*show, directory / "cert.pem"], text=True)
    return time.mktime(time.strptime(said.strip(), "notAfter=%Y-%m-%d %H:%M:%SZ")) - time.timezone


def as_client(directory):
    return {"ALLSTOP_CONFIG": str(directory / "client.toml")}
