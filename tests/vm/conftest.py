"""Every power-off, reboot and watchdog of these tests happens inside a guest. A head that runs
outside has no agent beside it, and its provider can only end the QEMUs that the test started."""

import os
import shlex
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("guests", "support")

from guests import BRIDGE, HOME, HOST, SLOW, Guest, make_base_disk  # noqa: E402
from rack import Rack  # noqa: E402
from support.harness import ROOT, is_confined, until  # noqa: E402
from support.overlay import run  # noqa: E402
from support.sites import Site  # noqa: E402


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for machine in getattr(item, "machines", []):
            report.sections.append(("logs", machine.logs()))


@pytest.fixture(scope="session")
def deb():
    [path] = (ROOT / "build/packages").glob("*.deb")
    return path


@pytest.fixture(scope="session")
def base_disk():
    if os.geteuid() != 0 or not is_confined():
        pytest.exit("these tests start machines: run them with ./dev test vm")
    run("ip", "link", "add", BRIDGE, "up", "address", "52:54:00:00:00:fe", "type", "bridge")
    run("ip", "address", "add", f"{HOST}/24", "dev", BRIDGE)
    with tempfile.TemporaryDirectory(dir=HOME) as directory:
        yield make_base_disk(Path(directory))


@pytest.fixture(scope="session")
def installed_disk(base_disk, deb):
    """With the package, and without any config."""
    guest = Guest("gpu1", base_disk.parent, base_disk).log_in()
    guest.put(deb)
    guest(f"apt-get install --yes ./{deb.name}; systemctl poweroff", code=None)
    until(lambda: not guest.is_on(), SLOW)
    guest.close()
    return guest.disk


@pytest.fixture
def guests(request):
    """Those that the test has booted, by name."""
    request.node.machines = []
    booted = {}
    yield booted
    for guest in booted.values():
        guest.close()


@pytest.fixture
def boot(request, guests, base_disk, tmp_path):
    """boot(*names) returns guests that have Allstop installed, unless they are `bare`."""

    def start(*names, bare=False, seed=None):
        disk = base_disk if bare else request.getfixturevalue("installed_disk")
        for name in names:
            guests[name] = Guest(name, tmp_path, disk, seed)
            request.node.machines.append(guests[name])
        return [guests[name].log_in() for name in names]

    return start


@pytest.fixture
def rack(base_disk, guests):
    with Rack(guests) as server:
        yield server


@pytest.fixture
def site(request, base_disk, guests, tmp_path):
    """site(*flags of init, **options of Site) starts a head outside the guests, once in a test."""
    sites = []

    def start(*flags, **options):
        sites.append(Site(tmp_path / "site", hosts=HOST, flags=flags, **options))
        request.node.machines.append(sites[-1])
        return sites[-1]

    yield start
    for one in sites:
        one.close()


@pytest.fixture
def cluster(site, rack, boot):
    """cluster(names, *policy) returns a head outside the guests, and workers that have joined it.
    The policy may name the provider `rack`."""

    def start(names, *policy):
        workers = boot(*names)
        head = site(more_tables=rack.table())
        line = head.init(*policy, "--no-start")
        for worker in workers:
            worker(shlex.join(["allstop", *line]))
        until(lambda: all(head.node(name)["reusable"] for name in names), SLOW, interval=0.5)
        return head, *workers

    return start
