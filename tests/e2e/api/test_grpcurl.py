"""The grpcurl session in docs/reference/api.md, and with it the servers' reflection."""

import json
import os
import re
import shutil
import subprocess

import pytest
from support.harness import BIN, PATIENCE, ROOT, outcomes, until
from support.sleepers import Sleepers


def test_the_documented_session_cancels_a_job(up):
    if not shutil.which("grpcurl"):
        pytest.skip("needs grpcurl")
    cluster = up(2)
    [script] = re.findall(
        r"```sh\n(cd /tmp/cluster.*?)```", (ROOT / "docs/reference/api.md").read_text(), re.S
    )
    start, cancel = script.replace("/tmp/cluster", str(cluster.dir)).split("\ncall CancelJobs")
    shell = subprocess.Popen(
        ["bash", "-euo", "pipefail", "-c", f"{start} >/dev/null\nread\ncall CancelJobs{cancel}"],
        env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    sleepers = Sleepers("try-1")
    until(lambda: sleepers.find() == 2 or shell.poll() is not None)
    assert sleepers.alive() == 2

    output, _ = shell.communicate("\n", PATIENCE)
    assert (shell.returncode, sleepers.alive()) == (0, 0)
    [job] = json.loads(output)["jobs"]
    assert (job["state"], job["cause"]["reason"]) == ("CANCELLED", "retrying")
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "VERIFIED"}
