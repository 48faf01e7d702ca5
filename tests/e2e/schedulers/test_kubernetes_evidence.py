"""What proves that a pod has ended, and what does not."""

import re
import socket
import time
from datetime import datetime

import pytest
from support.harness import Device, outcomes, stays, until
from support.kube import ControlPlane
from support.kube_scenes import doubt_about, held, off_node
from support.stores import records, replace_record

COLLECTED = [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]
ONLY_A_SIDECAR_RUNS = {
    "containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 0}}}],
    "initContainerStatuses": [{"name": "sidecar", "state": {"running": {}}}],
}


@pytest.mark.parametrize(
    ("node", "last_status", "why"),
    [
        ("not ready", {}, "its node was not ready"),
        ("not ready", {"phase": "Failed"}, "not ready|not by its kubelet"),
        ("removed", {}, "node has been removed"),
        ("removed", {"phase": "Failed", "conditions": COLLECTED}, "node had been removed"),
        ("ready", {}, "deleted by force"),
        ("ready", ONLY_A_SIDECAR_RUNS, "deleted by force"),
    ],
)
def test_a_record_that_vanishes_is_not_a_pod_that_has_ended(connect, space, node, last_status, why):
    cluster = connect()
    _, [pod] = space.launch("train", backoffLimit=0)
    cluster.start("job")
    cluster("attach", "job", space.ref("train"))
    cluster.kill("head")
    space.reachable = False
    if node == "removed":
        space.remove_node()
    elif node == "not ready":
        space.set_ready("Unknown")
    space.force(pod, **last_status)
    cluster.restart("head")

    assert re.search(f"{pod.path.name} on {space.node} .*({why})", doubt_about(cluster, "job"))
    assert pod.held()
    cluster.kill("head")
    cluster.restart("head")
    stays(lambda: off_node(cluster.job("job")) == ["STUCK"], 2)
    job = cluster.json("confirm-gone", "job", "--reason", "the machine is off")["job"]
    assert off_node(job) == ["ATTESTED"] and job["state"] == "CANCELLED"


def test_a_lost_pod_is_remembered_after_its_successor_has_ended(connect, space):
    cluster = connect()
    cluster.shell("job", "sleep 600", resource=space.ref("train"), grace="0")
    _, [lost] = space.launch("train")
    stays(lost.held, 3)  # The head has looked meanwhile.
    space.reachable = False
    space.force(lost)
    space.reachable = True
    until(lambda: len(space.processes) == 2)
    assert lost.path.name in doubt_about(cluster, "job")
    assert lost.held() and not space.pods()


@pytest.mark.parametrize("history", ["kept", "lost"])
def test_a_pod_that_no_look_has_listed_is_accounted_for(connect, space, history):
    cluster = connect()
    _, [first] = space.launch("train", completions=3)
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 0)
    cluster.kill("head")
    space.finish(first, "Succeeded")
    until(lambda: "Running" in [pod["status"]["phase"] for pod in space.pods()])
    [unseen] = [Device(space.dir / name) for name in space.processes if name != first.path.name]
    until(unseen.held)
    space.reachable = False
    space.force(unseen)
    until(lambda: space.job("train")["status"].get("failed"))
    if history == "lost":
        space.api.forget_history()
    space.reachable = True
    cluster.restart("head")

    why = unseen.path.name if history == "kept" else "while the head was away"
    assert why in doubt_about(cluster, "job") and unseen.held()


def test_a_job_without_nodes_that_lost_a_pod_is_stuck_once_it_has_completed(connect, space):
    cluster = connect()
    _, [lost] = space.launch("train")
    cluster("attach", "job", space.ref("train"), "--create")
    space.reachable = False
    space.force(lost)
    space.reachable = True
    until(lambda: len(space.processes) == 2)
    [successor] = [Device(space.dir / name) for name in space.processes if name != lost.path.name]
    until(lambda: [pod["status"]["phase"] for pod in space.pods()] == ["Running"])
    space.finish(successor, "Succeeded")
    until(lambda: cluster.job("job")["state"] == "CANCELLING")
    assert lost.path.name in doubt_about(cluster, "job") and lost.held()


