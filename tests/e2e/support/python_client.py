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

import pytest

from support.harness import PATIENCE, ROOT

MANUAL = (ROOT / "docs/guides/python.md").read_text()
# Has conda-forge's Python, grpcio, grpcio-tools and protobuf, where the system's are Debian 12's.
CURRENT = ROOT / ".tools/python-current/bin/python"

# Evaluates a line at a time, and answers with the value or with the client's exception.
EVALUATOR = """
import json, math, pickle, sys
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

    def receive(self):
        assert select.select([self.stdout], [], [], PATIENCE)[0]
        return json.loads(self.stdout.readline())

    def __call__(self, expression):
        self.send(expression)
        return self.receive()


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
