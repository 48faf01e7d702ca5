"""The Python client, against real clusters."""

import os
import re
import shutil
import sys

import grpc
import pytest
from support.client_config import hide_a_set, strip_client_config
from support.faults import StalledMount
from support.harness import allstop, kill, pause
from support.python_client import CURRENT, Middleman, states

Code = grpc.StatusCode


def reusable(job):
    return [part["node"] for part in job["parts"] if part.get("reusable")]


def failure(answer):
    return answer["raised"], answer["code"], answer["reason"]


def test_only_proof_makes_a_cancel_or_a_wait_return(up, connect):
    cluster = up(2)
    devices = cluster.start("job", grace="10m")
    python = connect(cluster)
    left = python("client.wait('job', timeout=0.1)")
    assert (left["raised"], states(left)) == ("WaitTimeout", {"job": "RUNNING"})
    assert left["text"] == "job is still running"
    kinds = "allstop.Error, TimeoutError, allstop.NotGone"
    assert python(f"[issubclass(allstop.WaitTimeout, k) for k in ({kinds})]") == [True, True, False]
    left = python("client.cancel('job', 'typo', timeout=0)")
    assert (left["raised"], states(left)) == ("NotGone", {"job": "CANCELLING"})
    assert left["text"] == "job is not known to be gone on node1, node2"
    left = python("client.wait('job', timeout=timedelta(milliseconds=100))")
    assert (left["raised"], states(left)) == ("NotGone", {"job": "CANCELLING"})
    assert devices.all_held()

    at_once = "v1.StopPolicy(grace={})"
    missing = python(f"client.cancel('job', 'typo', stop_policy={at_once})")
    assert devices.held() == []
    assert (missing["code"], missing["message"]) == ("NOT_FOUND", "no such job: typo")
    assert reusable(python("client.cancel('job').jobs[0]")) == cluster.nodes
    assert python("client.wait('job', timeout=math.inf)")["state"] == "CANCELLED"
    assert python("client.cancel(labels={'run': 'none'})") == {}
    late = python("client.run('typo', v1.JobSpec(nodes=['node1']), v1.Command(argv=['true']))")
    assert failure(late) == ("CallError", "FAILED_PRECONDITION", "JOB_CANCELLED")
    assert python("client.get('no such id')")["code"] == "INVALID_ARGUMENT"
    for misuse in ("cancel()", "cancel(labels={})", "cancel('job', timeout=math.nan)"):
        assert python(f"client.{misuse}")["raised"] == "ValueError"
    python("client.close()")
    assert python("client.get('job')")["text"] == "the client is closed"


def test_a_survivor_is_not_gone(up, connect, tmp_path):
    cluster = up(1, kill_timeout="100ms")
    mount = StalledMount(tmp_path / "stalled")
    try:
        cluster.shell("job", "exec stat stalled/file", grace="0")
        mount.catch()
        python = connect(cluster)
        cluster("cancel", "job", code=5)
        [job] = python("client.cancel('job', timeout=0.1)")["jobs"]
        assert (job["parts"][0]["outcome"], reusable(job)) == ("STUCK", [])
        python.send("client.cancel('job')")
    finally:
        mount.release()
    assert states(python.receive()) == {"job": "CANCELLED"}


@pytest.mark.parametrize(
    ("fault", "interpreter"),
    [(kill, sys.executable), (pause, sys.executable), (kill, CURRENT)],
    ids=["dead", "hung", "dead-on-current"],
)
def test_it_turns_to_the_agents_when_the_head_is_gone(up, connect, fault, interpreter):
    if not os.path.exists(interpreter):
        pytest.skip(f"needs {interpreter}")
    cluster = up(2)
    devices = cluster.start("job", "daemon", label="run=7")
    neighbour = cluster.start("neighbour", "plain")
    python = connect(cluster, python=interpreter)
    assert python("client.get('job')")["state"] == "RUNNING"
    fault(cluster.pid("head"))
    answer = python("client.cancel(labels={'run': '7'}, timeout=6)")
    assert (devices.held(), neighbour.held()) == ([], cluster.nodes)
    assert (states(answer), reusable(answer["jobs"][0])) == ({"job": "CANCELLED"}, [])
    assert answer["relayNode"] in cluster.nodes
    if fault is kill:
        assert python("client.wait('job', timeout=5)")["state"] == "CANCELLED"
        assert python("client.get('neighbour')")["state"] == "RUNNING"
        assert python("client.get('none')")["code"] == "NOT_FOUND"
        assert python("client.cancel('none')")["code"] == "NOT_FOUND"


def test_it_shares_its_memory_of_the_agents_with_the_cli(up, connect):
    cluster = up(1)
    [agent] = strip_client_config(cluster)
    cache = cluster.dir / "new-cache"
    devices = cluster.start("job")
    [book] = cache.iterdir()
    by_cli = book.read_text()
    book.unlink()
    python = connect(cluster, "timeout=0")
    python("client.list_nodes()")
    assert {file: file.read_text() for file in cache.iterdir()} == {book: by_cli}

    cluster.kill("head")
    assert python("allstop.Client().get('job')")["state"] == "RUNNING"
    book.unlink()
    assert "no agent's address is known" in python("client.cancel('job', timeout=0)")["text"]
    assert devices.all_held()
    assert states(python(f"allstop.Client(agents=['{agent}']).cancel('job')"))
    assert devices.held() == []


