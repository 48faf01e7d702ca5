"""What `run` gives a training job, and the guide that uses it."""

import os
import re
import shutil
import subprocess

from support.harness import BIN, PATIENCE, ROOT, allstop
from support.training import need


def test_a_job_learns_its_nodes_and_the_callers_variables(up):
    cluster = up(3)
    env = cluster.env | {"ONE": "a b=c", "TWO": os.fsdecode(b"\xff"), "HOME": "/callers"}
    show = 'echo "$ALLSTOP_NODES $ALLSTOP_RANK0_HOST $ONE ${#TWO} $HOME ${ALLSTOP_CONFIG-}"'

    def run(*flags, code=0):
        nodes = ["--nodes", "node3,node[1-2]"]
        return allstop("run", *nodes, *flags, "--", "sh", "-c", show, env=env, code=code)

    assert run("--env", "ONE").stdout.count("node3,node1,node2 127.0.0.1 a b=c 0 /root \n") == 3
    assert run("--export-env", "--env", "ONE=x").stdout.count(" x 1 /root \n") == 3
    assert "'THREE' is not set here" in run("--env", "THREE", code=125).stderr


def test_the_guides_commands_resume_after_a_cancel_and_a_lost_node(confined_root, tmp_path):
    need("torchrun")
    page = ROOT / "docs/guides/training.md"
    shutil.copy(page.with_name("train.py"), tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    # Debian's torchrun cannot read the defaults of the first two.
    env |= {"PET_REDIRECTS": "1", "PET_TEE": "1", "PYTHONUNBUFFERED": "1"}
    try:
        done = subprocess.run(
            ["bash", "-e", "-c", script],
            env=env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=6 * PATIENCE,
        )
    finally:
        allstop("local", "down", "--dir", tmp_path / "cluster", code=None)
    assert done.returncode == 0, done.stdout + done.stderr
    story = re.findall(r"(starting at|saved) step (\d+)", done.stdout)
    assert [what for what, _ in story] == ["starting at", "saved"] * 3, done.stdout
    steps = [int(step) for _, step in story]
    assert 0 == steps[0] < steps[1] == steps[2] < steps[3] == steps[4] < steps[5]
    assert "FENCED" in done.stdout and "KILL" not in done.stdout.split("try-3 is")[-1]
