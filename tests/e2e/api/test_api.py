"""The gRPC API, from a client that has nothing but the .proto files."""

import contextlib
import queue
import re
import sqlite3

import grpc
import pytest
from google.protobuf import descriptor_pb2, json_format
from support.api import Code, connect, failure
from support.harness import PATIENCE, allstop, pause, stays


def test_one_call_cancels_and_returns_the_proof(up, pb):
    cluster = up(2)
    devices = cluster.start("job", "daemon", label="run=7")
    jobs = pb.JobServiceStub(connect(cluster))
    request = pb.CancelJobsRequest(label_selector={"run": "7"}, timeout={"seconds": PATIENCE})
    [job] = jobs.CancelJobs(request).jobs
    assert devices.held() == []
    assert job.state == pb.Job.CANCELLED
    assert json_format.ParseDict(cluster.job("job"), pb.Job()) == job


def test_agents_do_not_vouch_for_a_reserved_job_with_no_part_admitted(up, pb):
    cluster = up(1)
    spec = {"nodes": ["node1"], "labels": {"run": "7"}}
    pb.JobServiceStub(connect(cluster)).CreateJob(pb.CreateJobRequest(job_id="job", spec=spec))
    stays(lambda: cluster.node("node1")["connected"], 2)  # The head has had a tick meanwhile.
    cluster("set", "hold", "local", "--for", "10m")  # Once node1 confirms, it has had a renewal.
    cluster.kill("head")
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["the head"]


def test_an_orchestrator_can_reserve_a_job_for_exec_to_fill(up, pb):
    cluster = up(3)
    jobs = pb.JobServiceStub(connect(cluster))
    spec = {"nodes": ["node[1-2]"], "labels": {"run": "7"}}
    jobs.CreateJob(pb.CreateJobRequest(job_id="job", spec=spec))

    def exec_on(node, code=0):
        command = ["--job", "job", "--", "printenv", "ALLSTOP_NODE_RANK", "ALLSTOP_NUM_NODES"]
        return allstop("exec", *command, env=cluster.socket(node), code=code)

    assert "no place for node3" in exec_on("node3", code=125).stderr
    assert exec_on("node2").stdout == "1\n2\n"
    assert exec_on("node1").stdout == "0\n2\n"
    job = cluster.ended("job")
    assert (job["state"], job["spec"]["labels"]) == ("SUCCEEDED", {"run": "7"})


def test_any_client_can_cancel_through_an_agent(up, pb):
    cluster = up(3)
    devices = cluster.start("job", "daemon")
    cluster.kill("head")
    jobs = pb.JobServiceStub(connect(cluster, "node2"))
    assert jobs.CancelJobs(pb.CancelJobsRequest(job_ids=["job"])).relay_node == "node2"
    [job] = jobs.WaitJobs(pb.WaitJobsRequest(job_ids=["job"])).jobs
    assert devices.held() == []
    assert job.state == jobs.GetJob(pb.GetJobRequest(job_id="job")).job.state == pb.Job.CANCELLED
    assert failure(jobs.GetJob, pb.GetJobRequest(job_id="none")) == (Code.NOT_FOUND, None)
    assert failure(jobs.RunJob, pb.RunJobRequest())[0] == Code.UNIMPLEMENTED


def test_a_repeated_request_runs_once_and_a_created_job_can_be_cancelled_first(up, pb, tmp_path):
    cluster = up(1)
    jobs = pb.JobServiceStub(connect(cluster))
    spec = {"nodes": ["node1"]}
    command = {
        "argv": ["sh", "-c", "echo $ALLSTOP_JOB_ID >>ran"],
        "working_directory": str(tmp_path),
    }
    for id in ("a", "a", "b"):
        assert jobs.CreateJob(pb.CreateJobRequest(job_id=id, spec=spec)).job.id == id
    for _ in range(2):
        jobs.RunJob(pb.RunJobRequest(job_id="a", command=command, request_id="1"))
        assert jobs.WaitJobs(pb.WaitJobsRequest(job_ids=["a"])).jobs[0].state == pb.Job.SUCCEEDED
    again = pb.RunJobRequest(job_id="a", command=command, request_id="2")
    assert failure(jobs.RunJob, again) == (Code.ALREADY_EXISTS, None)

    jobs.CancelJobs(pb.CancelJobsRequest(job_ids=["b"], timeout={"seconds": PATIENCE}))
    assert failure(jobs.CancelJobs, pb.CancelJobsRequest(job_ids=["c"])) == (Code.NOT_FOUND, None)
    for id in ("b", "c"):
        late = pb.RunJobRequest(job_id=id, spec=spec, command=command)
        assert failure(jobs.RunJob, late) == (Code.FAILED_PRECONDITION, "JOB_CANCELLED")
    assert (tmp_path / "ran").read_text() == "a\n"


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_a_wait_answers_before_the_deadline_of_its_call(up, pb, daemon):
    cluster = up(2)
    cluster.start("job")
    pause(cluster.pid("node2"))
    jobs = pb.JobServiceStub(connect(cluster, daemon))
    request = pb.CancelJobsRequest(job_ids=["job"], timeout={"seconds": 600})
    [job] = jobs.CancelJobs(request, timeout=2).jobs
    assert [part.outcome for part in job.parts] == [pb.Part.VERIFIED, pb.Part.PENDING]


