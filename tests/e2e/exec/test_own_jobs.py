"""An account's status, list and cancel on a node, without a certificate."""

import json

import pytest
from support.api import connect
from support.harness import STUBBORN, Device, Devices, Exec, allstop, outcomes, until


@pytest.fixture
def scene(up, nobody):
    """The account nobody has `mine` on both nodes, beside the admin's `other`."""
    cluster = up(2, fallback="stop", scope="failed-nodes", ack_timeout="2s", fence_delay=0)
    cluster.open_to_all()
    cluster.other = cluster.start("other", nodes=["node1"])
    cluster.mine = Devices({node: Device(nobody.home / node) for node in cluster.nodes})
    tasks = [
        Exec(
            *("--job", "mine", "--num-nodes", 2, "--grace", "200ms"),
            *("--", nobody.programs / "stubborn", "deaf", device.path),
            env=cluster.socket(node),
            user=nobody,
        )
        for node, device in cluster.mine.items()
    ]
    until(lambda: all(cluster.mine.lines("ready")))
    socket = cluster.socket("node1")
    cluster.user = lambda *arguments, **options: nobody(*arguments, env=socket, **options)
    cluster.user_json = lambda *arguments: json.loads(cluster.user("-o", "json", *arguments).stdout)
    yield cluster
    for task in tasks:
        task.kill()
        task.communicate()


@pytest.mark.parametrize("head", ["with the head", "without the head"])
@pytest.mark.parametrize("which", [["mine"], ["--all", "-y"]], ids=["by id", "all"])
def test_an_account_sees_and_cancels_its_own_jobs_and_no_others(scene, head, which):
    if head == "without the head":
        scene.kill("head")
    assert [job["id"] for job in scene.user_json("list")["jobs"]] == ["mine"]
    assert scene.user_json("list", "--state", "failed")["jobs"] == []
    assert "mine" in (glance := scene.user("status").stdout) and "other" not in glance
    assert "mine is RUNNING" in scene.user("status", "mine").stdout
    scene.user("status", "other", code=3)
    assert "among your own on this node" in scene.user("cancel", "other", code=3).stderr
    assert "did you mean 'mine'?" in scene.user("cancel", "mien", code=3).stderr
    assert "would cancel mine" in scene.user("cancel", *which, "--dry-run").stdout
    assert scene.mine.all_held()

    [job] = scene.user_json("cancel", *which, "--reason", "done")["jobs"]
    assert scene.mine.held() == [] and scene.other.all_held()
    assert (job["state"], set(outcomes(job).values())) == ("CANCELLED", {"VERIFIED"})
    assert (job["cause"]["actor"], job["cause"]["reason"]) == ("nobody", "done")
    assert [job["state"] for job in scene.user_json("list")["jobs"]] == ["CANCELLED"]


def test_the_head_has_the_last_word_on_a_node_that_it_has_fenced(scene):
    scene.kill("node2")
    [job] = scene.user_json("cancel", "mine")["jobs"]
    assert outcomes(job) == {"node1": "VERIFIED", "node2": "FENCED"}
    assert scene.mine.held() == []


def test_a_silent_node_leaves_the_cancel_unconfirmed(scene):
    scene.kill("head", "node2")
    for which in (["mine"], ["--all", "-y"], ["--node", "node1", "-y"]):
        assert "UNREACHABLE" in scene.user("cancel", *which, code=4).stdout
        assert scene.mine.held() == ["node2"]


def test_a_filter_that_selects_nothing_is_no_success(scene):
    assert "has no node nod2" in scene.user("cancel", "--node", "nod2", "-y", code=1).stderr
    assert "not in locl" in scene.user("cancel", "--set", "locl", "-y", code=1).stderr
    scene.user("cancel", "--label", "a=b", "-y", code=3)
    assert scene.mine.all_held()
    scene.user("cancel", "--node", "node2", "-y")
    assert scene.mine.held() == []
    scene.kill("node1")
    assert "no agent answers" in scene.user("list", code=1).stderr


def test_a_job_is_found_after_its_part_here_has_ended(up, tmp_path):
    cluster = up(2)
    device = Device(tmp_path / "device")
    script = f'[ "$ALLSTOP_NODE" = node1 ] || exec {STUBBORN} deaf device'
    cluster.shell("job", script, "node[1-2]", grace=0)
    until(lambda: device.lines("ready") and outcomes(cluster.job("job"))["node1"] == "VERIFIED")
    as_the_agents_account = cluster.socket("node1") | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": ""}
    allstop("cancel", "--node", "node1", "-y", env=as_the_agents_account, code=3)
    assert device.held()
    allstop("cancel", "--all", "-y", env=as_the_agents_account)
    assert not device.held()


def test_an_account_with_an_admins_name_gets_none_of_that_admins_jobs(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    cluster.env = {"ALLSTOP_CONFIG": f"{cluster.login('admin', 'nobody')}/client.toml"}
    devices = cluster.start("job", attempt=1, wait=False)
    until(lambda: all(devices.lines("ready")))
    nobody("cancel", "job.1", env=cluster.socket("node1"), code=3)
    retry = ["--job", "job", "--attempt", 2, "--attempt-timeout", 0, "--", "true"]
    assert "is not gone yet" in nobody("exec", *retry, env=cluster.socket("node1"), code=125).stderr
    assert cluster.job("job.1")["state"] == "RUNNING"
    nobody("cancel", "--all", "-y", env=cluster.socket("node1"))
    assert devices.all_held()


def test_labels_select_from_a_page_that_the_head_has_abridged(up, nobody, pb):
    cluster = up(1)
    cluster.open_to_all()
    jobs = pb.JobServiceStub(connect(cluster))
    spec = pb.JobSpec(nodes=["node1"], labels={f"k{i}": "v" * 250 for i in range(8)})
    command = pb.Command(argv=["sh", "-c", "sleep 600", *["x" * 100_000] * 9], user="nobody")
    ids = [f"job{i}" for i in range(5)]
    for id in ids:
        jobs.RunJob(pb.RunJobRequest(job_id=id, spec=spec, command=command))
    until(lambda: all(cluster.job(id)["state"] == "RUNNING" for id in ids))
    nobody("cancel", "-l", "k0=" + "v" * 250, "-y", env=cluster.socket("node1"))
    assert {cluster.job(id)["state"] for id in ids} == {"CANCELLED"}


def test_a_long_history_comes_in_pages_and_pieces(up, nobody, pb):
    cluster = up(1)
    cluster.open_to_all()
    jobs = pb.JobServiceStub(connect(cluster))
    spec = pb.JobSpec(nodes=["node1"], labels={f"k{i}": "v" * 250 for i in range(8)})
    ids = [f"job{i:03}" for i in range(210)]
    for id in ids:
        jobs.RunJob(
            pb.RunJobRequest(job_id=id, spec=spec, command=pb.Command(argv=["true"], user="nobody"))
        )
        jobs.WaitJobs(pb.WaitJobsRequest(job_ids=[id]))
    listed = json.loads(nobody("-o", "json", "list", env=cluster.socket("node1")).stdout)["jobs"]
    assert [(job["id"], job["state"]) for job in listed] == [(id, "SUCCEEDED") for id in ids]
