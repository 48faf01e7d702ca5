import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("support")

from support.claims import claim, device  # noqa: E402, F401
from support.etcd import Etcd  # noqa: E402
from support.gpus import STAND_IN, Driver  # noqa: E402
from support.harness import BIN, ROOT, STUBBORN, Cluster, Nobody, is_confined  # noqa: E402
from support.leftovers import remove_directory, remove_leftovers  # noqa: E402
from support.scenes import engine, scene, started_engines  # noqa: E402, F401
from support.sites import Site  # noqa: E402
from support.ssh import Hosts  # noqa: E402

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


def pytest_addoption(parser):
    parser.addoption("--shard", default="1/1", help="K/N runs every Nth test, from the Kth")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = map(int, config.getoption("--shard").split("/"))
    items[:] = items[shard - 1 :: shards]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may skip in CI: {report.longrepr}"
    if report.failed:
        item.has_failed = True
        for cluster in getattr(item, "clusters", []) + getattr(item, "sites", []):
            report.sections.append(("daemon logs", cluster.logs()))
    directory = (item.funcargs or {}).get("tmp_path")
    if report.when == "teardown" and directory and not hasattr(item, "has_failed"):
        remove_directory(directory)


@pytest.fixture
def stalls(monkeypatch):
    """Where daemons and keepers report a main loop that blocks. It has to stay empty."""
    with tempfile.NamedTemporaryFile(prefix="allstop-stalls-", dir="/dev/shm") as file:
        os.chmod(file.name, 0o666)
        monkeypatch.setenv("ALLSTOP_STALL_REPORTS", file.name)
        yield Path(file.name)
        assert Path(file.name).read_text() == ""


@pytest.fixture
def confined_root(stalls):
    if os.geteuid() != 0:
        pytest.skip("needs root, for cgroups and namespaces")
    if not is_confined():
        pytest.exit("these tests kill things: run them with ./dev test, or under tests/confined")
    yield
    remove_leftovers()


@pytest.fixture
def up(confined_root, request, tmp_path):
    """up(nodes, **flags of `allstop local up`) starts a cluster, once in a test."""
    request.node.clusters = clusters = []

    def start(nodes, kind=Cluster, **options):
        clusters.append(kind(tmp_path, nodes, **options))
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def etcd(confined_root, tmp_path):
    """etcd(members, **options) starts a cluster, once in a test."""
    clusters = []

    def start(members=1, **options):
        clusters.append(Etcd(tmp_path / "etcd", members, **options))
        return clusters[-1].start()

    yield start
    for cluster in clusters:
        cluster.close()


@pytest.fixture(scope="session")
def public_programs():
    with tempfile.TemporaryDirectory(prefix="allstop-programs-") as directory:
        os.chmod(directory, 0o755)
        for program in (*BIN.iterdir(), STUBBORN):
            shutil.copy(program, directory)
        yield Path(directory)


@pytest.fixture
def nobody(confined_root, public_programs):
    """An ordinary user with an empty home. Call it like the CLI."""
    with tempfile.TemporaryDirectory(prefix="allstop-nobody-") as home:
        os.chmod(home, 0o755)
        os.chown(home, Nobody.ID, Nobody.ID)
        yield Nobody(public_programs, Path(home))


@pytest.fixture(params=["agent", "agent-subreaper", "standalone", "standalone-subreaper"])
def way(request, up):
    """The first arguments and the environment of each way for `exec` to get a keeper."""
    containment = "subreaper" if "subreaper" in request.param else "auto"
    if "standalone" in request.param:
        return ["--standalone", "--containment", containment], {}
    return [], up(1, containment=containment).socket("node1")


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    """Makes allstop.v1 importable, generated as any user of the .proto files would."""
    out = tmp_path_factory.mktemp("stubs")
    protos = [path.relative_to(ROOT / "proto") for path in (ROOT / "proto").rglob("*.proto")]
    plugin = "--plugin=protoc-gen-grpc=/usr/bin/grpc_python_plugin"
    command = ["protoc", plugin, f"--python_out={out}", f"--grpc_out={out}", *protos]
    subprocess.run(command, cwd=ROOT / "proto", check=True)
    sys.path.insert(0, str(out))


@pytest.fixture
def pb(stubs):
    """Every message and stub, by name."""
    names = {}
    for path in sorted(
        (ROOT / "proto").rglob("*.proto"), key=lambda path: "internal" not in path.parts
    ):
        module = ".".join(path.relative_to(ROOT / "proto").with_suffix("").parts)
        for suffix in ("_pb2", "_pb2_grpc"):
            names |= vars(importlib.import_module(module + suffix))
    return SimpleNamespace(**names)


@pytest.fixture
def site(confined_root, request, tmp_path):
    """site(**options) sets up a head with `allstop init`."""
    request.node.sites = sites = []

    def start(name="site", **options):
        sites.append(Site(tmp_path / name, **options))
        return sites[-1]

    yield start
    for one in sites:
        one.close()


@pytest.fixture
def debugger():
    """debugger(pid) traces all of a process's threads and never waits, like gdb at its prompt."""
    started = []
    seize = 0x4206
    script = (
        "import ctypes, os, sys, time\n"
        "for thread in os.listdir(f'/proc/{sys.argv[1]}/task'):\n"
        f"    assert ctypes.CDLL(None).ptrace({seize}, int(thread), 0, 0) == 0\n"
        "print(flush=True); time.sleep(600)"
    )

    def attach(pid):
        command = [sys.executable, "-c", script, str(pid)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        assert started[-1].stdout.readline()

    yield attach
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def driver(confined_root, tmp_path, monkeypatch):
    """Whatever is started from now on finds the stand-in."""
    if not STAND_IN.exists():
        pytest.skip("needs NVIDIA's header, from conda-forge's cuda-nvml-dev")
    driver = Driver(tmp_path / "driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.dir))
    yield driver
    driver.close()


@pytest.fixture
def background(confined_root):
    """background(*command, **options) starts a command, and waits for its first line."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
        assert started[-1].stdout.readline()
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def opener(background):
    """opener(path) starts a process that has the file open, or only mapped."""
    mapper = (
        "import ctypes, os, sys, time; fd = os.open(sys.argv[1], 0);"
        "ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 1, 1, fd, ctypes.c_long(0));"
        "os.close(fd); print(flush=True); time.sleep(600)"
    )

    def start(path, mapped=False):
        shell = ["sh", "-c", 'exec 3<"$0"; echo; exec sleep 600']
        command = [sys.executable, "-c", mapper] if mapped else shell
        return background(*command, path)

    return start


@pytest.fixture
def hosts(confined_root, tmp_path, public_programs):
    """Hosts that ssh reaches by their names."""
    hosts = Hosts(tmp_path, public_programs)
    yield hosts
    hosts.close()