def test_a_cancel_answers_before_its_deadline_while_the_store_is_slow(up, pb):
    cluster = up(1)
    devices = cluster.start("job")
    jobs = pb.JobServiceStub(connect(cluster))
    jobs.GetJob(pb.GetJobRequest(job_id="job"))
    with contextlib.closing(sqlite3.connect(cluster.home("head") / "state/head.db")) as store:
        store.execute("BEGIN IMMEDIATE")
        assert (
            "slow"
            in jobs.CancelJobs(pb.CancelJobsRequest(job_ids=["job"]), timeout=1.8).store_error
        )
        devices.wait_free()


def test_lists_come_in_pages(up, pb):
    cluster = up(1)
    cluster("set", "create", "big", "--nodes", "n[0001-2500]")
    nodes = pb.NodeServiceStub(connect(cluster))
    request, pages = pb.ListNodesRequest(node_set="big", page_size=5000), []
    while not pages or request.page_token:
        response = nodes.ListNodes(request)
        pages.append([node.name for node in response.nodes])
        request.page_token = response.next_page_token
    assert [len(page) for page in pages[:3]] == [1000, 1000, 500]
    assert sum(pages, []) == [f"n{i:04}" for i in range(1, 2501)]
    assert len(cluster("nodes").stdout.splitlines()) == 3


def test_bad_requests_get_canonical_codes(up, pb):
    cluster = up(1)
    channel = connect(cluster)
    jobs, nodes = pb.JobServiceStub(channel), pb.NodeServiceStub(channel)

    def run(spec=None, **command):
        spec = {"nodes": ["node1"]} | (spec or {})
        return pb.RunJobRequest(job_id="j", spec=spec, command={"argv": ["true"]} | command)

    for method, request in [
        (jobs.RunJob, run(argv=[])),
        (jobs.RunJob, run(argv=["a\0b"])),
        (jobs.RunJob, run(argv=["x" * (2 << 20)])),
        (jobs.RunJob, run(environment={"A=B": "c"})),
        (jobs.RunJob, run(working_directory="relative")),
        (jobs.RunJob, run({"nodes": []})),
        (jobs.RunJob, run({"on_node_lost": 9})),
        (jobs.RunJob, run({"stop_policy": {"grace": {"seconds": 1, "nanos": -1}}})),
        (jobs.CancelJobs, pb.CancelJobsRequest()),
        (jobs.CancelJobs, pb.CancelJobsRequest(job_ids=["j"], timeout={"seconds": -1})),
        (jobs.CancelJobs, pb.CancelJobsRequest(job_ids=["j"], stop_policy={"signal": "NOPE"})),
        (jobs.WaitJobs, pb.WaitJobsRequest()),
        (jobs.ListJobs, pb.ListJobsRequest(page_token="!")),
        (jobs.ListJobs, pb.ListJobsRequest(page_size=-1)),
        (nodes.UpdateNodeSet, pb.UpdateNodeSetRequest(name="local", policy={"action": 9})),
        (nodes.HoldNodeSet, pb.HoldNodeSetRequest(name="local")),
        (channel.unary_unary("/allstop.v1.JobService/GetJob"), b"\xff\xff"),
    ]:
        assert failure(method, request)[0] == Code.INVALID_ARGUMENT, str(request)[:200]
    events = pb.EventServiceStub(channel)
    assert (
        failure(events.StreamEvents, pb.StreamEventsRequest(after_sequence=99))[0]
        == Code.OUT_OF_RANGE
    )
    jobs.RunJob(run())  # None of the above has used the id up.


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_health_and_reflection(up, pb, daemon):
    channel = connect(up(1), daemon)
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # SERVING.
    reflect = channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
    symbol = b"allstop.v1.JobService"
    # list_services, then file_containing_symbol.
    services, files = reflect(iter([b"\x3a\x00", b"\x22" + bytes([len(symbol)]) + symbol]))
    assert symbol in services
    described = descriptor_pb2.FileDescriptorProto()
    pb.CancelJobsRequest.DESCRIPTOR.file.CopyToProto(described)
    assert all(method.name.encode() in files for method in described.service[0].method)


