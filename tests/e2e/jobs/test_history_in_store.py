"""The head keeps finished jobs in its store, and does not depend on it for unfinished ones."""

import contextlib
import re
import sqlite3
from pathlib import Path

import pytest
from support.api import Code, connect, failure
from support.harness import BUILD, PATIENCE, until

MIB = 1 << 20


def resident(cluster):
    status = Path(f"/proc/{cluster.pid('head')}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10


def live_jobs(cluster):
    with contextlib.closing(sqlite3.connect(cluster.home("head") / "state/head.db")) as store:
        return store.execute("SELECT key FROM records WHERE key GLOB 'job/*'").fetchall()


@pytest.mark.skipif(BUILD.name.endswith("san"), reason="a sanitizer keeps freed memory back")
def test_finished_jobs_with_large_environments_leave_the_heads_memory_flat(up, pb):
    cluster = up(1)
    jobs = pb.JobServiceStub(connect(cluster))
    environment = {f"V{i}": "x" * 95_000 for i in range(8)}
    command = {"argv": ["true"], "working_directory": "/", "environment": environment}
    before = resident(cluster)
    for id in (f"job{number}" for number in range(300)):
        run = pb.RunJobRequest(job_id=id, spec={"nodes": ["node1"]}, command=command)
        jobs.RunJob(run, timeout=PATIENCE)
        wait = pb.WaitJobsRequest(job_ids=[id], timeout={"seconds": PATIENCE})
        assert jobs.WaitJobs(wait).jobs[0].state == pb.Job.SUCCEEDED
    until(lambda: not live_jobs(cluster))
    # The environments add up to 217 MiB.
    until(lambda: resident(cluster) - before < 48 * MIB)

    cluster.kill("head")
    cluster.restart("head")
    assert resident(cluster) - before < 8 * MIB
    jobs = pb.JobServiceStub(connect(cluster))
    assert jobs.GetJob(pb.GetJobRequest(job_id="job0")).job.command.environment == environment


def test_a_look_up_that_hangs_keeps_no_open_job_from_being_cancelled(up, pb):
    cluster = up(1)
    cluster("run", "--job", "old", "--nodes", "node1", "--", "true")
    until(lambda: not live_jobs(cluster))
    first, second = cluster.start("first"), cluster.start("second")
    jobs = pb.JobServiceStub(connect(cluster))
    jobs.GetJob(pb.GetJobRequest(job_id="first"))
    with contextlib.closing(sqlite3.connect(cluster.home("head") / "state/head.db")) as store:
        # The write of the first cancel hangs, and the look-up has to wait behind it.
        store.execute("BEGIN IMMEDIATE")
        jobs.CancelJobs(pb.CancelJobsRequest(job_ids=["first"]), timeout=0.8)
        both = pb.CancelJobsRequest(job_ids=["old", "second"])
        answer = failure(lambda request, **_: jobs.CancelJobs(request, timeout=0.8), both)
        assert answer == (Code.UNAVAILABLE, "STORE_FAILED")
        first.wait_free()
        second.wait_free()
    assert [job.id for job in jobs.CancelJobs(both).jobs] == ["old", "second"]
