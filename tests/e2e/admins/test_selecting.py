"""Choosing jobs by owner, node, set, age and state, to list or to cancel them."""

import time

import pytest
from support.api import Code, connect, failure
from support.harness import STUBBORN, Device, Exec, allstop, outcomes, pause, resume, until


def ids(answer):
    return sorted(job["id"] for job in answer["jobs"])


@pytest.fixture
def scene(up, nobody):
    """The admin has `one` on node1 and `wide` on node[2-3], and nobody has `theirs` on node3."""
    cluster = up(3)
    cluster.open_to_all()
    held = {
        "one": cluster.start("one", nodes=["node1"], label="team=a")["node1"],
        "wide": cluster.start("wide", nodes=["node2", "node3"])["node2"],
        "theirs": Device(nobody.home / "theirs"),
    }
    command = [nobody.programs / "stubborn", "deaf", held["theirs"].path]
    flags = ["--job", "theirs", "--grace", "200ms", "--label", "team=a"]
    task = Exec(*flags, "--", *command, env=cluster.socket("node3"), user=nobody)
    until(lambda: held["theirs"].lines("ready"))
    cluster.running = lambda: sorted(id for id, device in held.items() if device.held())
    yield cluster
    task.kill()
    task.communicate()


@pytest.mark.parametrize("head", ["with the head", "without the head"])
@pytest.mark.parametrize(
    "flags, selected",
    [
        (["--owner", "nobody"], ["theirs"]),
        (["--node", "node3"], ["theirs", "wide"]),
        (["--node", "node[1-2]", "--owner", "admin,eve", "--label", "team=a"], ["one"]),
        (
            ["--set", "local", "--state", "running", "--state", "cancelling"],
            ["one", "theirs", "wide"],
        ),
        (["--older-than", "1h"], []),
        (["--all"], ["one", "theirs", "wide"]),
    ],
    ids=["owner", "node", "several", "set", "age", "all"],
)
def test_a_filter_ends_what_it_selects_and_nothing_else(scene, head, flags, selected):
    everything = scene.running()
    if flags != ["--all"]:
        assert ids(scene.json("list", *flags)) == selected
    if head == "without the head":
        scene.kill("head")
    assert ids(scene.json("cancel", *flags, "--dry-run")) == selected
    if selected:
        assert "Pass -y" in scene("cancel", *flags, code=2).stderr
    assert scene.running() == everything

    answer = scene.json("cancel", *flags, "-y")
    assert scene.running() == sorted({*everything} - {*selected})
    assert ids(answer) == selected
    assert all(set(outcomes(job).values()) == {"VERIFIED"} for job in answer["jobs"])


def test_a_person_sees_whose_jobs_they_are_and_can_say_no(scene, terminal):
    shell = terminal(scene.env, columns=140)
    shell.type("allstop cancel --owner nobody; echo first=$?")
    assert "RUNNING  -     nobody" in shell.shows("Cancel 1 job (theirs)? [y/N]")
    shell.type("n")
    shell.shows("first=1")
    assert "theirs" in scene.running()
    shell.type("clear; allstop cancel --owner nobody; echo second=$?")
    until(lambda: "first" not in shell.screen() and "[y/N]" in shell.screen())
    shell.type("y")
    shell.shows("theirs is CANCELLED", "second=0")
    assert scene.running() == ["one", "wide"]

    shell.type("clear; allstop cancel --node node1; echo third=$?")
    shell.shows("Cancel 1 job (one)? [y/N]")
    late = scene.start("late", nodes=["node1"])
    shell.type("y")
    shell.shows("not cancelled, since they came after the question: late", "third=4")
    assert scene.running() == ["wide"] and late.all_held()


def test_a_failed_search_does_not_show_that_no_job_came_after_the_question(scene, terminal):
    shell = terminal(scene.env, columns=140)
    shell.type("allstop cancel --owner nobody; echo code=$?")
    shell.shows("Cancel 1 job (theirs)? [y/N]")
    scene.kill("head")
    scene.kill("node1")
    shell.type("y")
    shell.shows("could not search every node for jobs that came after the question", "code=4")
    assert scene.running() == ["one", "wide"]


def test_an_owner_that_selects_less_than_it_seems_is_pointed_out(scene):
    assert "did you mean 'nobody'?" in scene("cancel", "--owner", "nobdy", "-y").stderr
    scene(
        "run",
        "--job",
        "for-them",
        "--nodes",
        "node1",
        "--user",
        "nobody",
        "--chdir",
        "/",
        "--detach",
        "--",
        "sleep",
        600,
    )
    assert "have another owner: for-them" in scene("cancel", "--owner", "nobody", "-y").stderr


def with_a_lost_part(up):
    """The job runs on without node1, where its part is still in its grace."""
    cluster = up(2, lease=2)
    devices = cluster.start("job", on_node_lost="continue", grace="10m")
    cluster.kill("node1")
    until(lambda: "lost" in cluster.job("job")["parts"][0])
    cluster.restart("node1")
    until(lambda: "signalTime" in cluster.job("job")["parts"][0]["receipt"])
    cluster("set", "hold", "local", "--for", "10m")
    return cluster, devices