@pytest.mark.parametrize("daemon", ["head", "node1"])
def test_only_an_admin_of_this_cluster_gets_in(up, pb, tmp_path, daemon):
    cluster = up(2)
    devices = cluster.start("job", "plain")
    allstop("init", "--dir", tmp_path / "other", "--head", "localhost")
    address = re.search(r'listen = "(.*)"', cluster.config(daemon).read_text())[1]
    for channel, code in [
        (grpc.insecure_channel(address), Code.UNAVAILABLE),
        (connect(cluster, daemon, identity=False), Code.UNAVAILABLE),
        (connect(cluster, daemon, identity=tmp_path / "other/admin"), Code.UNAVAILABLE),
        (connect(cluster, daemon, identity=cluster.home("node2")), Code.PERMISSION_DENIED),
    ]:
        assert (
            failure(pb.JobServiceStub(channel).CancelJobs, pb.CancelJobsRequest(job_ids=["job"]))[0]
            == code
        )
    assert devices.all_held()


def test_a_node_cannot_pass_for_the_head(up, pb):
    cluster = up(1)
    jobs = pb.JobServiceStub(connect(cluster, "node1", name="head.allstop.internal"))
    assert failure(jobs.GetJob, pb.GetJobRequest(job_id="job"))[0] == Code.UNAVAILABLE


def test_a_node_relays_only_within_its_set(up, pb):
    cluster = up(2)
    cluster("set", "update", "local", "--remove-nodes", "node2")
    devices = cluster.start("job", "plain", nodes=["node1"])
    peers = pb.PeerServiceStub(connect(cluster, "node1", identity=cluster.home("node2")))
    assert (
        failure(peers.Relay, pb.RelayRequest(job_ids=["job"], cancel={}))[0]
        == Code.PERMISSION_DENIED
    )
    assert devices.all_held()


@pytest.mark.parametrize(
    ("node", "protocol", "message"),
    [
        ("node1", 1, "has the certificate of node2"),
        ("node2", 1, "already connected"),
        ("node2", 99, "Allstop 9.9 (link protocols 99 to 99), which cannot talk to Allstop 0."),
    ],
)
def test_the_head_refuses_a_wrong_hello(up, pb, node, protocol, message):
    cluster = up(2)
    hello = {
        "version": {"oldest_protocol": protocol, "newest_protocol": protocol, "release": "9.9"},
        "node": node,
        "incarnation": {"boot_id": "a clone", "state_id": "x"},
    }
    requests = queue.Queue()
    requests.put(pb.LinkRequest(hello=hello))
    link = pb.LinkServiceStub(connect(cluster, identity=cluster.home("node2")))
    with pytest.raises(grpc.RpcError) as caught:
        next(link.Link(iter(requests.get, None)))
    requests.put(None)
    assert message in caught.value.details()
    cluster("run", "--nodes", "node[1-2]", "--", "true")


@pytest.mark.parametrize("server", ["head", "node1"])
def test_a_summary_groups_the_parts_by_how_they_fared(up, pb, server):
    cluster = up(4, ack_timeout="500ms")
    devices = cluster.start("job")
    cluster.kill("node3", *(["head"] if server != "head" else []))
    jobs = pb.JobServiceStub(connect(cluster, server))
    wait = {
        "job_ids": ["job"],
        "timeout": {"seconds": 30},
        "return_when_stalled": True,
        "summary": True,
    }
    for job in (
        jobs.CancelJobs(pb.CancelJobsRequest(**wait)).jobs[0],
        jobs.WaitJobs(pb.WaitJobsRequest(**wait)).jobs[0],
        jobs.GetJob(pb.GetJobRequest(job_id="job", summary=True)).job,
    ):
        assert not job.parts and job.state == pb.Job.CANCELLING
        assert [(group.nodes, group.count, group.first.outcome) for group in job.part_groups] == [
            ("node[1-2,4]", 3, pb.Part.VERIFIED),
            ("node3", 1, pb.Part.UNREACHABLE),
        ]
    assert devices.held() == ["node3"]
