"""The Python client's methods for the whole API, and its durations, times and enums."""

import base64
import os
import re
import sys

import grpc
import pytest
from support.gpus import GIB, GPU_IS_LOST
from support.harness import ROOT, allstop, outcomes, until
from support.python_client import CURRENT, Middleman, states

ON_GPU0 = (0, "compute", GIB)
RUNTIMES = pytest.mark.parametrize(
    ("interpreter", "runtime"),
    [(sys.executable, ""), (CURRENT, ""), (CURRENT, "python")],
    ids=["debian", "current", "pure-python"],
)


def text_of(chunks, node="node1", stream="STDOUT"):
    place = {"node": node, "stream": stream}.items()
    data = [chunk.get("data", "") for chunk in chunks if place <= chunk["position"].items()]
    return b"".join(map(base64.b64decode, data)).decode()


def test_every_rpc_has_a_method_and_every_method_an_asyncio_twin(package, evaluator):
    protos = "".join(path.read_text() for path in (ROOT / "proto/allstop/v1").glob("*.proto"))
    # Enroll is for those who have no certificate yet.
    rpcs = set(re.findall(r"^ *rpc (\w+)", protos, re.M)) - {"Enroll"}
    sources = "".join(path.read_text() for path in (package / "allstop").glob("*.py"))
    assert rpcs and {rpc for rpc in rpcs if not re.search(rf"[\w)]\.{rpc}[(,]", sources)} == set()

    python = evaluator({})
    signature = "str(__import__('inspect').signature(getattr(allstop.{0}, name)))"
    public = "for name in dir(allstop.{0}) if name[0] != '_' and name != 'stub'"
    blocking, twin = (
        python(f"dict((name, {signature}) {public})".format(kind))
        for kind in ("Client", "AsyncClient")
    )
    assert "cancel" in blocking and twin == blocking


@RUNTIMES
def test_enums_print_by_name_and_times_are_pythons_own(
    up, connect, monkeypatch, interpreter, runtime
):
    if not os.path.exists(interpreter):
        pytest.skip(f"needs {interpreter}")
    cluster = up(1)
    devices = cluster.start("job", grace="10m")
    monkeypatch.setenv("TZ", "EAST-2")
    if runtime:
        monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", runtime)
    python = connect(cluster, "timeout=timedelta(minutes=1)", python=interpreter)
    python("bool(job := client.cancel('job', grace=0, timeout=timedelta(minutes=1)).jobs[0])")
    assert devices.held() == []
    shown = "str(job.state), f'{job.parts[0].outcome:>9}', '%s' % job.cause.kind, f'{job.state:d}'"
    assert python(shown) == ["CANCELLED", " VERIFIED", "REQUESTED", "3"]
    assert python("repr([job.state, v1.Job.FAILED])") == "[CANCELLED, FAILED]"
    assert python("job.state == v1.Job.CANCELLED == 3 and job.state in {3}") is True
    assert python("v1.Job.State.Name(v1.Job(state=job.state).state)") == "CANCELLED"
    assert python("str(pickle.loads(pickle.dumps((job, job.state)))[1])") == "CANCELLED"
    assert python("str(v1.Job.FromString(bytes([16, 99])).state)") == "99"

    spec = (
        "v1.JobSpec(nodes=['node1'], time_limit=timedelta(seconds=1), stop_policy={'grace': .25})"
    )
    job = python(f"client.run('limited', {spec}, v1.Command(argv=['sleep', '600']))")
    assert (job["spec"]["timeLimit"], job["spec"]["stopPolicy"]["grace"]) == ("1s", "0.250s")
    assert python("str(client.wait('limited', timeout=60).cause.kind)") == "TIME_LIMIT"
    hooks = python("v1.Command(resources=[{'hooks': {'timeout': 2}}])")["resources"]
    assert hooks == [{"hooks": {"timeout": "2s"}}]
    assert python("v1.StopPolicy(grace=0)") == {"grace": "0s"}
    for wrong in ("-1", "math.inf", "math.nan"):
        assert python(f"v1.StopPolicy(grace={wrong})")["raised"] == "ValueError"
    for time in (
        "datetime(2030, 1, 1, 2, 0, 0, 5)",
        "datetime(2030, 1, 1, 0, 0, 0, 5, timezone.utc)",
    ):
        assert python(f"v1.Event(time={time})") == {"time": "2030-01-01T00:00:00.000005Z"}


