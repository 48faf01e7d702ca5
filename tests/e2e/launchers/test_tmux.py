"""Work that a tmux server from before the job starts for it. Only the GPU shows that work."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest
from support.claims import ticks
from support.gpus import GIB, GPU_IS_LOST, HOST, UNKNOWN_ERROR, checks, receipt_of
from support.harness import Exec, keeper_at, kill, outcomes, pause, resume, stays, until

FENCES_SOON = {"fallback": "stop", "lease": 4, "fence_delay": 0}


@pytest.fixture
def tmux(driver, tmp_path):
    """The command line of a server that is running, and has a neighbour's session on gpu1."""
    words = ["tmux", "-S", str(tmp_path / "tmux"), "-f", "/dev/null"]
    neighbour = driver.command("neighbour", (1, "compute", GIB), title="notebook")
    subprocess.run([*words, "new-session", "-d", neighbour], check=True)
    driver.pid("neighbour")
    yield words
    subprocess.run([*words, "kill-server"], check=True)


def launch(cluster, driver, tmux):
    line = shlex.join([*tmux, "new-session", "-d", driver.command("train", (0, "compute", GIB))])
    cluster.shell("train", f"{line}; sleep 600")
    return driver.pid("train")


@pytest.mark.launcher(
    "`tmux new-session -d CMD`, on a server that was running",
    "If the command holds a GPU, the cancel is unconfirmed and names it. `--strays kill` ends it.",
)
def test_the_cancel_is_unconfirmed_and_names_the_holder(driver, tmux, up):
    cluster = up(1, fallback="stop", fence_delay="0s", kill_timeout="10m")
    pid = launch(cluster, driver, tmux)
    said = cluster("cancel", "train", code=4).stdout
    assert f"pid {pid} (python3) of root on gpu0, 1.0 GiB, suspect" in said
    assert driver.holders() == {pid, driver.pid("neighbour")}
    receipt = receipt_of(cluster.job("train"))
    assert [(stray["pid"], stray["suspect"]) for stray in receipt["strays"]] == [
        (pid, True),
        (driver.pid("neighbour"), False),
    ]
    assert [check["stranger"] for check in checks(receipt, "gpus")] == [True]

    node = cluster.node("node1")
    assert not (node["reusable"] or node["quarantined"] or node["fencePending"])
    assert f"node1 pid {pid} (python3)" in cluster("nodes").stdout
    cluster("run", "--nodes", "node1", "--", "true")

    subprocess.run([*tmux, "kill-session", "-t", "1"], check=True)
    assert cluster.ended("train")["parts"][0]["outcome"] == "VERIFIED"
    until(lambda: cluster.node("node1")["reusable"])
    assert cluster.power() == ["on"]


def test_so_it_is_where_the_driver_lists_the_hosts_pids(driver, tmux, up):
    cluster = up(1, kill_timeout="500ms")
    train = driver.command("train", (0, "compute", GIB, HOST))
    cluster.shell("train", f"{shlex.join([*tmux, 'new-session', '-d', train])}; sleep 600")
    pid = driver.pid("train")
    assert f"pid {pid} (python3) has a GPU open" in cluster("cancel", "train", code=4).stdout
    kill(pid)
    assert cluster.ended("train")["state"] == "CANCELLED"


def test_under_kill_the_gpu_is_free_when_the_cancel_returns(driver, tmux, up):
    cluster = up(1, strays="kill", allow_stray="notebook")
    pid = launch(cluster, driver, tmux)
    said = cluster("cancel", "train").stdout
    assert driver.holders() == {driver.pid("neighbour")}
    assert f"signalled the stray pid {pid} (python3)" in said


def test_a_script_that_returns_has_not_freed_its_node(driver, tmux, up, tmp_path):
    cluster = up(1)
    line = shlex.join([*tmux, "new-session", "-d", driver.command("train", (0, "compute", GIB))])
    cluster.shell("train", f"{line}; until [ -e go ]; do sleep 0.02; done")
    pid = driver.pid("train")
    (tmp_path / "go").touch()
    [part] = cluster.ended("train")["parts"]
    assert part["receipt"]["strays"][0]["pid"] == pid and not part["reusable"]
    assert not cluster.node("node1")["reusable"]
    cluster.kill("head")
    cluster.restart("head")
    until(lambda: cluster.node("node1")["connected"])
    driver.fail("ComputeRunning", GPU_IS_LOST, 0)
    stays(lambda: not cluster.node("node1")["reusable"], 6)  # Longer than between searches.
    driver.recover()
    subprocess.run([*tmux, "kill-session", "-t", "1"], check=True)
    until(lambda: cluster.node("node1")["reusable"])


