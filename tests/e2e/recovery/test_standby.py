"""Several heads on a real etcd."""

import json
import re
import shutil
import subprocess
import time
from datetime import datetime

import pytest
from support.api import Code, connect, failure
from support.etcd import set_leader_lease
from support.fencing import Lab, hang_and_cancel, use_provider
from support.harness import (
    BIN,
    PATIENCE,
    STUBBORN,
    Device,
    allstop,
    kill,
    outcomes,
    pause,
    resume,
    stays,
    until,
)
from support.network import Network, NetworkCluster


@pytest.fixture
def heads(up, etcd):
    """heads(nodes, **flags) starts two heads that fail over quickly."""

    def start(nodes, members=1, **options):
        store = etcd(members)
        cluster = up(nodes, **{"heads": 2} | store.options | options)
        cluster.etcd = store
        cluster.stop(*cluster.heads)
        set_leader_lease(cluster)
        cluster.restart("head")
        return cluster

    return start


def successor(cluster, old):
    until(lambda: cluster.leader() != old)
    return cluster.leader()


def all_reusable(cluster):
    return all(node["reusable"] for node in cluster.json("nodes")["nodes"])


@pytest.mark.parametrize("fault", [kill, pause])
def test_at_default_settings_a_standby_leads_within_10_s_and_no_job_is_touched(up, etcd, fault):
    cluster = up(2, heads=3, fallback="terminate", **etcd(3).options)
    devices = cluster.start("job", "plain")
    old = cluster.status()["head"]
    fault(old["pid"])
    lost_at = time.monotonic()
    assert cluster.json("list")["jobs"][0]["state"] == "RUNNING"
    assert time.monotonic() - lost_at < 10
    assert cluster.status()["head"]["address"] != old["address"]
    until(lambda: all_reusable(cluster))
    assert time.monotonic() - lost_at < 12
    assert devices.all_held()
    assert len(cluster.events("HEAD_ELECTED")) == 2
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}
    assert devices.held() == []
    assert cluster.power() == ["on", "on"]


def test_a_standby_finishes_a_cancel(heads):
    cluster = heads(2)
    devices = cluster.start("job")
    cluster.kill(*cluster.nodes)  # So only etcd knows of the cancel.
    assert cluster.json("cancel", "job", "--detach")["storeError"] == ""
    cluster.kill(cluster.leader())
    assert devices.all_held()
    cluster.restart(*cluster.nodes)
    devices.wait_free()
    assert cluster.ended("job")["state"] == "CANCELLED"


def test_a_standby_finishes_a_fence(heads):
    cluster = heads(2)
    lab = Lab(cluster, "--fallback", "stop")
    lab.fail("off", "throttled")
    devices = hang_and_cancel(cluster, "node2")
    until(lambda: lab.count("stop node2"))
    cluster.kill(cluster.leader())
    lab.mend()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED", "node2": "FENCED"}
    assert devices.held() == []
    until(lambda: cluster.power() == ["stopped", "stopped"])
    assert len(cluster.events("FENCE_STARTED")) == 1


def test_a_head_that_was_paused_and_deposed_powers_nothing_off_and_stands_by(heads):
    cluster = heads(1)
    lab = Lab(cluster, "--fallback", "stop")
    lab.fail("off", "throttled")
    hang_and_cancel(cluster, "node1")
    until(lambda: lab.count("stop node1"))
    old = cluster.leader()
    pid = cluster.pid(old)
    pause(pid)
    new = successor(cluster, old)
    cluster("set", "update", "local", "--fallback", "kill-jobs")
    lab.mend()
    resume(pid)
    until(lambda: "standing by" in cluster.log(old).read_text().split("stepping down")[-1])
    stays(lambda: cluster.power() == ["on"], 1)
    assert cluster.json("set", "show", "local")["nodeSet"]["policy"]["action"] == "KILL_JOBS"

    cluster.kill(new)
    assert cluster.leader() == old
    assert cluster.pid(old) == pid