def test_jobs_are_reserved_adopted_added_to_and_confirmed(up, connect, background, tmp_path):
    cluster = up(1)
    python = connect(cluster)
    assert python("client.create('job', v1.JobSpec(nodes=['node1']))")["state"] == "RUNNING"
    script = "trap 'touch noticed' USR1; touch ready; while :; do sleep 0.1; done"
    command = f"v1.Command(argv=['sh', '-c', {script!r}], working_directory='{tmp_path}')"
    python(f"client.run('job', None, {command})")
    until((tmp_path / "ready").exists)
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    assert python("client.signal('job', 'USR1')")["results"][0]["signalledCount"] == 1
    until((tmp_path / "noticed").exists)
    python("client.attach('job', v1.Resource(hooks=v1.Hooks(check='exit 127')), nodes='node1')")
    cluster("cancel", "job", code=4)
    python("client.confirm_gone('job', 'I have looked')")
    assert outcomes(cluster.ended("job")) == {"node1": "ATTESTED"}

    device = tmp_path / "device"
    pid = background("sh", "-c", f"exec 3>{device}; flock 3; echo; exec sleep 600")
    python(f"client.adopt('adopted', v1.JobSpec(nodes=['node1']), {pid})")
    [holder] = python(f"client.list_holders(devices='{device}')")["holders"]
    assert (holder["pid"], holder["jobId"]) == (pid, "adopted")
    assert states(python("client.cancel('adopted')")) == {"adopted": "CANCELLED"}
    assert python(f"client.list_holders(devices='{device}')") == {}


def test_sets_are_defined_held_and_fenced(up, connect):
    cluster = up(3, fallback="stop", scope="failed-nodes", fence_delay=0)
    python = connect(cluster)
    python("setattr(allstop._session, 'PAGE_SIZE', 1)")
    policy = "v1.FallbackPolicy(lease=timedelta(minutes=2), ack_timeout=7)"
    python(f"client.create_node_set('spare', 'spare[1-2]', policy={policy})")
    python("client.add_nodes('spare', ['spare3', v1.Member(name='spare4', instance_id='i-4')])")
    python("client.remove_nodes('spare', 'spare[2-3]')")
    python("client.update_node_set('spare', policy=v1.FallbackPolicy(ack_timeout=8))")
    spare = python("client.get_node_set('spare')")
    assert (spare["policy"]["lease"], spare["policy"]["ackTimeout"]) == ("120s", "8s")
    assert [member["instanceId"] for member in spare["members"]] == ["spare1", "i-4"]
    assert python("[one.name for one in client.list_node_sets()]") == ["local", "spare"]
    (device := cluster.work / "device").touch()
    assert set(python(f"client.list_holders(devices='{device}')")["errors"]) == {"spare1", "spare4"}
    python("client.confirm_off('spare1', 'it was never bought')")
    assert [event["nodes"] for event in cluster.events("NODE_ATTESTED")] == ["spare1"]
    assert python("client.delete_node_set('spare')") is None
    assert python("client.get_node_set('spare')")["code"] == "NOT_FOUND"

    assert "holdEndTime" in python("client.hold('local', timedelta(minutes=5))")["nodeSet"]
    assert "holdEndTime" not in python("client.hold('local', 0)")["nodeSet"]
    assert list(python("client.diagnose()")["protection"]) == ["local"]
    assert python("client.resume_fencing()") == []
    assert python("client.take_over('node1')") is None

    devices = cluster.start("job", nodes=["node2"])
    assert python("client.fence('local', nodes=[])")["raised"] == "ValueError"
    assert len(python("client.fence('local', dry_run=True)")["nodes"]) == 3
    assert (cluster.power(), devices.held()) == (["on"] * 3, ["node2"])
    [node] = python("client.fence('local', nodes='node2', timeout=timedelta(minutes=1))")["nodes"]
    assert (node["power"], devices.held()) == ("STOPPED", [])
    assert cluster.power() == ["on", "stopped", "on"]


def test_access_is_given_and_taken(up, connect, tmp_path):
    cluster = up(1)
    python = connect(cluster)
    made = python("client.create_token(v1.Principal.VIEWER, 'ada', reusable=True, ttl=600)")
    address = f"127.0.0.1:{made['enrollmentPort']}"
    allstop("login", address, made["text"], "--dir", tmp_path / "ada")
    python(f"bool(ada := allstop.Client('{tmp_path}/ada/client.toml'))")
    assert "BEGIN CERTIFICATE" in python("ada.renew_certificate().certificate")
    assert python("ada.list_tokens()")["code"] == "PERMISSION_DENIED"
    assert made["token"]["id"] in python("[token.id for token in client.list_tokens()]")
    assert python(f"client.revoke_token('{made['token']['id']}')")["revoked"]
    assert "ada" in python("[one.name for one in client.list_certificates()]")
    assert (
        python("client.revoke_certificates(client='ada', node='node1')")["raised"] == "ValueError"
    )
    assert python("client.revoke_certificates(client='ada')") is None
    assert python("ada.list_jobs()")["raised"] == "CallError"


