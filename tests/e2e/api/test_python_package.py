"""The Python package as it is shipped: its types, and the manual's snippets."""

import os
import re
import subprocess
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
    cancel, stub, twin = SNIPPETS
    assert cancel.count("    try:\n") == 1
    held = cancel.replace("    try:\n", "    input()\n    try:\n")
    script = Python(package, cluster.env, "-c", held, python=python)
    sleepers = Sleepers("try-1")
    until(lambda: sleepers.find() == 2 or script.poll() is not None)
    assert sleepers.alive() == 2
    assert script.output(input="\n") == "try-1 is CANCELLED on node1 node2\n"
    assert sleepers.alive() == 0
    assert Python(package, cluster.env, "-c", stub, python=python).output() == "60\n"
    assert Python(package, cluster.env, "-c", twin, python=python).output() == "hello\nSUCCEEDED\n"


def test_the_package_is_typed_and_has_every_service(package, evaluator):
    assert (package / "allstop/py.typed").exists()
    python = evaluator({})
    for proto in (ROOT / "proto/allstop/v1").glob("*.proto"):
        assert (package / f"allstop/v1/{proto.stem}_pb2.pyi").exists()
        for service in re.findall(r"^service (\w+)", proto.read_text(), re.M):
            assert python(f"hasattr(v1, '{service}Stub')")
    assert (package / f"allstop-{allstop('--version').stdout.split()[1]}.dist-info").exists()


def test_a_users_type_checker_sees_through_both_clients(current_package, tmp_path):
    right = """
async def use(client: allstop.AsyncClient) -> v1.Job.State:
    v1.JobSpec(time_limit=timedelta(hours=1), stop_policy=v1.StopPolicy(grace=1.5))
    return (await client.cancel(nodes="node1", older_than=timedelta(days=1))).jobs[0].state
"""
    wrong = """
async def misuse(client: allstop.AsyncClient) -> None:
    await client.wait("job", timeout="1m")  # type: ignore[arg-type]
    (await client.get("job")).status  # type: ignore[attr-defined]
    [event.data async for event in client.events()]  # type: ignore[attr-defined]
    v1.StopPolicy(grace="1m")  # type: ignore[arg-type]
"""
    # Under --strict, an ignore that is not needed is an error.
    (tmp_path / "user.py").write_text("".join([*SNIPPETS, right, wrong]))
    env = os.environ | {"PYTHONPATH": str(current_package)}
    subprocess.run(
        [CURRENT, "-m", "mypy", "--strict", "user.py"], cwd=tmp_path, env=env, check=True
    )