def test_a_silent_peer_is_never_taken_for_gone(up, connect):
    cluster = up(2)
    both = cluster.start("both", label="run=7")
    hidden = cluster.start("hidden", nodes=["node2"], label="run=7")
    cluster.kill("head", "node2")
    python = connect(cluster, "timeout=0")
    left = python("client.cancel(labels={'run': '7'}, timeout=1)")
    assert (left["raised"], left["unsearched_nodes"]) == ("NotGone", ["node2"])
    assert states(left) == {"both": "CANCELLING"}
    assert python("client.cancel(labels={'run': '8'}, timeout=0)")["raised"] == "NotGone"
    for call in ("get('hidden')", "cancel('hidden', timeout=0)"):
        assert failure(python(f"client.{call}")) == (
            "CallError",
            "UNAVAILABLE",
            "SEARCH_INCOMPLETE",
        )
    both["node1"].wait_free()
    assert both.held() == hidden.held() == ["node2"]

    python.send("client.cancel(labels={'run': '7'})")
    cluster.restart("node2")
    assert "raised" not in python.receive()
    assert both.held() == hidden.held() == []


def test_every_set_is_searched_and_a_silent_one_is_named(up, connect):
    cluster = up(3)
    cluster("set", "update", "local", "--remove-nodes", "node[2-3]")
    for node in ("node2", "node3"):
        cluster("set", "create", node, "--nodes", node)
    devices = [cluster.start(node, nodes=[node], label="run=7") for node in cluster.nodes]
    silent = cluster.node("node3")["agentAddress"]
    cluster.kill("head", "node3")
    python = connect(cluster)
    left = python("client.cancel(labels={'run': '7'}, timeout=0)")
    devices[0].wait_free()
    devices[1].wait_free()
    assert [device.held() for device in devices] == [[], [], ["node3"]]
    assert (left["raised"], left["unsearched_nodes"]) == ("NotGone", [silent])
    assert sorted(states(left)) == ["node1", "node2"]
    assert python("client.cancel('node1', 'node3', timeout=0)")["raised"] == "NotGone"
    assert python("client.cancel('node3', timeout=0)")["reason"] == "SEARCH_INCOMPLETE"
    assert states(python("client.cancel('node1')")) == {"node1": "CANCELLED"}


def test_a_set_of_which_no_agent_is_known_does_not_count_as_searched(up, connect):
    cluster = up(2)
    devices = hide_a_set(cluster)
    left = connect(cluster)("client.cancel(labels={'run': '7'}, timeout=0)")
    assert (left["raised"], left["unsearched_nodes"]) == ("NotGone", ["other node sets"])
    assert devices.all_held()


def test_lists_are_paged_and_events_resume_after_a_restart(up, connect):
    cluster = up(1)
    python = connect(cluster)
    python("setattr(allstop._session, 'PAGE_SIZE', 2)")
    cluster("set", "create", "spare", "--nodes", "spare[1-4]")
    create = "client.stub(v1.JobServiceStub).CreateJob"
    request = "v1.CreateJobRequest(job_id=id, spec={'nodes': ['node1'], 'labels': {'id': id}})"
    python(f"[{create}({request}) for id in 'abcde']")
    assert python("[job.id for job in client.list_jobs()]") == list("abcde")
    assert python("[job.id for job in client.list_jobs(labels={'id': 'd'})]") == ["d"]
    assert python("client.list_jobs(states=[v1.Job.FAILED])") == []
    assert python("len(client.list_nodes()), len(client.list_nodes(node_set='spare'))") == [5, 4]

    before = python("[event.sequence for event in client.events()]")
    python("bool(events := client.events(follow=True))")
    assert python(f"[next(events).sequence for _ in range({len(before)})]") == before
    cluster.kill("head")
    python.send("next(events)")
    cluster.restart("head")
    cluster("cancel", "c")
    assert int(python.receive()["sequence"]) == before[-1] + 1
    kinds = [event["kind"] for event in python("list(client.events(job_id='c'))")]
    assert kinds == ["JOB_CREATED", "JOB_CANCELLING", "JOB_ENDED"]
    assert python("list(client.events(after_sequence=10**6))")["code"] == "OUT_OF_RANGE"