def start_talker(cluster, nodes="node1"):
    """Writes two lines and an error, and a third line once the file `more` exists."""
    script = "echo oops >&2; echo one; echo two; until [ -e more ]; do sleep 0.05; done"
    cluster.shell("job", f"{script}; echo three", nodes)
    until(lambda: "two" in cluster("logs", "job").stdout)


def test_logs_go_on_where_they_were_after_a_restart(up, connect):
    cluster = up(2)
    start_talker(cluster, "node[1-2]")
    python = connect(cluster)
    python("bool(logs := client.logs('job', follow=True))")
    chunks = []
    while text_of(chunks) != "one\ntwo\n":
        chunks.append(python("next(logs)"))
    cluster.kill("head")
    (cluster.work / "more").touch()
    python.send("list(logs)")
    cluster.restart("head")
    chunks += python.receive()
    for node in cluster.nodes:
        assert text_of(chunks, node) == "one\ntwo\nthree\n"
        assert text_of(chunks, node, "STDERR") == "oops\n"
    start = "v1.LogPosition(node='node2', stream=v1.LogPosition.STDOUT, offset=4)"
    rest = python(f"list(client.logs('job', nodes='node2', start_positions=[{start}]))")
    assert (text_of(rest, "node1"), text_of(rest, "node2")) == ("", "two\nthree\n")


def test_a_tail_and_a_time_limit_logs_and_events(up, connect):
    cluster = up(1)
    start_talker(cluster)
    python = connect(cluster)
    python("bool(logs := client.logs('job', follow=True, tail=0))")
    assert [python("len(next(logs).data)") for _ in ("STDOUT", "STDERR")] == [0, 0]
    cluster.kill("head")
    python("bool(now := datetime.now())")
    python.send("list(logs)")
    cluster.restart("head")
    (cluster.work / "more").touch()
    chunks = python.receive()
    assert (text_of(chunks), text_of(chunks, stream="STDERR")) == ("three\n", "")
    cluster.ended("job")
    assert text_of(python("list(client.logs('job', tail=1))")) == "three\n"
    chunks = python("list(client.logs('job', since=now, timestamps=True))")
    assert text_of(chunks) == "three\n"
    assert all("time" in chunk for chunk in chunks if "data" in chunk)
    kinds = python("[str(event.kind) for event in client.events(job_id='job', since=now)]")
    assert "JOB_CREATED" not in kinds and kinds[-1] == "JOB_ENDED"


@pytest.mark.parametrize("head", ["up", "away"])
def test_a_filter_cancels_only_what_meets_every_condition(up, connect, head):
    cluster = up(2, lease="10m")
    places = {"a": ("node1", "run=7"), "b": ("node2", "run=7"), "c": ("node2", "run=8")}
    devices = {id: cluster.start(id, nodes=[node], label=run) for id, (node, run) in places.items()}
    python = connect(cluster)
    assert python("[job.id for job in client.list_jobs(nodes='node2', owners='admin')]") == [
        "b",
        "c",
    ]
    assert python("client.list_jobs(older_than=timedelta(hours=1))") == []
    if head == "away":
        cluster.kill("head")

    def alive():
        return [id for id in devices if devices[id].all_held()]

    for empty in ("nodes=[]", "owners=[]", "states=[]", "node_set=''", "labels={}"):
        assert python(f"client.cancel({empty}, older_than=0)")["raised"] == "ValueError"
    assert python("client.cancel('a', nodes='node1')")["raised"] == "ValueError"
    for unknown, unsearched in [
        ("nodes='node[09-10],x'", ["node09", "node10", "x"]),
        ("node_set='typo'", ["the set typo"]),
    ]:
        if head == "up":
            assert python(f"client.cancel({unknown})")["code"] == "NOT_FOUND"
        else:
            assert python(f"client.cancel({unknown}, timeout=2)")["unsearched_nodes"] == unsearched
    for nothing in ("owners='ada'", "older_than=3600", "states=[v1.Job.CANCELLING]"):
        assert "jobs" not in (answer := python(f"client.cancel({nothing})"))
        assert "raised" not in answer
    assert states(python("client.cancel(all=True, dry_run=True)")) == dict.fromkeys(
        "abc", "RUNNING"
    )
    assert alive() == ["a", "b", "c"]
    answer = python("client.cancel(labels={'run': '7'}, nodes='node[2]')")
    assert (states(answer), alive()) == ({"b": "CANCELLED"}, ["a", "c"])
    answer = python("client.cancel(node_set='local', owners='admin', older_than=0)")
    assert (states(answer), alive()) == (dict.fromkeys("ac", "CANCELLED"), [])


