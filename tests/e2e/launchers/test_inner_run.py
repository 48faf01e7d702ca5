"""A job that starts another with `allstop run`."""

import pytest
from support.harness import BIN, STUBBORN, Device, Exec, until


def start(cluster, tmp_path, grace, flags="", nodes="node1", mode="plain", wrapper=""):
    inner = f"{wrapper} {BIN}/allstop run --job inner --nodes {nodes} {flags}"
    inner += f" -- {STUBBORN} {mode} device"
    command = ["--standalone", "--grace", grace, "--", "sh", "-c", f"{inner}; true"]
    return Exec(*command, env=cluster.env, cwd=tmp_path), Device(tmp_path / "device")


@pytest.mark.launcher(
    "`allstop run`",
    "It cancels its own job. If the grace ends before that job does, the outer one is unconfirmed.",
)
@pytest.mark.parametrize(
    ("grace", "mode", "code"), [(30, "plain", 143), (0, "plain", 125), (1, "deaf", 125)]
)
def test_the_outer_job_is_not_gone_before_the_inner_one(up, tmp_path, grace, mode, code):
    cluster = up(1)
    run, device = start(cluster, tmp_path, grace, "--grace 10m", mode=mode)
    until(lambda: device.lines("ready"))
    run.terminate()
    left = [c["resource"] for c in run.end(code)["receipt"]["checks"] if c["result"] != "GONE"]
    assert device.held() == ("allstop run" in str(left)) == (code == 125)


@pytest.mark.parametrize("wrapper", ['env -i PATH="$PATH" {}', "sudo {}", "sudo {} timeout 1h"])
def test_nor_if_its_environment_is_trimmed_as_by_tox(up, tmp_path, wrapper):
    trimmed = wrapper.format('ALLSTOP_CONFIG="$ALLSTOP_CONFIG"')
    run, device = start(up(1), tmp_path, 0, "--grace 10m", mode="deaf", wrapper=trimmed)
    until(lambda: device.lines("ready"))
    run.terminate()
    assert "allstop run" in str(run.end(125)["receipt"]["checks"])


def test_one_that_sudo_gives_the_environment_is_followed_to_its_end(up, tmp_path):
    run, device = start(up(1), tmp_path, 30, wrapper="sudo -E")
    until(lambda: device.lines("ready"))
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED" and not device.held()


def test_a_refused_job_leaves_no_doubt(up, tmp_path):
    run, _ = start(up(1), tmp_path, 0, nodes="nowhere")
    assert run.end(0)["outcome"] == "VERIFIED"


def test_a_detached_job_is_handed_over(up, tmp_path):
    run, device = start(up(1), tmp_path, 0, "--detach")
    assert run.end(0)["receipt"]["handedOver"] == ["allstop run --detach, as inner"]
    until(device.held)