def test_a_job_that_has_only_lost_a_node_is_not_cancelling_to_the_agents(up):
    cluster, devices = with_a_lost_part(up)
    assert ids(cluster.json("cancel", "--node", "node1", "--grace", 0, "-y", code=4)) == []
    cluster.kill("head")
    for flags, code in (["--state", "cancelling"], 0), (["--node", "node1"], 4):
        assert ids(cluster.json("cancel", *flags, "--grace", 0, "-y", code=code)) == []
    assert devices.all_held()


def test_nor_does_another_job_there_hide_the_lost_part(up):
    cluster, devices = with_a_lost_part(up)
    cluster.start("other", nodes=["node1"])
    cluster.kill("head")
    assert ids(cluster.json("cancel", "--node", "node1", "-y", code=4)) == ["other"]
    assert devices.all_held()


def test_the_age_counts_from_the_creation(up):
    cluster = up(1)
    old = cluster.start("old")
    began = time.monotonic()
    until(lambda: time.monotonic() - began > 4)
    new = cluster.start("new")
    assert ids(cluster.json("cancel", "--older-than", time.monotonic() - began, "-y")) == ["old"]
    assert old.held() == [] and new.all_held()


def test_all_means_a_users_own(scene):
    config = {"ALLSTOP_CONFIG": f"{scene.login('user', 'nobody')}/client.toml"}
    assert "only an admin" in allstop("cancel", "--owner", "admin", "-y", env=config, code=1).stderr
    assert "only your own jobs" in allstop("cancel", "--all", "-y", env=config).stderr
    assert scene.running() == ["one", "wide"]


def test_a_node_does_not_select_a_job_that_runs_on_without_it(up, tmp_path):
    cluster = up(2)
    device = Device(tmp_path / "device")
    script = f'[ "$ALLSTOP_NODE" = node1 ] || exec {STUBBORN} deaf device'
    cluster.shell("job", script, "node[1-2]", grace=0)
    until(lambda: device.lines("ready") and outcomes(cluster.job("job"))["node1"] == "VERIFIED")
    assert ids(cluster.json("list", "--node", "node1")) == ["job"]
    assert ids(cluster.json("cancel", "--node", "node1", "-y")) == []
    assert device.held()


@pytest.mark.parametrize("head", ["with the head", "without the head"])
def test_a_repeat_by_node_is_unconfirmed_while_another_node_of_the_job_is(up, head):
    cluster = up(2, ack_timeout="1s")
    devices = cluster.start("job")
    if head == "without the head":
        cluster.kill("head")
    pause(agent := cluster.pid("node2"))
    for _ in range(2):
        cluster("cancel", "--node", "node1", "-y", code=4)
        assert devices.held() == ["node2"]
    resume(agent)


def test_a_mistake_in_a_filter_cancels_nothing_and_is_no_success(scene, pb):
    for flags, code, message in [
        ([], 2, "give either job ids, or filters"),
        (["one", "--all"], 2, "give either job ids, or filters"),
        (["one", "--owner", "admin"], 2, "give either job ids, or filters"),
        (["--owner", ""], 2, "it is empty"),
        (["--node", ""], 2, ""),
        (["--state", "failed"], 2, "is not one of running, cancelling"),
        (["--node", "node1,nod2"], 1, "no such node: nod2"),
        (["--set", "locla"], 1, "no such node set"),
    ]:
        assert message in scene("cancel", *flags, "-y", code=code).stderr
    cancel = pb.JobServiceStub(connect(scene)).CancelJobs
    assert failure(cancel, pb.CancelJobsRequest(filter={}))[0] == Code.INVALID_ARGUMENT
    scene.kill("head")
    assert "nod2 could not be searched" in scene("cancel", "--node", "nod2", "-y", code=4).stderr
    assert scene.running() == ["one", "theirs", "wide"]


def test_the_list_has_the_newest_first_with_owner_duration_and_command(up):
    cluster = up(1)
    cluster("run", "--job", "b", "--nodes", "node1", "--", "sleep", "1")
    cluster("run", "--job", "c", "--nodes", "node1", "--", "false", code=1)
    cluster.shell("a", "sleep 600 #\x1b[31m")
    head, *rows = [line.split() for line in cluster("list").stdout.splitlines()]
    assert head == ["JOB", "STATE", "EXIT", "OWNER", "NODES", "CREATED", "DURATION", "COMMAND"]
    assert [row[0] for row in rows] == ["a", "c", "b"]
    assert rows[2][3] == "admin" and int(rows[2][7].removesuffix("s")) >= 1
    assert rows[2][8:] == ["sleep", "1"] and rows[0][-1] == r"#\x1b[31m'"
    assert ids(cluster.json("list", "--state", "failed,succeeded", "--older-than", "0")) == [
        "b",
        "c",
    ]


def test_a_suggestion_names_the_nearest_job_and_never_a_drastic_flag(up):
    cluster = up(1)
    devices = cluster.start("train-7")
    assert "did you mean 'train-7'?" in cluster("cancel", "trian-7", code=3).stderr
    assert "did you mean" not in cluster("cancel", "other", code=3).stderr
    for flag in ("--user", "--user=ada", "--ownr"):
        assert "did you mean '--owner'?" in cluster("cancel", flag, code=2).stderr
    for command, drastic in {
        "cancel --yse": "--yes",
        "cancel --al": "--all",
        "check --kil": "--kill",
        "node drain n --cancle": "--cancel",
    }.items():
        assert drastic not in cluster(*command.split(), code=2).stderr
    assert devices.all_held()