def test_a_filter_is_not_answered_while_a_node_cannot_be_searched(up, connect):
    cluster = up(2)
    hidden = cluster.start("hidden", nodes=["node2"])
    cluster.kill("head", "node2")
    python = connect(cluster)
    left = python("client.cancel(all=True, dry_run=True, timeout=0)")
    assert (left["code"], left["reason"]) == ("UNAVAILABLE", "SEARCH_INCOMPLETE")
    left = python("client.cancel(all=True, timeout=1)")
    assert (left["raised"], left["unsearched_nodes"]) == ("NotGone", ["node2"])
    assert hidden.all_held()


def test_a_cancel_by_state_whose_answer_is_lost_still_waits_for_proof(up, connect, request):
    cluster = up(1)
    devices = cluster.start("job", grace="10m")
    middleman = Middleman(cluster)
    request.addfinalizer(lambda: middleman.server.stop(None))
    python = connect(cluster)
    middleman.failures = [None, (grpc.StatusCode.RESOURCE_EXHAUSTED, "")]
    left = python("client.cancel(states=[v1.Job.RUNNING], timeout=3)")
    assert (left["raised"], states(left)) == ("NotGone", {"job": "CANCELLING"})
    assert (devices.held(), middleman.failures) == (["node1"], [])
    python("client.cancel('job', grace=0)")


def test_drained_nodes_take_no_jobs_until_they_are_resumed(up, connect):
    cluster = up(3)
    devices = cluster.start("job", nodes=["node1", "node2"])
    neighbour = cluster.start("neighbour", nodes=["node3"])
    python = connect(cluster)
    run = "client.run('later', v1.JobSpec(nodes=['node2']), v1.Command(argv=['true']))"
    [node] = python("client.drain('node2', 'bad fan')")
    assert (node["drain"]["reason"], python(run)["reason"]) == ("bad fan", "NODE_DRAINED")
    assert devices.all_held()
    assert len(python("client.drain(iter(['node2']), 'bad fan', cancel=True)")) == 1
    assert (devices.held(), neighbour.held()) == ([], ["node3"])
    assert "drain" not in python("client.resume('node2')")[0]
    assert python(run)["id"] == "later"


def test_an_attempt_starts_only_when_the_one_before_is_gone(up, connect, tmp_path):
    cluster = up(1)
    python = connect(cluster)

    def run(number, script, options=""):
        attempt = f"v1.Attempt(name='try', number={number})"
        spec = f"v1.JobSpec(nodes=['node1'], attempt={attempt}, stop_policy={{'grace': 600}})"
        command = f"v1.Command(argv=['sh', '-c', {script!r}], working_directory='{tmp_path}')"
        return f"client.run('try.{number}', {spec}, {command}, {options})"

    wait = "until [ -e saved ]; do sleep 0.05; done"
    python(run(1, f"trap '' TERM; exec 3>gpu; flock 3; touch ready; {wait}"))
    until((tmp_path / "ready").exists)
    assert python(run(2, "flock -n gpu true", "timeout=0.5"))["reason"] == "EARLIER_ATTEMPT"
    python.send(run(2, "flock -n gpu true"))
    assert cluster.job("try.1")["state"] == "CANCELLING"
    (tmp_path / "saved").touch()
    assert python.receive()["id"] == "try.2"
    assert cluster.ended("try.2")["state"] == "SUCCEEDED"


def test_free_gpus_returns_only_if_every_node_is_free(up, connect, driver):
    first = driver.stranger("first", ON_GPU0)
    cluster = up(1)
    python = connect(cluster)
    python("bool(seen := client.free_gpus('node1', dry_run=True))")
    assert python("str(seen[0].verdict), [stray.pid for stray in seen[0].strays]") == [
        "HELD",
        [first],
    ]
    held = python("client.free_gpus('node1', only=[])")
    assert (held["raised"], held["text"]) == ("NotFree", f"node1 is HELD (pid {first} on gpu0)")
    assert driver.holders() == {first}

    second = driver.stranger("second", ON_GPU0)
    assert python("client.free_gpus('node1', only=seen[0].strays)")["raised"] == "NotFree"
    assert driver.holders() == {second}
    [result] = python("client.free_gpus('node1', stop_policy=v1.StopPolicy(grace=0.1))")
    assert (result["verdict"], driver.holders()) == ("FREE", set())
    driver.fail("nvml", GPU_IS_LOST)
    [result] = python("client.free_gpus('node1')")["results"]
    assert result["verdict"] == "UNKNOWN"