@pytest.mark.parametrize("end", ["kill -INT $$", "kill -KILL $$", "exit 1"])
def test_a_script_that_is_killed_or_fails_has_handed_nothing_over(driver, tmux, up, end):
    cluster = up(1)
    line = shlex.join([*tmux, "new-session", "-d", driver.command("train", (0, "compute", GIB))])
    cluster.shell("train", f"{line}; until [ -e go ]; do sleep 0.02; done; {end}")
    pid = driver.pid("train")
    (cluster.work / "go").touch()
    until(lambda: outcomes(cluster.job("train"))["node1"] in ("STUCK", "VERIFIED"))
    assert f"pid {pid} " in cluster("cancel", "train", code=4).stdout
    kill(pid)
    assert cluster.ended("train")["state"] == "FAILED"


@pytest.mark.parametrize("way", ["ended", "confirmed", "ended-before", "without-head"])
def test_a_cancel_answers_for_what_a_finished_part_has_left(driver, tmux, up, way):
    cluster = up(2, lease="1h")
    line = shlex.join([*tmux, "new-session", "-d", driver.command("train", (0, "compute", GIB))])
    # Both nodes have the same GPUs, and the suspect is not to be node2's.
    job = ["--job=train", "--label=a=b", "--num-nodes", 2, "--grace", 0, "--", "sh", "-c"]
    script = f"{line}; until [ -e go ]; do sleep 0.02; done"
    first = Exec(*job, script, env=cluster.socket("node1"), cwd=cluster.work)
    pid = driver.pid("train")
    (cluster.work / "go").touch()
    first.end(0)
    late_enough = ticks() + 2
    until(lambda: ticks() > late_enough)
    Exec(*job, "touch up; exec sleep 600", env=cluster.socket("node2"), cwd=cluster.work)
    until((cluster.work / "up").exists)
    if way == "ended-before":
        kill(pid)
        until(lambda: cluster.node("node1")["reusable"])
        assert cluster.cancel("train")["state"] == "CANCELLED"
        return
    if way == "without-head":
        cluster("nodes")
        cluster.kill("head")
    assert outcomes(cluster.cancel("train", code=4)) == {"node1": "STUCK", "node2": "VERIFIED"}
    assert pid in driver.holders()
    if way == "confirmed":
        cluster("confirm-gone", "train", "--reason", "that is my notebook")
    elif way == "ended":
        cluster.kill("node1")
        cluster.restart("node1")
        stays(lambda: cluster.job("train")["state"] == "CANCELLING", 4)  # Over a heartbeat.
        cluster.kill("head")
        cluster("cancel", "--label=a=b", "-y", code=4)
        cluster.restart("head")
    if way != "confirmed":
        kill(pid)
    assert cluster.ended("train")["state"] == "CANCELLED"


def finish_first_part(cluster, driver, tmux):
    """Returns a function that has the part's session take a GPU, and gives the pid."""
    train = f"until [ -e {cluster.work}/go ]; do sleep 0.02; done; "
    train += "exec " + driver.command("train", (0, "compute", GIB))
    line = shlex.join([*tmux, "new-session", "-d", f"sleep 0.1; sh -c {shlex.quote(train)}; :"])
    job = ["--job", "train", "--num-nodes", 2, "--grace", 0, "--", "sh", "-c"]
    Exec(*job, line, env=cluster.socket("node1")).end(0)

    def go_on(script="exec sleep 600"):
        (cluster.work / "go").touch()
        pid = driver.pid("train")
        # Both nodes have the same GPUs, and the suspect is not to be node2's.
        late_enough = ticks() + 2
        until(lambda: ticks() > late_enough)
        Exec(*job, f"touch up; {script}", env=cluster.socket("node2"), cwd=cluster.work)
        until((cluster.work / "up").exists)
        return pid

    return go_on


