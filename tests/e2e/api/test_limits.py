"""Past a limit comes a clear refusal, and cancels and heartbeats go on."""

import sqlite3
import threading
from contextlib import closing

from support.api import Code, connect, failure
from support.harness import BUILD, PATIENCE, outcomes, stays, until


def heavy_request(pb, names):
    """The head has to expand all of the names before it can refuse."""
    # Under a sanitizer it takes as long over far fewer.
    if BUILD.name.endswith("san"):
        names //= 50
    return pb.CreateJobRequest(job_id="heavy", spec={"nodes": [f"x[1-{names}]"]})


def test_open_calls_are_limited_for_each_caller_but_never_a_cancel(up, pb):
    cluster = up(1)
    cluster.reconfigure("head", lambda text: text + "\n[limits]\nopen_calls = 5\n")
    devices = cluster.start("job")
    other = pb.JobServiceStub(connect(cluster, identity=cluster.login("viewer", "eve")))
    channel = connect(cluster)
    events, jobs = pb.EventServiceStub(channel), pb.JobServiceStub(channel)
    watches = [events.StreamEvents(pb.StreamEventsRequest(follow=True)) for _ in range(5)]
    for watch in watches:
        next(watch)
    look = pb.GetJobRequest(job_id="job")
    assert failure(jobs.GetJob, look)[0] == Code.RESOURCE_EXHAUSTED
    assert "5 calls and watches open" in cluster("list", code=1).stderr
    other.GetJob(look)
    cluster("cancel", "job")
    assert devices.held() == []
    watches[0].cancel()
    until(lambda: cluster("list", code=None).returncode == 0)


def test_a_flood_is_refused_and_starves_neither_leases_nor_cancels(up, pb):
    cluster = up(2, lease="2s")
    home = cluster.login("user", "nobody")
    cluster.reconfigure("head", lambda text: text + "\n[limits]\nrequests_per_second = 10\n")
    devices = cluster.start("job")
    jobs = pb.JobServiceStub(connect(cluster, identity=home))
    jobs.CreateJob(pb.CreateJobRequest(job_id="own", spec={"nodes": ["node1"]}))
    heavy = heavy_request(pb, 20_000)
    codes, done = set(), threading.Event()

    def flood():
        while not done.is_set():
            calls = [jobs.CreateJob.future(heavy, timeout=PATIENCE) for _ in range(100)]
            codes.update(call.code() for call in calls)

    flooder = threading.Thread(target=flood)
    flooder.start()
    try:
        until(lambda: Code.RESOURCE_EXHAUSTED in codes)
        stays(devices.all_held, 3)
        assert cluster.job("job")["state"] == "RUNNING"
        jobs.CancelJobs(pb.CancelJobsRequest(job_ids=["own"]), timeout=PATIENCE)
        assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}
    finally:
        done.set()
        flooder.join()
    assert codes == {Code.NOT_FOUND, Code.RESOURCE_EXHAUSTED}


def test_requests_count_when_they_come_and_not_when_they_are_served(up, pb):
    cluster = up(1)
    cluster.reconfigure("head", lambda text: text + "\n[limits]\nrequests_per_second = 20\n")
    jobs, heavy = pb.JobServiceStub(connect(cluster)), heavy_request(pb, 100_000)
    calls = [jobs.CreateJob.future(heavy, timeout=PATIENCE) for _ in range(300)]
    until(lambda: any(call.done() and call.code() == Code.RESOURCE_EXHAUSTED for call in calls))
    for call in calls:
        call.cancel()


def test_what_is_too_large_is_refused(up, pb):
    cluster = up(1)
    channel = connect(cluster)
    jobs, nodes = pb.JobServiceStub(channel), pb.NodeServiceStub(channel)

    def run(nodes=("node1",), labels=None, argument=""):
        spec = {"nodes": nodes, "labels": labels or {}}
        request = pb.RunJobRequest(job_id="job", spec=spec, command={"argv": ["true", argument]})
        return failure(jobs.RunJob, request)[0]

    assert run(nodes=["n[1-100001]"]) == Code.INVALID_ARGUMENT
    assert run(labels={f"k{i}": "" for i in range(65)}) == Code.INVALID_ARGUMENT
    assert run(argument="x" * (2 << 20)) == Code.INVALID_ARGUMENT
    assert run(argument="x" * (9 << 20)) == Code.RESOURCE_EXHAUSTED
    more = pb.AddNodesRequest(node_set="local", members=[{"name": "n[1-100000]"}])
    assert failure(nodes.AddNodes, more)[0] == Code.INVALID_ARGUMENT
    assert len(cluster.json("nodes")["nodes"]) == 1


def test_a_users_cancels_of_unknown_ids_cannot_fill_the_store(up, pb):
    cluster = up(1)
    jobs = pb.JobServiceStub(connect(cluster, identity=cluster.login("user", "nobody")))

    def cancel(ids):
        request = pb.CancelJobsRequest(job_ids=[f"id{i}" for i in ids], reason="x" * 1000)
        return failure(jobs.CancelJobs, request)[0]

    assert cancel(range(1001)) == Code.INVALID_ARGUMENT
    assert [cancel(range(i, i + 1000)) for i in (0, 1000, 2000)] == [Code.NOT_FOUND] * 3
    query = "SELECT count(*), sum(length(value)) FROM records WHERE key LIKE 'tombstone/%'"
    with closing(sqlite3.connect(cluster.home("head") / "state/head.db")) as store:
        [(count, size)] = store.execute(query)
    assert count == 1000 and size < 100_000
    latest = pb.CreateJobRequest(job_id="id2999", spec={"nodes": ["node1"]})
    assert failure(jobs.CreateJob, latest) == (Code.FAILED_PRECONDITION, "JOB_CANCELLED")
