"""The Python package as it is shipped: its types, its example, and the manual's snippets."""

import os
import re
import sys

import pytest
from support.harness import ROOT, allstop, until
from support.python_client import CURRENT, MANUAL, Python
from support.sleepers import Sleepers

SNIPPETS = re.findall(r"```python\n(.*?)```", MANUAL, re.S)


@pytest.mark.parametrize(
    ("built", "python"),
    [("package", sys.executable), ("package", CURRENT), ("current_package", sys.executable)],
    ids=["debian", "run-on-current", "built-on-current"],
)
def test_the_manual_cancels_a_job(up, request, built, python):
    if not os.path.exists(python):
        pytest.skip(f"needs {python}")
    package = request.getfixturevalue(built)
    cluster = up(2)
    cancel, stub = SNIPPETS
    assert cancel.count("    try:\n") == 1
    held = cancel.replace("    try:\n", "    input()\n    try:\n")
    script = Python(package, cluster.env, "-c", held, python=python)
    sleepers = Sleepers("try-1")
    until(lambda: sleepers.find() == 2 or script.poll() is not None)
    assert sleepers.alive() == 2
    assert script.output(input="\n") == "try-1 is gone from node1 node2\n"
    assert sleepers.alive() == 0
    assert Python(package, cluster.env, "-c", stub, python=python).output() == "60\n"


def test_the_package_is_typed_and_has_every_service(package, evaluator):
    assert (package / "allstop/py.typed").exists()
    python = evaluator({})
    for proto in (ROOT / "proto/allstop/v1").glob("*.proto"):
        assert (package / f"allstop/v1/{proto.stem}_pb2.pyi").exists()
        for service in re.findall(r"^service (\w+)", proto.read_text(), re.M):
            assert python(f"hasattr(v1, '{service}Stub')")
    assert (package / f"allstop-{allstop('--version').stdout.split()[1]}.dist-info").exists()


def test_the_example_retries_on_the_clean_nodes_only(up, package, tmp_path):
    cluster = up(4)
    devices = cluster.start("try-1", "daemon", nodes=cluster.nodes[:3], label="run=7")
    neighbour = cluster.start("neighbour", nodes=["node4"], label="run=8")
    cluster.kill("node3")
    example = [ROOT / "deploy/python/examples/recover.py", "--node-set=local", "--run=7"]
    command = ["--", "sh", "-c", f"echo $ALLSTOP_NODE >>{tmp_path}/ran"]
    retry, *nodes = Python(package, cluster.env, *example, "--timeout=2", *command).output().split()
    assert (devices.held(), neighbour.held()) == (["node3"], ["node4"])
    assert cluster.ended(retry)["state"] == "SUCCEEDED"
    assert nodes == sorted((tmp_path / "ran").read_text().split()) == ["node1", "node2"]
    too_few = Python(package, cluster.env, *example, "--timeout=0", "--min-nodes=3", *command)
    assert too_few.output(code=1) == ""
