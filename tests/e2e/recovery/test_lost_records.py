"""An agent's store can lose its newest records without a sign. What is missing proves nothing."""

import shutil

import pytest
from support.faults import restart_without_state
from support.harness import BIN, STUBBORN, Device, Exec, outcomes, until


def damage(cluster, harm):
    """Leaves the store as it was before the job, or before anything."""
    wal = cluster.home("node1") / "state/agent.db-wal"
    whole = bytearray(wal.read_bytes())
    at = 0 if harm == "emptied" else whole.index(b"part/job")
    whole[at] ^= 1
    wal.write_bytes(whole if harm == "bit flip" else whole[:at])


def start_exec(cluster, *flags, grace=0.2):
    device = Device(cluster.work / "device")
    command = [STUBBORN, "daemon", device.path]
    script = ["sh", "-c", '"$@"; exec sleep 600', "sh", *command]
    run = Exec("--job", "job", "--grace", grace, *flags, "--", *script, env=cluster.socket("node1"))
    until(lambda: device.lines("ready"))
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    return run, device


@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
@pytest.mark.parametrize("harm", ["bit flip", "truncated", "emptied"])
def test_a_part_is_found_again_by_its_directory(up, harm, containment):
    cluster = up(1, containment=containment)
    run, device = start_exec(cluster)
    cluster.kill("node1")
    damage(cluster, harm)
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()
    run.end(143)


def test_a_part_that_is_found_again_gets_its_own_signal_and_hooks(up, tmp_path):
    cluster = up(1)
    run, device = start_exec(
        cluster, "--signal", "INT", "--stop-hook", f"echo $ALLSTOP_SIGNAL >{tmp_path}/got", grace=2
    )
    cluster.kill("node1")
    damage(cluster, "truncated")
    cluster.restart("node1")
    cluster.ended("job")
    assert (tmp_path / "got").read_text() == "INT\n"
    assert not device.held()
    run.wait()


@pytest.mark.parametrize("which", [["job"], ["-l", "run=7", "-y"]])
def test_without_the_head_a_part_that_has_lost_its_labels_is_not_overlooked(up, which):
    cluster = up(2, lease="5m")
    # This job leaves the roster in the part of the store that is kept.
    cluster("run", "--nodes", "node1", "--", "true")
    device = cluster.start("job", "deaf", nodes=["node1"], label="run=7", grace="5m")
    cluster.kill("head", "node1")
    damage(cluster, "truncated")
    cluster.restart("node1")
    assert "node1 could not be searched" in cluster("cancel", *which, code=4).stderr
    assert device.all_held()
    cluster("cancel", "another", code=3)
    cluster("cancel", "job", "--grace=0", code=None)
    until(lambda: device.held() == [])
    until(lambda: cluster("cancel", "-l", "run=7", "-y", code=None).returncode == 0)


def test_nor_is_it_without_a_certificate(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    device = cluster.start("job", "deaf", grace="5m")
    cluster.kill("node1")
    damage(cluster, "truncated")
    cluster.restart("node1")
    for which in ["job"], ["--all", "-y"], ["-l", "run=7", "-y"]:
        said = nobody("cancel", *which, env=cluster.socket("node1"), code=4).stderr
        assert "node1 could not be searched" in said
    nobody("status", "job", env=cluster.socket("node1"), code=4)
    assert device.all_held()


@pytest.mark.parametrize("witness", ["head", "runtime directory"])
def test_without_its_directory_a_part_loses_its_processes_and_stays_unknown(up, witness):
    cluster = up(1)
    run, device = start_exec(cluster)
    cluster.kill("node1")
    damage(cluster, "truncated")
    shutil.rmtree(cluster.home("node1") / "state/parts/job")
    if witness == "head":
        (cluster.home("node1") / "run/parts").rename(cluster.home("node1") / "run/old")
    else:
        cluster.kill("head")
    cluster.restart("node1")
    assert cluster("cancel", "job", code=None).returncode != 0
    if witness == "runtime directory":
        cluster.restart("head")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    device.wait_free(10)
    run.wait()


def test_an_empty_cgroup_does_not_speak_for_hooks_that_were_lost_with_the_directory(up):
    cluster = up(1)
    device = cluster.start("job")
    cluster("attach", "job", "--check-hook", "exit 1")
    cluster.kill("node1")
    damage(cluster, "truncated")
    shutil.rmtree(cluster.home("node1") / "state/parts/job")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    device.wait_free()


def test_a_node_stays_closed_if_only_its_cgroup_tells_of_a_part(up):
    cluster = up(1)
    cluster.start("job")
    cluster.kill("node1")
    damage(cluster, "truncated")
    shutil.rmtree(cluster.home("node1") / "state/parts/job")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    cluster("run", "--nodes", "node1", "--", "true", code=125)


def test_confirm_off_settles_a_wiped_agents_doubt_when_it_returns(up):
    cluster = up(1, lease="2s")
    cluster.start("job")
    restart_without_state(cluster, "node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    cluster.kill("node1")
    confirm = ["node", "confirm-off", "node1", "--reason", "it was scrapped"]
    until(lambda: cluster(*confirm, code=None).returncode == 0)
    cluster("confirm-gone", "job", "--reason", "it had only processes", code=None)
    cluster.ended("job")
    cluster.restart("node1")
    until(lambda: cluster.keepers("node1") == [])


def test_the_head_remembers_what_reaches_beyond_a_node_whose_agent_does_not(up):
    cluster = up(1)
    cluster.start("job")
    cluster("attach", "job", "--check-hook", "exit 1")
    cluster.kill("node1")
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}
    cluster("set", "fence", "local", "--action", "stop", "-y")
    job = cluster.cancel("job", code=4)
    assert [part["outcome"] for part in job["offNodeParts"]] == ["STUCK"]


def test_a_wipe_does_not_end_what_was_attached_while_the_agent_was_down(up, tmp_path):
    cluster = up(1)
    attach = f"{BIN}/allstop attach --kill-hook true && touch attached"
    wait = "touch up; until [ -e go ]; do sleep 0.02; done"
    cluster.shell("job", f"{wait}; {attach}; exec sleep 600", grace="100ms")
    until((tmp_path / "up").exists)
    cluster.kill("node1")
    (tmp_path / "go").touch()
    until((tmp_path / "attached").exists)
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "STUCK"}


def test_a_reboot_does_not_end_what_was_attached_while_the_agent_was_down(up, tmp_path):
    cluster = up(1)
    attach = f"{BIN}/allstop attach --kill-hook 'touch killed' && touch attached"
    wait = "touch up; until [ -e go ]; do sleep 0.02; done"
    cluster.shell("job", f"{wait}; {attach}; exec sleep 600", grace="100ms")
    until((tmp_path / "up").exists)
    cluster.kill("head", "node1")
    (tmp_path / "go").touch()
    until((tmp_path / "attached").exists)
    cluster.local("preempt", "node1")
    cluster.restart("node1", "head")
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert (tmp_path / "killed").exists()