def test_the_kubelets_word_holds_although_its_node_is_removed_afterwards(connect, space):
    cluster = connect()
    _, [pod] = space.launch("train", mode="plain")
    cluster("attach", "job", space.ref("train"), "--create")
    cluster.kill("head")
    space.api("DELETE", f"{space.jobs_path}/train", {"propagationPolicy": "Background"})
    until(lambda: not space.pods())
    space.remove_node()
    cluster.restart("head")
    assert off_node(cluster.ended("job")) == ["VERIFIED"] and not pod.held()


def test_a_short_outage_loses_no_history_however_long_nothing_had_changed(connect, space):
    cluster = connect()
    _, [pod] = space.launch("train", backoffLimit=0)
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 0)
    space.reachable = False
    space.api.forget_history()
    saved = set()
    store = cluster.home("head") / "state/head.db"
    until(lambda: saved.add(records(store)["job/job"]) or len(saved) > 2)
    cluster.kill("head")
    space.force(pod)
    cluster.restart("head")
    assert "deleted by force" in doubt_about(cluster, "job") and pod.held()


def test_a_pod_that_was_forced_before_the_attach_is_in_doubt(connect, space):
    cluster = connect()
    _, [lost] = space.launch("train")
    _, [evicted] = space.launch("evicted", mode="plain")
    space.launch("retried", mode="plain")
    space.reachable = False
    space.force(lost)
    space.reachable = True
    space.api("DELETE", f"{space.pods_path}/{evicted.path.name}")
    [failed] = [name for name in space.processes if name.startswith("retried")]
    space.finish(Device(space.dir / failed), "Failed")
    names = ("train", "evicted", "retried")
    until(lambda: all(space.job(name)["status"].get("failed") for name in names))
    until(lambda: not space.api("GET", f"{space.pods_path}/{evicted.path.name}"))
    cluster("attach", "early", *map(space.ref, names), "--create", "--grace", 0)
    with space.cut_off():
        space.api.forget_history()
    cluster("attach", "late", *map(space.ref, names), "--create", "--grace", 0)

    early, late = cluster.json("cancel", "early", "late", code=4)["jobs"]
    assert off_node(early) == ["STUCK", "VERIFIED", "VERIFIED"] and lost.held()
    assert off_node(late) == ["STUCK", "STUCK", "VERIFIED"]
    assert lost.path.name in early["offNodeParts"][0]["receipt"]["checks"][0]["detail"]
    assert "before the head first" in late["offNodeParts"][0]["receipt"]["checks"][0]["detail"]


def test_a_pod_may_have_made_others_during_a_gap_in_the_history(connect, space):
    cluster = connect()
    space.launch("driver", own_grace=1)
    owner = {"apiVersion": "v1", "kind": "Pod"} | space.pods()[0]
    space.run_pod("first", owner, own_grace=1)
    cluster("attach", "job", space.ref("driver"), "--create", "--grace", 0)
    cluster.kill("head")
    second = space.run_pod("second", owner)
    with space.cut_off():
        space.force(second)
        space.api.forget_history()
    cluster.restart("head")
    assert "may have had pods" in doubt_about(cluster, "job") and second.held()