@pytest.mark.parametrize("end", ["deposed", "stopped"])
def test_a_power_off_program_ends_with_the_term_of_its_head(heads, end):
    cluster = heads(1)
    program = Device(cluster.work / "program")
    keys = {"type": "command", "timeout": "10m", "status": ["sh", "-c", "echo on", "{instance}"]}
    keys["off"] = [str(STUBBORN), "deaf-worker", str(program.path), "{instance}"]
    use_provider(cluster, keys, cluster.nodes, "--fallback", "stop")
    hang_and_cancel(cluster, "node1")
    until(lambda: program.lines("ready"))
    leader = cluster.leader()
    cluster.kill(*(head for head in cluster.heads if head != leader))
    cluster.etcd.kill("etcd1") if end == "deposed" else cluster.stop(leader)
    program.wait_free()


def test_an_unknown_id_is_not_called_safe_while_its_cancel_cannot_be_stored(up, etcd):
    store = etcd()
    cluster = up(1, **store.options)
    pause(store.processes["etcd1"].pid)
    assert "one may still start" in cluster("cancel", "late", code=1).stderr


def test_a_standby_that_could_not_take_over_shows(heads):
    cluster = heads(1)
    cluster("doctor")
    leader = cluster.leader()
    [standby] = set(cluster.heads) - {leader}
    lacking = cluster.config(standby).read_text().replace("[providers.local]", "[providers.other]")
    cluster.kill(standby)
    findings = cluster.json("doctor", code=1)["findings"]
    assert [f["check"] for f in findings if f["severity"] == "FAILURE"] == ["heads"]
    cluster.config(standby).write_text(lacking)
    cluster.restart("head")
    until(lambda: "lacks the provider local" in cluster.log(standby).read_text())


def test_a_head_with_another_ca_does_not_stand(site, etcd):
    options = {"hosts": "127.0.0.2,127.0.0.1", "flags": ["--etcd", etcd().options["etcd"]]}
    first = site(listen="127.0.0.1", **options)
    first("nodes")
    first.stop("head")
    home = first.dir.with_name("second")
    init = ["init", "--dir", home, "--state-dir", home / "state"]
    allstop(*init, "--head", options["hosts"], *options["flags"])
    command = [BIN / "allstop-head", "--config", home / "head/head.toml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, "have another CA" in done.stderr) == (1, True)


@pytest.mark.parametrize("fault", [kill, pause])
def test_waits_logs_and_events_resume(heads, fault):
    cluster = heads(1)
    script = "echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 7"
    command = ["run", "--job", "job", "--nodes", "node1", "--", "sh", "-c", script]
    run = cluster.spawn(*command, cwd=cluster.work)
    assert run.stdout.readline() == "before\n"
    wait = cluster.spawn("wait", "job")
    events = cluster.spawn("-o", "json", "events", "--follow")
    seen = [json.loads(events.stdout.readline())["event"]]
    old = cluster.leader()
    fault(cluster.pid(old))
    successor(cluster, old)
    (cluster.work / "go").touch()
    assert (run.wait(PATIENCE), wait.wait(PATIENCE)) == (7, 7)
    assert run.stdout.read() == "after\n"
    while seen[-1]["kind"] != "JOB_ENDED":
        seen.append(json.loads(events.stdout.readline())["event"])
    assert [int(event["sequence"]) for event in seen] == list(range(1, len(seen) + 1))


def test_a_cancel_that_reaches_no_agent_waits_for_the_election(heads):
    cluster = heads(1)
    cluster.start("job")
    cluster.kill("node1", cluster.leader())
    answer = cluster.json("cancel", "job", "--detach")
    assert (answer["jobs"][0]["state"], answer["relayNode"]) == ("CANCELLING", "")


def test_a_head_that_is_stopped_hands_over_without_waiting_for_its_lease(up, etcd):
    cluster = up(1, heads=2, **etcd().options)
    cluster.stop(*cluster.heads)
    set_leader_lease(cluster, "10m")
    cluster.restart("head")
    old = cluster.leader()
    cluster.stop(old)
    assert cluster.leader() != old


@pytest.mark.parametrize("fault", [kill, pause])
def test_losing_the_leader_of_etcd_harms_nothing(up, etcd, fault):
    store = etcd(3)
    cluster = up(1, heads=2, **store.options)
    devices = cluster.start("job", "plain")
    member = store.leader()
    fault(store.processes[member].pid)
    stays(devices.all_held, 8)  # Beyond the lease of the head that leads.
    cluster("run", "--nodes", "node1", "--", "true")
    assert len(cluster.events("HEAD_ELECTED")) == 1
    findings = cluster.json("doctor", code=1)["findings"]
    [failed] = [finding for finding in findings if finding["severity"] == "FAILURE"]
    assert store.urls[member].removeprefix("http://") in failed["detail"]


def test_without_a_quorum_the_heads_say_so_and_the_agents_cancel(heads):
    cluster = heads(2, members=3)
    doomed, healthy = cluster.start("doomed"), cluster.start("healthy", "plain")
    leader = cluster.leader()
    until(lambda: all_reusable(cluster))
    cluster.etcd.kill("etcd1", "etcd2")
    lost_at = time.time()
    until(lambda: "no quorum" in cluster.log(leader).read_text())
    said = cluster("run", "--nodes", "node1", "--", "true", code=125).stderr
    assert "etcd has no quorum" in said and "cancel, status and wait work" in said
    safe_until = datetime.fromisoformat(re.search(r"until at least (.*) UTC", said)[1] + "Z")
    assert 55 < safe_until.timestamp() - lost_at < 63
    assert cluster.status()["head"]["pid"] is None

    assert set(outcomes(cluster.cancel("doomed")).values()) == {"VERIFIED"}
    assert doomed.held() == []
    cluster.etcd.start()
    until(lambda: all_reusable(cluster))
    until(lambda: cluster.job("doomed")["state"] == "CANCELLED")
    assert healthy.all_held()


def test_a_leader_that_is_cut_off_from_etcd_renews_no_lease(up, etcd):
    network = Network()
    store = etcd(network=network)
    cluster = up(
        1, kind=NetworkCluster, network=network, prepare=set_leader_lease, lease=4, **store.options
    )
    devices = cluster.start("job")
    cluster.cut("head", only=["etcd1"])
    devices.wait_free(2 + 1.15 * 4 + 0.2 + 1)
    cluster.heal("head")
    until(lambda: cluster.json("list")["jobs"][0]["state"] == "CANCELLED")


def test_a_standby_refuses_calls_and_is_not_serving(heads, pb):
    cluster = heads(1)
    for head in cluster.heads:
        with connect(cluster, head, name="head.allstop.internal") as channel:
            health = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE)
            # The one field of the response: SERVING is 1, NOT_SERVING is 2.
            assert health == (b"\x08\x01" if head == cluster.leader() else b"\x08\x02")
            if head != cluster.leader():
                call = pb.JobServiceStub(channel).ListJobs
                assert failure(call, pb.ListJobsRequest()) == (Code.UNAVAILABLE, None)