@pytest.mark.parametrize("way", ["head", "without-head", "new-head", "new-agent", "crowd"])
def test_and_for_one_that_has_reached_its_gpu_only_afterwards(driver, tmux, up, way):
    if way == "crowd":
        for number in range(17):  # More than a list of strays holds.
            driver.stranger(f"other{number}", (0, "compute", GIB))
    cluster = up(2, lease="1h")
    pid = finish_first_part(cluster, driver, tmux)()
    if way == "without-head":
        cluster("nodes")
        cluster.kill("head")
    elif daemon := {"new-head": "head", "new-agent": "node1"}.get(way):
        cluster.kill(daemon)
        cluster.restart(daemon)
    job = cluster.cancel("train", code=4)
    assert outcomes(job) == {"node1": "STUCK", "node2": "VERIFIED"}
    assert [stray["pid"] for stray in receipt_of(job)["strays"] if stray["suspect"]] == [pid]
    kill(pid)
    assert cluster.ended("train")["state"] == "CANCELLED"


@pytest.mark.parametrize("way", ["returns", "confirmed", "loses-its-state", "is-off", "is-fenced"])
def test_a_node_that_cannot_look_again_leaves_a_doubt_and_stays_on(driver, tmux, up, way):
    cluster = up(2, **FENCES_SOON, ack_timeout=1)
    pid = finish_first_part(cluster, driver, tmux)()
    cluster.kill("node1")
    if way == "loses-its-state":
        shutil.rmtree(cluster.home("node1") / "state")
        cluster.restart("node1")
    job = cluster.cancel("train", code=4)
    assert outcomes(job)["node1"] != "VERIFIED" and outcomes(job)["node2"] == "VERIFIED"
    assert receipt_of(job)["exitCode"] == 0
    stays(lambda: cluster.power() == ["on", "on"], 7)
    assert not cluster.node("node1")["quarantined"]
    if way == "returns":
        cluster.restart("node1")
        until(lambda: outcomes(cluster.job("train"))["node1"] == "STUCK")
        kill(pid)
    elif way == "is-off":
        cluster.local("preempt", "node1")
    elif way == "is-fenced":
        cluster("set", "fence", "local", "--nodes", "node1", "--action", "stop", "-y")
    else:
        cluster("confirm-gone", "train", "--reason", "nothing of it is there")
    assert cluster.ended("train")["state"] == "CANCELLED"


def test_a_failure_on_another_node_answers_for_it_too(driver, tmux, up):
    cluster = up(2)
    pid = finish_first_part(cluster, driver, tmux)("exit 3")
    until(lambda: outcomes(cluster.job("train")) == {"node1": "STUCK", "node2": "VERIFIED"})
    assert "node1  all gone" not in cluster("status", "train", code=None).stdout
    kill(pid)
    assert cluster.ended("train")["state"] == "FAILED"


def test_the_second_look_finds_an_older_process_that_has_come_since(driver, up):
    worker = driver.stranger("worker", (0, "compute", GIB), on_request=True)
    cluster = up(2, lease="1h")
    job = ["--job", "train", "--num-nodes", 2, "--grace", 0, "--", "sh", "-c"]
    Exec(*job, "true", env=cluster.socket("node1")).end(0)
    os.kill(worker, signal.SIGUSR1)
    until(lambda: driver.holders() == {worker})
    Exec(*job, "touch up; sleep 600", env=cluster.socket("node2"), cwd=cluster.work)
    until((cluster.work / "up").exists)
    assert outcomes(cluster.cancel("train", code=4)) == {"node1": "STUCK", "node2": "VERIFIED"}


def test_a_search_without_the_head_finds_a_job_that_has_failed_meanwhile(driver, tmux, up):
    cluster = up(2, lease="1h")
    finish_first_part(cluster, driver, tmux)("until [ -e fail ]; do sleep 0.02; done; exit 1")
    cluster.kill("head")
    (cluster.work / "fail").touch()
    until(lambda: outcomes(cluster.job("train"))["node2"] == "VERIFIED")
    cluster("cancel", "--all", "-y", code=4)


def test_and_one_whose_cancel_the_head_gave_only_to_its_last_part(driver, tmux, up):
    cluster = up(2, lease="1h")
    script = "trap 'touch asked' TERM; touch up; until [ -e saved ]; do sleep 0.02; done; exit 1"
    finish_first_part(cluster, driver, tmux)(script)
    until((cluster.work / "up").exists)
    cluster("cancel", "train", "--detach", "--grace=1h", "--signal-to=leader")
    until((cluster.work / "asked").exists)
    cluster.kill("head")
    (cluster.work / "saved").touch()
    until(lambda: outcomes(cluster.job("train"))["node2"] == "VERIFIED")
    cluster("cancel", "--all", "-y", code=4)


