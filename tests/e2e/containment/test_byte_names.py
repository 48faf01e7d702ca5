"""Names from the kernel that are not UTF-8."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import BIN, PATIENCE, STUBBORN, Cluster, Device, Exec, kill, outcomes, until

# With a backslash, which must not be taken for an escape.
NAME = os.fsdecode(b"caf\xe9\\n")


@pytest.fixture
def directory(tmp_path):
    (tmp_path / NAME).mkdir()
    return tmp_path / NAME


@pytest.fixture
def enter(confined_root, tmp_path):
    """A preexec_fn that moves into a cgroup with such a name."""
    (group := Path("/sys/fs/cgroup") / f"{tmp_path.name}-{NAME}").mkdir()
    return lambda: (group / "cgroup.procs").write_text("0")


def test_run_passes_on_its_directory_arguments_and_values(up, directory):
    cluster = up(1)
    script = 'printf "%s\\n" "$PWD" "$V" "$@" >seen'
    expected = os.fsencode(f"{directory}\n{NAME}\n{NAME}\né\n")
    for flags, cwd in [([], directory), (["--chdir", directory], "/")]:
        command = ["--env", f"V={NAME}", "--", "sh", "-c", script, "sh", NAME, "é"]
        job = cluster.json("run", "--nodes", "node1", *flags, *command, cwd=cwd)["job"]
        assert (directory / "seen").read_bytes() == expected and job["command"]["escaped"]
        (directory / "seen").unlink()
    assert "caf\\xe9" in cluster("status", job["id"]).stdout

    plain = cluster.json("run", "--nodes", "node1", "--", "true", "é\\n")["job"]["command"]
    assert plain["argv"] == ["true", "é\\n"] and not plain["escaped"]
    assert "caf\\xe9" in cluster("run", "--nodes", "node1", "--", NAME, code=127).stderr


@pytest.mark.parametrize("word, why", [("a\\0b", "NUL"), ("a\\q", "wrong escape")])
def test_the_head_checks_what_is_escaped(up, pb, word, why):
    import grpc

    cluster = up(1)
    files = [(cluster.dir / f"admin/{name}.pem").read_bytes() for name in ("ca", "key", "cert")]
    address = cluster.status()["head"]["address"]
    command = {"argv": ["echo", word], "escaped": True}
    request = pb.RunJobRequest(job_id="job", spec={"nodes": ["node1"]}, command=command)
    channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(*files))
    with channel, pytest.raises(grpc.RpcError) as refusal:
        pb.JobServiceStub(channel).RunJob(request, timeout=PATIENCE)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert why in refusal.value.details()


@pytest.mark.parametrize("how", ["exec", "adopt"])
def test_a_part_in_such_a_cgroup_and_directory_outlasts_its_agent(up, directory, enter, how):
    cluster = up(1)
    device = Device(directory / "device")
    command = [shutil.copy(STUBBORN, directory / NAME), "deaf", device.path]
    options = {"cwd": directory, "preexec_fn": enter}
    if how == "exec":
        process = Exec("--job", "job", "--", *command, env=cluster.socket("node1"), **options)
    else:
        process = subprocess.Popen(command, start_new_session=True, **options)
    until(lambda: device.lines("ready"))
    if how == "adopt":
        cluster("adopt", "--node", "node1", "--pid", process.pid, "--job", "job", cwd=directory)
    cluster.kill("node1")
    kill(*cluster.keepers("node1"))
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", "--grace", 0)) == {"node1": "VERIFIED"}
    assert not device.held()
    process.communicate()


def test_a_standalone_part_follows_programs_on_such_a_path(directory, enter):
    (directory / "docker").write_text('#!/bin/sh\n[ "$1" = ps ] || echo "$*" >>calls\n')
    (directory / "docker").chmod(0o755)
    env = {"PATH": f"{directory}:/usr/bin:/bin"}
    command = ["--standalone", "--", "sh", "-c", "docker run a"]
    receipt = Exec(*command, env=env, cwd=directory, preexec_fn=enter).end(0)["receipt"]
    [resource] = receipt["resources"]
    assert f"--label={resource['containers']['label']}" in (directory / "calls").read_text()


def test_a_cluster_with_its_state_in_such_a_directory(confined_root, directory):
    cluster = Cluster(directory, 1)
    try:
        assert cluster("run", "--job", "a", "--nodes", "node1", "--", "echo", "hi").stdout == "hi\n"
        env = {"ALLSTOP_AGENT_SOCKET": str(cluster.home("node1") / "run/agent.sock")}
        attach = [BIN / "allstop", "attach", "--check-hook", "true"]
        assert Exec("--", *attach, env=env, cwd=directory).end(0)["receipt"]["resources"]

        # An error that quotes the directory.
        (obstacle := cluster.home("node1") / "state/parts/b").touch()
        assert (
            "caf\\xe9"
            in cluster("run", "--job", "b", "--nodes", "node1", "--", "true", code=125).stderr
        )
        obstacle.unlink()
        cluster.kill("node1", "head")
        cluster.restart("head", "node1")
        assert cluster("logs", "a").stdout == "hi\n"
    finally:
        cluster.close()