def test_heads_are_set_up_with_init_and_a_worker_joins_through_the_one_that_leads(site, etcd):
    url = etcd().options["etcd"]
    first = site(hosts="127.0.0.2,127.0.0.1", flags=["--etcd", url], listen="127.0.0.1")
    first.add_worker("worker")
    device = first.run("job", "worker")
    shutil.copytree(first.dir / "ca", first.dir.with_name("second") / "ca")
    second = site("second", hosts="127.0.0.2,127.0.0.1", flags=["--etcd", url], listen="127.0.0.2")
    until(lambda: "standing by" in second.log("head"))
    first.add_worker("late", line=first.token("--set", "main"))
    first.stop("head")
    assert outcomes(second.json("cancel", "job")["jobs"][0]) == {"worker": "VERIFIED"}
    assert not device.held()
    until(lambda: first.node("late")["reusable"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--heads", 2], "several heads need --etcd"),
        (["--etcd", "127.0.0.1:2379"], "is not like https://host:2379"),
        (["--etcd", "http://10.77.0.1:2379"], "needs https"),
        (["--etcd", "https://10.77.0.1:2379"], "needs --etcd-ca"),
        (["--etcd", "http://127.0.0.1:1,https://127.0.0.1:2"], "the same scheme"),
    ],
)
def test_bad_flags_are_named_and_leave_nothing(confined_root, tmp_path, flags, message):
    up = ["local", "up", "--dir", tmp_path / "cluster", "--nodes", 1]
    assert message in allstop(*up, *flags, code=2).stderr
    assert not (tmp_path / "cluster").exists()
