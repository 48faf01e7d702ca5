"""What head and agent keep of finished jobs."""

import queue

from support.api import connect
from support.harness import PATIENCE, until
from support.stores import multiply_job, records


def test_receipts_and_logs_expire_but_the_id_and_the_outcome_stay(up):
    cluster = up(1)
    for daemon in ("head", "node1"):
        cluster.reconfigure(daemon, lambda text: 'retention = "1s"\n' + text)
    running = cluster.start("running")
    cluster("run", "--job", "old", "--nodes", "node1", "--env", "A=b", "--", "false", code=1)
    parts = cluster.home("node1") / "state/parts"
    until(lambda: cluster.job("old")["expired"] and not (parts / "old").exists())

    cluster.kill("head", "node1")
    cluster.restart("head", "node1")
    job = cluster.cancel("old")
    assert (job["state"], job["exitCode"], job["parts"]) == ("FAILED", 1, [])
    assert "command" not in job
    assert "receipts have expired" in cluster("status", "old").stdout
    assert "expired" in cluster("logs", "old", code=1).stderr
    cluster("wait", "old", code=1)
    assert (
        "is taken"
        in cluster("run", "--job", "old", "--nodes", "node1", "--", "true", code=125).stderr
    )
    assert [job["id"] for job in cluster.json("list")["jobs"]] == ["running"]
    assert running.all_held() and (parts / "running").exists()


def test_an_agent_answers_from_its_history_without_the_head(up):
    cluster = up(1, lease="1m", ack_timeout="2s")
    agent = cluster.node("node1")["agentAddress"]
    cluster("run", "--job", "old", "--nodes", "node1", "--", "sh", "-c", "echo hi; exit 7", code=7)
    store = cluster.home("node1") / "state/agent.db"
    until(lambda: "history/id/old" in records(store))
    assert "part/old" not in records(store)
    cluster.kill("node1")
    cluster.restart("node1")
    until(lambda: cluster.node("node1")["connected"])
    assert cluster("logs", "old", "--follow").stdout == "hi\n"
    assert "part/old" not in records(store)  # Its directory does not make it a lost part.

    cluster.kill("head", "node1")
    cluster.restart("node1")
    job = cluster.cancel("old", "--agent", agent)
    assert (job["state"], job["exitCode"]) == ("FAILED", 7)


def test_a_wait_outlasts_the_receipts_of_one_of_its_jobs(up, pb):
    cluster = up(1)
    cluster.reconfigure("head", lambda text: 'retention = "1s"\n' + text)
    cluster.start("long")
    cluster.start("short")
    request = pb.WaitJobsRequest(job_ids=["short", "long"], timeout={"seconds": 600})
    waiting = pb.JobServiceStub(connect(cluster)).WaitJobs.future(request)
    cluster.cancel("short")
    until(lambda: cluster.job("short")["expired"])
    assert not waiting.done()
    cluster.cancel("long")
    jobs = waiting.result(PATIENCE).jobs
    assert [(job.id, job.state) for job in jobs] == [
        ("short", pb.Job.CANCELLED),
        ("long", pb.Job.CANCELLED),
    ]


def test_a_long_history_is_whole_and_is_searched_a_piece_at_a_time(up, pb):
    cluster = up(1)
    cluster.start("finished")
    receipt = cluster.cancel("finished")["parts"][0]["receipt"]
    cluster.stop("head")
    multiply_job(cluster.home("head") / "state/head.db", "finished", 3000)
    cluster.restart("head")
    cluster("run", "--job", "needle", "--nodes", "node1", "--label", "a=b", "--", "true")

    jobs = pb.JobServiceStub(connect(cluster))
    page = jobs.ListJobs(pb.ListJobsRequest(label_selector={"a": "b"}))
    assert not page.jobs and page.next_page_token
    assert [job["id"] for job in cluster.json("list", "--label", "a=b")["jobs"]] == ["needle"]
    ids = [f"{number:08}" for number in range(3000)] + ["finished", "needle"]
    assert [job["id"] for job in cluster.json("list")["jobs"]] == ids
    assert cluster.job("finished")["parts"][0]["receipt"] == receipt
    assert cluster.cancel("00001234")["state"] == "CANCELLED"
    again = cluster("run", "--job", "00002345", "--nodes", "node1", "--", "true", code=125)
    assert "is taken" in again.stderr


def test_an_agent_that_reports_a_long_history_at_once_keeps_its_stream(up, pb):
    cluster = up(1)
    cluster.stop("node1")
    until(lambda: not cluster.json("nodes")["nodes"][0]["connected"])
    unreleased = {f"job{number}" for number in range(60_000)}
    hello = {
        "version": {"oldest_protocol": 1, "newest_protocol": 1},
        "node": "node1",
        "incarnation": {"boot_id": "another", "state_id": "x"},
        "reports": [{"job_id": id, "outcome": pb.Part.VERIFIED} for id in unreleased],
    }
    requests = queue.Queue()
    requests.put(pb.LinkRequest(hello=hello))
    link = pb.LinkServiceStub(connect(cluster, identity=cluster.home("node1")))
    for message in link.Link(iter(requests.get, None), timeout=PATIENCE):
        unreleased.discard(message.release.job_id)
        if not unreleased:
            break
        if not message.HasField("release"):
            requests.put(pb.LinkRequest(heartbeat={}))
    requests.put(None)
    assert not unreleased