def test_a_failing_driver_is_no_second_look(driver, tmux, up):
    cluster = up(2, lease="1h")
    pid = finish_first_part(cluster, driver, tmux)()
    driver.fail("ComputeRunning", GPU_IS_LOST, 0)
    job = cluster.cancel("train", code=4)
    assert outcomes(job) == {"node1": "STUCK", "node2": "VERIFIED"}
    assert f"pid {pid} " in checks(receipt_of(job), "strays")[0]["detail"]
    kill(pid)
    assert cluster.ended("train")["state"] == "CANCELLED"


def test_a_job_that_has_succeeded_stays_so_without_the_head(driver, tmux, up):
    cluster = up(2, lease="1h")
    job = ["--job", "train", "--num-nodes", 2, "--", "true"]
    for node in ("node1", "node2"):
        Exec(*job, env=cluster.socket(node)).end(0)
    cluster.ended("train")
    driver.stranger("later", (0, "compute", GIB))
    cluster("nodes")
    cluster.kill("head")
    assert cluster.cancel("train")["state"] == "SUCCEEDED"


@pytest.mark.parametrize("new_keeper", [False, True])
def test_a_server_that_another_job_has_started_hides_nothing(driver, up, tmp_path, new_keeper):
    cluster = up(1)
    tmux = ["tmux", "-S", str(tmp_path / "tmux"), "-f", "/dev/null"]
    first = shlex.join([*tmux, "new-session", "-d", driver.command("first", (1, "compute", GIB))])
    cluster.shell("first", f"{first}; sleep 600")
    driver.pid("first")
    if new_keeper:
        kill(old := min(cluster.keepers("node1")))
        until(lambda: set(cluster.keepers("node1")) - {old})
    pid = launch(cluster, driver, tmux)
    receipt = receipt_of(cluster.cancel("train", code=4))
    assert [(stray["pid"], stray["suspect"]) for stray in receipt["strays"]] == [(pid, True)]
    assert driver.holders() == {pid, driver.pid("first")}


def test_nor_does_one_that_has_outlived_its_jobs_keeper(driver, up, tmp_path):
    cluster = up(1)
    tmux = ["tmux", "-S", str(tmp_path / "tmux"), "-f", "/dev/null"]
    script = f"{shlex.join(tmux)} new-session -d sleep 600; echo $ALLSTOP_DOORS; exec sleep 600"
    first = Exec("--standalone", "--", "sh", "-c", script, stdout=subprocess.PIPE)
    keeper = keeper_at(first.stdout.readline().strip())
    pause(first.pid)  # It would start another keeper.
    kill(keeper)
    pid = launch(cluster, driver, tmux)
    assert f"pid {pid} " in cluster("cancel", "train", code=4).stdout
    resume(first.pid)
    first.terminate()
    first.communicate()


def test_nor_does_it_hide_anything_from_the_kernel_if_the_driver_fails(driver, up, tmp_path):
    driver.fail("Init", UNKNOWN_ERROR)
    cluster = up(1, kill_timeout="500ms")
    tmux = ["tmux", "-S", str(tmp_path / "tmux"), "-f", "/dev/null"]
    cluster.shell("first", f"{shlex.join(tmux)} new-session -d sleep 600; touch up; sleep 600")
    until((tmp_path / "up").exists)
    pid = launch(cluster, driver, tmux)
    assert f"pid {pid} " in cluster("cancel", "train", code=4).stdout


def test_nor_does_it_free_the_node_of_a_script_that_has_returned(driver, up, tmp_path):
    cluster = up(1)
    tmux = shlex.join(
        ["tmux", "-S", str(tmp_path / "tmux"), "-f", "/dev/null", "new-session", "-d"]
    )
    cluster.shell("first", f"{tmux} sleep 600; touch up; sleep 600")
    until((tmp_path / "up").exists)
    train = shlex.quote(driver.command("train", (0, "compute", GIB)))
    cluster.shell("train", f"{tmux} {train}; until [ -e go ]; do sleep 0.02; done")
    pid = driver.pid("train")
    (tmp_path / "go").touch()
    cluster.ended("train")
    stays(lambda: not cluster.node("node1")["reusable"], 3)
    kill(pid)
    until(lambda: cluster.node("node1")["reusable"])