def test_it_retries_what_may_pass_and_starts_a_job_once(up, connect, request, tmp_path):
    cluster = up(1)
    devices = cluster.start("job")
    middleman = Middleman(cluster)
    request.addfinalizer(lambda: middleman.server.stop(None))
    python = connect(cluster)
    command = f"v1.Command(argv=['sh', '-c', 'echo once >>{tmp_path}/ran'])"
    run = f"client.run('once', v1.JobSpec(nodes=['node1']), {command})"

    middleman.failures = [(Code.UNAVAILABLE, ""), (Code.RESOURCE_EXHAUSTED, "")]
    assert python(run)["id"] == "once"
    assert middleman.requests == middleman.requests[:1] * 3
    assert python(run)["code"] == "ALREADY_EXISTS"
    assert python("client.wait('once', timeout=60)")["state"] == "SUCCEEDED"
    assert (tmp_path / "ran").read_text() == "once\n"

    middleman.failures = [(Code.UNAVAILABLE, "STORE_FAILED")]
    assert failure(python("client.get('job')")) == ("CallError", "UNAVAILABLE", "STORE_FAILED")
    middleman.failures = [(Code.RESOURCE_EXHAUSTED, "")] * 2
    answer = python("client.cancel('job')")
    assert (states(answer), answer.get("relayNode")) == ({"job": "CANCELLED"}, None)
    assert (devices.held(), middleman.failures) == ([], [])


def test_certificates_are_read_again(up, connect):
    cluster = up(1)
    python = connect(cluster, "timeout=0")
    admin = cluster.dir / "admin"
    saved = shutil.copytree(admin, cluster.work / "saved")
    assert python("client.list_jobs()") == []
    shutil.copy(cluster.home("node1") / "key.pem", admin)
    # Halfway through a renewal, which is worth a retry.
    assert failure(python("client.list_jobs()")) == ("CallError", "UNAVAILABLE", "")
    shutil.copy(cluster.home("node1") / "cert.pem", admin)
    assert python("client.list_jobs()")["code"] == "PERMISSION_DENIED"
    (admin / "cert.pem").write_text("")
    assert python("client.list_jobs()")["raised"] == "ConfigError"
    shutil.copytree(saved, admin, dirs_exist_ok=True)
    assert python("client.list_jobs()") == []


def test_the_config_is_found_and_read_as_the_cli_does(up, evaluator, tmp_path):
    cluster = up(1)
    clean = (cluster.dir / "client.toml").read_text()
    path = tmp_path / "home/.config/allstop/client.toml"
    path.parent.mkdir(parents=True)
    (path.parent / "admin").symlink_to(cluster.dir / "admin")
    untidy = "\ufeff" + clean.replace('head = "', 'head = " ').replace("\n", " \r\n")
    path.write_bytes(untidy.encode())
    env = {"HOME": str(tmp_path / "home"), "XDG_CONFIG_HOME": "", "ALLSTOP_CONFIG": ""}
    allstop("nodes", env=env)
    python = evaluator(env)
    nodes = "[node.name for node in allstop.Client().list_nodes()]"
    assert python(nodes) == ["node1"]

    for content, complaint in [
        (clean.encode("utf-16"), "not UTF-8"),
        (b"\nhead = ", f"{path}: "),
        (b"x = " + b"[" * 500_000, "deeper than the limit of 32"),
        (b"# it's\n" + b"a." * 500_000 + b"a = 1", f"{path}:2: this is nested deeper"),
        (b"x = '%s' # %s" % (b"." * 40, b"[" * 40), "the key head is missing"),
        (clean.replace("admin/key.pem", "/dev/zero").encode(), "larger than the limit of 1 MiB"),
        (re.sub(r"head = .*", "", clean).encode(), "the key head is missing"),
        (re.sub(r"head = .*", 'head = "x"', clean).encode(), "write it as host:port"),
        (re.sub(r"agents = .*", 'agents = "x:1"', clean).encode(), "expected a list"),
        (clean.replace("admin/key", "lost/key").encode(), "lost/key.pem: No such file"),
    ]:
        path.write_bytes(content)
        answer = python(nodes)
        assert answer["raised"] == "ConfigError" and complaint in answer["text"]

    setting = "__import__('os').environ.update"
    (tmp_path / "allstop").symlink_to(cluster.dir)
    python(f"{setting}(XDG_CONFIG_HOME='{tmp_path}')")
    assert python(nodes) == ["node1"]
    python(f"{setting}(ALLSTOP_CONFIG='{tmp_path}/absent.toml')")
    assert "absent.toml" in python(nodes)["text"]
    assert python(f"allstop.Client('{cluster.dir}/client.toml').list_jobs()") == []


@pytest.mark.parametrize("fault", [kill, pause])
def test_calls_and_events_follow_the_head_that_leads(up, etcd, connect, fault):
    cluster = up(1, heads=2, **etcd().options)
    devices = cluster.start("job")
    python = connect(cluster)
    before = python("[event.sequence for event in client.events()]")
    python("bool(events := client.events(follow=True))")
    assert python(f"[next(events).sequence for _ in range({len(before)})]") == before
    fault(cluster.pid(cluster.leader()))
    assert python("[job.id for job in client.list_jobs()]") == ["job"]
    event = python("next(events)")
    assert (int(event["sequence"]), event["kind"]) == (before[-1] + 1, "HEAD_ELECTED")
    answer = python("client.cancel('job')")
    assert (states(answer), devices.held()) == ({"job": "CANCELLED"}, [])
    assert "relayNode" not in answer
