"""deploy/python, installed with pip.

The client runs in interpreters of its own, since other tests import their own allstop.v1.
"""

import json
import os
import re
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support.harness import PATIENCE, ROOT

MANUAL = (ROOT / "docs/guides/python.md").read_text()
# Has conda-forge's Python, grpcio, grpcio-tools and protobuf, where the system's are Debian 12's.
CURRENT = ROOT / ".tools/python-current/bin/python"

# Evaluates a line at a time, and answers with the value or with the client's exception.
EVALUATOR = """
import json, math, pickle, sys
from datetime import datetime, timedelta, timezone
import allstop
from allstop import v1
from google.protobuf.json_format import MessageToDict

def plain(value):
    return MessageToDict(value) if hasattr(value, "DESCRIPTOR") else value.name

for line in sys.stdin:
    try:
        answer = eval(line)
    except (allstop.Error, ValueError) as error:
        error = pickle.loads(pickle.dumps(error))
        answer = {"raised": type(error).__name__, "text": str(error), **vars(error)}
    print(json.dumps(answer, default=plain), flush=True)
"""


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository with the working tree's files, so that pip writes nothing into the real one."""
    path = tmp_path_factory.mktemp("checkout")
    for directory in ("proto", "deploy/python"):
        shutil.copytree(ROOT / directory, path / directory)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "test"], ["clean", "-fdX"]):
        subprocess.run(["git", *command], cwd=path, check=True, capture_output=True)
    return path


def install(python, checkout, way, target):
    """Runs one of the manual's pip commands, offline."""
    [command] = re.findall(rf"^(pip install .*?) +# from {way}$", MANUAL, re.M)
    offline = "--no-build-isolation --no-index --no-deps --no-cache-dir --no-compile --quiet"
    subprocess.run(
        ["sh", "-c", f"{python} -m {command} {offline} --target {target}"],
        cwd=checkout,
        env=os.environ | {"REPOSITORY": checkout.as_uri()},
        check=True,
    )
    return target


@pytest.fixture(scope="module")
def package(checkout, tmp_path_factory):
    return install(sys.executable, checkout, "a git URL", tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="module")
def current_package(checkout, tmp_path_factory):
    if not CURRENT.exists():
        pytest.skip(f"needs {CURRENT}")
    return install(CURRENT, checkout, "a checkout", tmp_path_factory.mktemp("package"))


class Python(subprocess.Popen):
    def __init__(self, package, env, *arguments, python=sys.executable):
        super().__init__(
            [python, *arguments],
            env=os.environ | env | {"PYTHONPATH": str(package)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def output(self, code=0, input=None):
        output, _ = self.communicate(input, PATIENCE)
        assert self.returncode == code
        return output

    def send(self, expression):
        print(expression, file=self.stdin, flush=True)

    def line(self):
        """Reads past no newline, since select knows nothing of what is buffered."""
        line = bytearray()
        while not line.endswith(b"\n"):
            assert select.select([self.stdout], [], [], PATIENCE)[0]
            assert (byte := os.read(self.stdout.fileno(), 1)), "the interpreter has exited"
            line += byte
        return line.decode()

    def receive(self):
        return json.loads(self.line())

    def __call__(self, expression):
        self.send(expression)
        return self.receive()


class Middleman(grpc.GenericRpcHandler):
    """Takes the head's place in client.toml. It passes calls on, then fails them as told."""

    def __init__(self, cluster):
        self.failures = []  # A code and a reason for each call, or None to let it pass.
        self.requests = []
        path = cluster.dir / "client.toml"
        head = cluster.status()["head"]["address"]
        ca = (cluster.dir / "ca/cert.pem").read_bytes()
        admin, own = (
            [(cluster.dir / owner / file).read_bytes() for file in ("key.pem", "cert.pem")]
            for owner in ("admin", "head")
        )
        credentials = grpc.ssl_channel_credentials(ca, *admin)
        self.head = grpc.secure_channel(head, credentials, [("grpc.enable_http_proxy", 0)])
        self.server = grpc.server(ThreadPoolExecutor(1), [self])
        port = self.server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([own]))
        self.server.start()
        path.write_text(path.read_text().replace(head, f"127.0.0.1:{port}"))

    def service(self, details):
        def relay(request, context):
            self.requests.append(request)
            try:
                response = self.head.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            if self.failures and (failure := self.failures.pop(0)):
                code, reason = failure
                context.set_trailing_metadata([("allstop-reason", reason)] if reason else [])
                context.abort(code, "as told")
            return response

        return grpc.unary_unary_rpc_method_handler(relay)


def states(answer):
    return {job["id"]: job["state"] for job in answer["jobs"]}


@pytest.fixture
def evaluator(package):
    """evaluator(env) starts an interpreter. Call that with an expression."""
    started = []

    def start(env, **options):
        started.append(Python(package, env, "-c", EVALUATOR, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def connect(evaluator):
    """connect(cluster) starts an interpreter that has a `client`."""

    def start(cluster, arguments="", **options):
        python = evaluator(cluster.env, **options)
        assert python(f"bool(client := allstop.Client({arguments}))") is True
        return python

    return start
