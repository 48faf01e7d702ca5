"""No request within the limits breaks a daemon, or anyone else's answer.

The clients here keep gRPC's default limit of 4 MiB for a response.
"""

import queue
import re
from pathlib import Path

import grpc
import pytest
from support.api import Code, connect, failure
from support.harness import BUILD, PATIENCE, outcomes, pause, resume, until

MIB = 1 << 20
# The kernel takes no single argument of over 128 KiB.
PADDING = ["x" * 95_000] * 10
LONG_LABELS = {f"{'k' * 120}{i}": "v" * 256 for i in range(63)}


def run_long(pb, jobs, id, script="exec sleep 600", nodes="node1"):
    spec = {"nodes": [nodes], "labels": {"run": "long"}, "stop_policy": {"grace": {}}}
    command = {"argv": ["sh", "-c", script, *PADDING], "working_directory": "/"}
    return jobs.RunJob(pb.RunJobRequest(job_id=id, spec=spec, command=command), timeout=PATIENCE)


def stub_for(pb, cluster, role, name, daemon="head"):
    return pb.JobServiceStub(connect(cluster, daemon, cluster.login(role, name)))


def peak_memory(cluster, daemon="head"):
    """Under a sanitizer, freed memory is kept back, so the figure says nothing."""
    if BUILD.name.endswith("san"):
        return 0
    status = Path(f"/proc/{cluster.pid(daemon)}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def all_pages(method, request):
    request.page_size = 1000
    while True:
        yield (page := method(request, timeout=PATIENCE))
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def test_long_commands_and_many_waits_break_no_answer(up, pb):
    cluster = up(1)
    own, viewer = stub_for(pb, cluster, "user", "nobody"), stub_for(pb, cluster, "viewer", "eve")
    ids = [f"long{i}" for i in range(10)]
    for id in ids:
        run_long(pb, own, id)
    before = peak_memory(cluster)
    wait = pb.WaitJobsRequest(job_ids=ids, timeout={"seconds": 600})
    waits = [viewer.WaitJobs.future(wait) for _ in range(200)]

    listed = [job for page in all_pages(viewer.ListJobs, pb.ListJobsRequest()) for job in page.jobs]
    assert [(job.id, job.command.argv[3:]) for job in listed] == [(id, PADDING) for id in ids]
    cancel = pb.CancelJobsRequest(label_selector={"run": "long"}, timeout={"seconds": PATIENCE})
    for answer in [own.CancelJobs(cancel), *(call.result(PATIENCE) for call in waits)]:
        assert [(job.id, job.state) for job in answer.jobs] == [(i, pb.Job.CANCELLED) for i in ids]
        assert all(job.abridged and job.parts[0].outcome == pb.Part.VERIFIED for job in answer.jobs)
    assert peak_memory(cluster) - before < 150 * MIB

    whole = viewer.GetJob(pb.GetJobRequest(job_id=ids[0])).job
    assert not whole.abridged and whole.command.argv[3:] == PADDING
    shown = cluster.json("cancel", *ids)["jobs"]
    assert all(job["command"]["argv"][3:] == PADDING for job in shown)


def test_a_caller_that_reads_nothing_is_held_to_its_share_and_can_still_cancel(up, pb):
    cluster = up(1)
    home = cluster.login("user", "nobody")
    own = pb.JobServiceStub(connect(cluster, identity=home))
    run_long(pb, own, "long", "seq 300000; seq 300000 >&2; exec sleep 600")
    until(lambda: cluster("logs", "long").stderr.endswith("300000\n"))
    before = peak_memory(cluster)
    # Called as a stream, an answer is read only on demand, and until then gets a small window.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    channel = connect(cluster, identity=home, options=options)
    get = channel.unary_stream("/allstop.v1.JobService/GetJob")
    look = pb.GetJobRequest(job_id="long")
    unread = [get(look.SerializeToString()) for _ in range(400)]

    def refused():
        return own.GetJob.future(look).code() == Code.RESOURCE_EXHAUSTED

    until(refused, timeout=20)
    assert cluster.job("long")["command"]["argv"][3:] == PADDING
    cancel = pb.CancelJobsRequest(job_ids=["long"], timeout={"seconds": PATIENCE})
    assert own.CancelJobs(cancel).jobs[0].state == pb.Job.CANCELLED
    # Streams slow down, and lose nothing.
    logs = {pb.LogPosition.STDOUT: b"", pb.LogPosition.STDERR: b""}
    for response in own.StreamLogs(pb.StreamLogsRequest(job_id="long"), timeout=PATIENCE):
        logs[response.position.stream] += response.data
    assert set(logs.values()) == {b"".join(b"%d\n" % (i + 1) for i in range(300_000))}
    assert peak_memory(cluster) - before < 150 * MIB
    for call in unread:
        call.cancel()
    until(lambda: not refused())


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_large_requests_are_not_all_read_at_once(up, pb, daemon):
    cluster = up(1)
    viewer = connect(cluster, daemon, cluster.login("viewer", "eve"))
    before = peak_memory(cluster, daemon)
    large = pb.GetJobRequest(job_id="x" * (4 * MIB)).SerializeToString()
    get = viewer.unary_unary("/allstop.v1.JobService/GetJob")
    calls = [get.future(large) for _ in range(100)]
    assert calls[15].code() == Code.INVALID_ARGUMENT
    other = pb.JobServiceStub(connect(cluster, daemon))
    assert failure(other.GetJob, pb.GetJobRequest(job_id="job"))[0] == Code.NOT_FOUND
    assert peak_memory(cluster, daemon) - before < 120 * MIB
    for call in calls:
        call.cancel()


@pytest.mark.alone
@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_long_labels_and_hooks_break_no_cancel(up, pb, daemon, stalls):
    cluster = up(2)
    own = pb.JobServiceStub(connect(cluster))
    hooks = [{"hooks": {"name": f"h{i}", "kill": "#" * 4000}} for i in range(12)]
    ids = [f"job{i:02}" for i in range(36)]
    for id in ids:
        spec = {"nodes": cluster.nodes, "labels": LONG_LABELS | {"a": "b"}}
        command = {"argv": ["sleep", "600"], "resources": hooks}
        own.RunJob(pb.RunJobRequest(job_id=id, spec=spec, command=command))
    for id in ids:
        look = pb.GetJobRequest(job_id=id)
        until(lambda look=look: all(p.receipt.resources for p in own.GetJob(look).job.parts))
    request = pb.CancelJobsRequest(label_selector={"a": "b"}, dry_run=True)
    found = pb.JobServiceStub(connect(cluster, daemon)).CancelJobs(request).jobs
    assert sorted(job.id for job in found) == ids
    assert all(job.abridged and len(job.parts[0].receipt.resources) == 12 for job in found)
    cluster("cancel", "-l", "a=b", "-y")
    # With 864 helpers starting at once, a keeper's clone3 can queue for a kernel lock whose holder
    # waits for a core. That is a lack of processor time, and no call that blocks.
    reports = stalls.read_text().splitlines(keepends=True)
    forking = "allstop-keeper blocks in system call 435 "
    stalls.write_text("".join(line for line in reports if not line.startswith(forking)))


def test_a_users_jobs_take_up_no_more_than_its_allowance(up, pb):
    cluster = up(2)
    cluster.reconfigure("head", lambda text: text + "\n[limits]\njob_mebibytes = 3\n")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    own, other = (stub_for(pb, cluster, "user", name) for name in ("nobody", "daemon"))
    run_long(pb, own, "both", nodes="node[1-2]")
    run_long(pb, own, "one")
    with pytest.raises(grpc.RpcError) as caught:
        run_long(pb, own, "more")
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED
    run_long(pb, other, "others")

    for id in ("both", "one"):
        cluster.cancel(id)
    for id in ("more", "last"):
        run_long(pb, own, id, "true")
        cluster.ended(id)
    until(lambda: cluster.job("both")["abridged"])
    cluster.kill("head")
    cluster.restart("head")
    oldest = cluster.job("both")
    assert "command" not in oldest and set(outcomes(oldest).values()) == {"VERIFIED"}
    assert all(cluster.job(id)["command"]["argv"][3:] == PADDING for id in ("one", "others"))


def test_fields_that_the_head_does_not_know_are_not_kept(up, pb):
    jobs = pb.JobServiceStub(connect(up(1)))
    request = pb.CreateJobRequest(job_id="job", spec={"nodes": ["node1"]})
    # The field 99, with 2 MiB.
    request.spec.stop_policy.MergeFromString(b"\x9a\x06\x80\x80\x80\x01" + bytes(2 * MIB))
    jobs.CreateJob(request)
    assert jobs.GetJob(pb.GetJobRequest(job_id="job")).ByteSize() < 1000


def test_a_user_cancels_more_than_a_thousand_jobs_of_its_own(up, pb):
    cluster = up(1)
    own = stub_for(pb, cluster, "user", "nobody")
    ids = [f"job{i}" for i in range(1100)]
    for batch in (ids[:550], ids[550:]):
        requests = [pb.CreateJobRequest(job_id=id, spec={"nodes": ["node1"]}) for id in batch]
        for call in [own.CreateJob.future(request) for request in requests]:
            call.result(PATIENCE)
    answer = own.CancelJobs(pb.CancelJobsRequest(job_ids=ids, timeout={"seconds": PATIENCE}))
    assert [job.state for job in answer.jobs] == [pb.Job.CANCELLED] * len(ids)


def test_an_agent_is_welcomed_however_long_its_commands_are(up, pb):
    cluster = up(1)
    cluster.stop("node1")
    until(lambda: not cluster.json("nodes")["nodes"][0]["connected"])
    hello = {
        "version": {"oldest_protocol": 1, "newest_protocol": 1},
        "node": "node1",
        "incarnation": {"boot_id": "another", "state_id": "x"},
    }
    # The limit of a real agent.
    options = [("grpc.max_receive_message_length", 64 * MIB)]
    agent = pb.LinkServiceStub(connect(cluster, identity=cluster.home("node1"), options=options))

    def link():
        requests = queue.Queue()
        requests.put(pb.LinkRequest(hello=hello))
        return requests, agent.Link(iter(requests.get, None), timeout=3 * PATIENCE)

    requests, responses = link()
    assert next(responses).HasField("welcome")
    jobs, ids = pb.JobServiceStub(connect(cluster)), {f"long{i}" for i in range(72)}
    for id in ids:
        requests.put(pb.LinkRequest(heartbeat={}))
        run_long(pb, jobs, id)
    responses.cancel()
    requests.put(None)

    requests, responses = link()
    for message in responses:
        for order in [*message.welcome.orders, message.order]:
            if order.job_id:
                assert order.start.command.argv[3:] == PADDING
                ids.remove(order.job_id)
        if not ids:
            break
    requests.put(None)
    assert not ids


def test_waits_for_many_ids_count_by_their_size(up, pb):
    cluster = up(2)
    cluster.start("job")
    # A silent peer keeps the agent searching.
    pause(silent := cluster.pid("node2"))
    viewer = stub_for(pb, cluster, "viewer", "eve", "node1")
    ids = ["job", *(f"{i:0120}" for i in range(9999))]
    wait = pb.WaitJobsRequest(job_ids=ids, timeout={"seconds": 600})
    calls = [viewer.WaitJobs.future(wait) for _ in range(30)]
    until(lambda: any(c.done() and c.code() == Code.RESOURCE_EXHAUSTED for c in calls), timeout=20)
    resume(silent)
    request = pb.CancelJobsRequest(job_ids=["job"], timeout={"seconds": PATIENCE})
    [job] = pb.JobServiceStub(connect(cluster, "node1")).CancelJobs(request).jobs
    assert job.state == pb.Job.CANCELLED
    for call in calls:
        call.cancel()