def test_a_gap_in_the_history_leaves_in_doubt_what_may_have_ended_in_it(connect, space):
    cluster = connect(kill_timeout="500ms")
    _, [stubborn] = space.launch("stubborn")
    _, [forced] = space.launch("forced")
    _, [steady] = space.launch("steady", mode="plain")
    _, [done] = space.launch("done")
    space.create("Job", "brief", spec={"suspend": True, "template": {"spec": space.pod_spec()}})
    for name in ("stubborn", "forced", "steady", "done", "brief"):
        cluster("attach", name, space.ref(name), "--create", "--grace", 0)
    still = space.run_pod("still", space.create("PyTorchJob", "still"))
    changed = space.create("PyTorchJob", "changed")
    for name in ("still", "changed"):
        cluster("attach", name, space.ref(name, "pytorchjob"), "--create", "--grace", 0)
    space.reachable = False
    cluster("cancel", "stubborn", code=5)
    cluster.kill("head")
    space.force(stubborn)
    space.reachable = True
    resume = {"spec": {"suspend": False}}
    _, [brief] = space.started(1, lambda: space.api("PATCH", space.path("Job", "brief"), resume))
    worker = space.run_pod("worker", changed)
    space.api("PATCH", space.path("PyTorchJob", "changed"), {"status": {"active": 1}})
    space.finish(done, "Succeeded")
    with space.cut_off():
        for name in ("forced", "brief"):
            space.api("DELETE", space.path("Job", name), {"propagationPolicy": "Background"})
        for pod in (forced, brief, worker):
            space.force(pod)
        until(lambda: space.job("done")["status"].get("completionTime"))
        space.api.forget_history()
    config = cluster.config("head")
    config.write_text(config.read_text().replace('kill_timeout = "500ms"\n', ""))
    cluster.restart("head")

    until(lambda: cluster.job("stubborn")["offNodeParts"][0]["receipt"]["checks"][0]["permanent"])
    for name in ("stubborn", "forced"):
        assert "vanished unseen" in doubt_about(cluster, name)
    for name in ("brief", "changed"):
        assert "may have had pods" in doubt_about(cluster, name)
    assert all(held([stubborn, forced, brief, worker]))
    cluster("wait", "done")
    cluster("cancel", "steady", "still")
    assert not any(held([steady, still]))


def test_neither_an_earlier_namesake_nor_an_upgrade_is_a_doubt(connect, space, stubs):
    from allstop.internal.v1.head_store_pb2 import JobRecord, PodsSeen

    cluster = connect()
    store = cluster.home("head") / "state/head.db"

    def stored(name):
        return JobRecord.FromString(records(store)[f"job/{name}"])

    def run(name):
        cluster.shell(name, "sleep 600", resource=space.ref(name), grace="0")
        until(lambda: stored(name).pods_seen[0].version)

    _, [failed] = space.launch("again", backoffLimit=0)
    space.finish(failed, "Failed")
    until(lambda: space.job("again")["status"].get("conditions"))
    space.api("DELETE", f"{space.pods_path}/{failed.path.name}")
    until(lambda: not space.pods())
    names = ("seen", "unseen", "owed")
    pods = [space.launch(name)[1][0] for name in names]
    for name in names:
        run(name)
    cluster.kill("head")
    # The first two become records of an earlier release, and the third is owed its first look.
    for name in names:
        record = stored(name)
        record.job.create_time.seconds -= 3600
        now = record.pods_seen[0]
        old = PodsSeen(nodes=now.nodes, version=now.version)
        del record.pods_seen[0]
        if name != "unseen":
            record.pods_seen[0].CopyFrom(old if name == "seen" else PodsSeen())
        replace_record(store, f"job/{name}", record.SerializeToString())
    with space.cut_off():
        space.api.forget_history()
    cluster.restart("head")
    run("again")

    jobs = cluster.json("cancel", "again", *names, code=4)["jobs"]
    assert [off_node(job) for job in jobs] == [["VERIFIED"]] * 3 + [["STUCK"]]
    assert not any(held(pods))


def test_another_cluster_is_no_witness(connect, space, tmp_path):
    cluster = connect(kill_timeout="500ms")
    space.create("Job", "train", spec={"suspend": True, "template": {"spec": space.pod_spec()}})
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 0)
    (tmp_path / "other").mkdir()
    with ControlPlane(tmp_path / "other") as other:
        other.write_config(cluster.kubeconfig, other.head_token)
        assert "another cluster" in cluster("cancel", "job", code=4).stdout
    space.api.write_config(cluster.kubeconfig, space.api.head_token)
    assert off_node(cluster.ended("job")) == ["VERIFIED"] and not space.job("train")


