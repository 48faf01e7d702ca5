"""One caller's many small requests cost nobody else their events or their turn."""

import time

from support.api import Code, connect, failure
from support.harness import PATIENCE, Exec, pause, resume, until


def send_all(method, requests):
    """Returns the codes."""
    codes = set()
    for start in range(0, len(requests), 500):
        calls = [method.future(r, timeout=PATIENCE) for r in requests[start : start + 500]]
        codes.update(call.code() for call in calls)
    return codes


def events_of(pb, cluster, **request):
    stream = pb.EventServiceStub(connect(cluster)).StreamEvents(pb.StreamEventsRequest(**request))
    return [response.event for response in stream]


def test_cancels_with_ever_new_reasons_leave_only_the_first_few_events(up, pb):
    cluster = up(1)
    own = pb.JobServiceStub(connect(cluster, identity=cluster.login("user", "nobody")))
    own.CreateJob(pb.CreateJobRequest(job_id="job", spec={"nodes": ["node1"]}))
    pause(agent := cluster.pid("node1"))  # The job cannot end without it.
    reasons = [pb.CancelJobsRequest(job_ids=["job"], reason=f"try {i}") for i in range(100)]
    graces = [
        pb.CancelJobsRequest(job_ids=["job"], stop_policy={"grace": {"nanos": 100 - i}})
        for i in range(100)
    ]
    assert send_all(own.CancelJobs, reasons + graces) == {Code.OK}
    cluster("cancel", "job", "--detach", "--reason", "the admin's")
    resume(agent)
    assert cluster.ended("job")["cancelPolicy"]["grace"] == "0.000000001s"
    actors = [event["actor"] for event in cluster.events("JOB_CANCELLING")]
    assert actors == ["nobody"] * 10 + ["admin"]


def test_a_flood_of_events_pushes_out_only_its_own(up, pb):
    cluster = up(1)
    cluster.reconfigure("head", lambda text: text + "\n[limits]\nrequests_per_second = 100000\n")
    own = pb.JobServiceStub(connect(cluster, identity=cluster.login("user", "nobody")))
    until(lambda: cluster.node("node1")["connected"])
    cluster.start("earlier")
    cluster.cancel("earlier", "--reason", "worth keeping")
    earlier = events_of(pb, cluster)
    flood = [pb.CancelJobsRequest(job_ids=[f"id{i}"]) for i in range(11_500)]
    assert send_all(own.CancelJobs, flood) == {Code.NOT_FOUND}

    events = events_of(pb, cluster)
    assert events[: len(earlier)] == earlier and len(events) == len(earlier) + 11_000
    cluster.kill("head")
    cluster.restart("head")
    assert events_of(pb, cluster) == events
    assert events_of(pb, cluster, after_sequence=events[-10_001].sequence) == events[-10_000:]
    # A reader that resumes is still told when it has missed something.
    resumed = pb.StreamEventsRequest(after_sequence=earlier[-1].sequence)
    watch = pb.EventServiceStub(connect(cluster)).StreamEvents
    assert failure(watch, resumed)[0] == Code.OUT_OF_RANGE


def test_exec_is_delayed_past_a_burst_and_only_for_that_account(up, nobody):
    cluster = up(1)
    cluster.open_to_all()
    cluster.reconfigure("node1", lambda text: text + "\n[limits]\nrequests_per_second = 1\n")
    until(lambda: cluster.node("node1")["connected"])
    env = cluster.socket("node1")
    start = time.monotonic()
    flood = [Exec("--", "true", env=env, user=nobody) for _ in range(25)]
    until(lambda: sum(call.poll() == 0 for call in flood) >= 5)
    Exec("--", "true", env=env).end(0)
    started = [job for job in cluster.json("list")["jobs"] if job["owner"] == "nobody"]
    assert len(started) <= 5 + time.monotonic() - start and len(started) < 25
    until(lambda: sum(call.poll() == 0 for call in flood) >= 7)
    assert all(call.poll() in (None, 0) for call in flood)
    for call in flood:
        call.kill()
        call.communicate()


def test_a_few_dozen_execs_at_once_all_run(up):
    env = up(1).socket("node1")
    for call in [Exec("--", "true", env=env) for _ in range(48)]:
        call.end(0)