def limit_account(cluster, space, pod_verbs):
    """Gives the head an account that may do anything to Jobs, but only this to pods."""
    rules = [
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": pod_verbs},
    ]
    named = {"metadata": {"name": space.name}}
    binding = {
        "roleRef": {"kind": "Role", "name": space.name},
        "subjects": [{"kind": "ServiceAccount", "name": space.name, "namespace": "allstop"}],
    }
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{space.name}"
    space.api("POST", "/api/v1/namespaces/allstop/serviceaccounts", named)
    space.api("POST", f"{rbac}/roles", named | {"rules": rules})
    space.api("POST", f"{rbac}/rolebindings", named | binding)
    space.api.write_config(cluster.kubeconfig, space.api.token_of(space.name))


def test_a_pod_that_could_not_be_deleted_still_gets_the_jobs_grace(connect, space):
    cluster = connect()
    limit_account(cluster, space, ["list", "watch"])
    _, [pod] = space.launch("train", own_grace=1)
    cluster("attach", "job", space.ref("train"), "--create", "--grace", "10m")
    cluster("cancel", "job", "--detach")
    until(lambda: "cannot delete" in str(cluster.job("job")))
    assert space.job("train")["metadata"]["finalizers"] == ["allstop.internal/grace"]

    space.api.write_config(cluster.kubeconfig, space.api.head_token)
    until(lambda: not space.job("train"))
    assert space.graces() == {600} and pod.held()


def test_an_account_that_cannot_see_how_pods_ended_still_kills_them(connect, space):
    cluster = connect(kill_timeout="3s")
    limit_account(cluster, space, ["list", "deletecollection"])
    _, [pod] = space.launch("train", mode="plain")
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 1)

    assert "cannot tell how its pods ended" in cluster("cancel", "job", code=4).stdout
    assert not pod.held()
    space.api.write_config(cluster.kubeconfig, space.api.head_token)
    assert off_node(cluster.ended("job")) == ["VERIFIED"]


def test_doctor_warns_of_a_token_that_the_cluster_has_cut_short(connect, space):
    cluster = connect()

    def findings():
        return [
            f for f in cluster.json("doctor", code=None)["findings"] if f["check"] == "kubernetes"
        ]

    assert [finding["severity"] for finding in findings()] == ["OK"]
    token = space.api.token_of("allstop-head")
    space.api.write_config(cluster.kubeconfig, token)
    assert [finding["severity"] for finding in findings()] == ["OK", "WARNING"]
    said = re.search(r"expires at (.*) UTC; deploy/kubernetes/token.yaml", findings()[1]["detail"])
    left = datetime.fromisoformat(said[1] + "+00:00").timestamp() - time.time()
    assert 47 * 3600 < left <= 48 * 3600


def test_an_api_server_that_does_not_answer_is_unknown(connect, space):
    cluster = connect(kill_timeout="500ms")
    _, [first] = space.launch("first")
    _, [second] = space.launch("second")
    devices = cluster.start("first")
    cluster("attach", "first", space.ref("first"))
    cluster("attach", "second", space.ref("second"), "--create", "--grace", 0)

    with socket.create_server(("127.0.0.1", 0)) as mute:
        space.api.write_config(cluster.kubeconfig, "none", port=mute.getsockname()[1])
        cluster.reconfigure("head", lambda text: text + 'timeout = "1s"\n')
        job, _ = cluster.json("cancel", "first", "second", code=4)["jobs"]
        assert outcomes(job) == {"node1": "VERIFIED"} and not devices.held()
        assert off_node(job) == ["STUCK"] and job["state"] == "CANCELLING"
        assert job["offNodeParts"][0]["receipt"]["checks"][0]["result"] == "UNKNOWN"
        assert "nothing was attached" in cluster("attach", "first", space.ref("x"), code=1).stderr
        job = cluster.json("confirm-gone", "second", "--reason", "the cluster is scrapped")["job"]
        assert off_node(job) == ["ATTESTED"] and job["state"] == "CANCELLED"

    space.api.write_config(cluster.kubeconfig, space.api.head_token)
    cluster.reconfigure("head", lambda text: text.replace('timeout = "1s"\n', ""))
    assert off_node(cluster.ended("first")) == ["VERIFIED"]
    assert held([first, second]) == [False, True]
