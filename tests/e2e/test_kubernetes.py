"""Kubernetes Jobs, on a real API server. The head has just the rights of the shipped manifest."""

import json
import re
import shutil
import socket
import time
from datetime import datetime

import pytest
from harness import Device, allstop, outcomes, stays, until
from kube import ControlPlane, Namespace
from stores import records


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def space(confined_root, request, tmp_path):
    with Namespace(request.getfixturevalue("api"), tmp_path) as namespace:
        yield namespace


@pytest.fixture
def connect(up, space, tmp_path):
    """connect(nodes, **keys of [kubernetes.main]) starts a cluster whose head can reach `space`."""

    def start(nodes=1, **keys):
        cluster = up(nodes)
        cluster.kubeconfig = space.api.write_config(tmp_path / "head.json", space.api.head_token)
        keys |= {"program": space.api.kubectl(), "kubeconfig": str(cluster.kubeconfig)}
        keys = {"context": "test", "interval": "500ms"} | keys
        table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        cluster.reconfigure("head", lambda text: f"{text}\n[kubernetes.main]\n{table}")
        return cluster

    return start


def off_node(job):
    return [part["outcome"] for part in job["offNodeParts"]]


def held(devices):
    return [device.held() for device in devices]


def test_kbatch_job_deletion_not_working_properly(connect, space):
    cluster = connect()
    _, orphans = space.launch("train", pods=2)
    space.orphan("train")
    assert held(orphans) == [True, True]

    attach = ["attach", "leak", space.ref("train"), "--create", "--label", "user=ada"]
    cluster(*attach, "--grace", "1s")
    cluster(*attach)
    assert "RUNNING with 1 off-node resource" in cluster("status", "leak").stdout
    assert "leak" in cluster("list").stdout
    assert cluster("logs", "leak", "--follow").stdout == ""
    assert "would cancel leak\n" in cluster("cancel", "leak", "--dry-run").stdout
    assert not cluster.json("set", "show", "local")["nodeSet"]["armed"]
    # Its user has submitted it again meanwhile.
    uid, namesake = space.launch("train")
    cluster.kill("head")
    cluster.restart("head")

    receipt = cluster("cancel", "--label", "user=ada", "-y").stdout
    assert held(orphans + namesake) == [False, False, True]
    assert "CANCELLED: 1 off-node resource gone" in receipt and "2 pods deleted" in receipt
    assert [pod["metadata"]["labels"]["controller-uid"] for pod in space.pods()] == [uid]
    assert space.graces() == {None} and space.job("train")["metadata"]["uid"] == uid
    cluster("wait", "leak", code=143)
    assert len(cluster.events("RESOURCES_ATTACHED")) == 1
    assert "has ended" in cluster(*attach, code=1).stderr


def test_pods_get_the_jobs_grace_and_no_successors(connect, space):
    cluster = connect()
    _, pods = space.launch("train", pods=2, own_grace=1, backoffLimit=1000)
    uid = space.job("train")["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": uid}
    maps = f"/api/v1/namespaces/{space.name}/configmaps"
    space.api("POST", maps, {"metadata": {"name": "code", "ownerReferences": [owner]}})
    devices = cluster.start("both")
    cluster("attach", "both", space.ref("train"))

    cluster("cancel", "both", "--grace", "10m", "--detach")
    until(lambda: space.job("train") is None and not space.api("GET", f"{maps}/code"))
    assert space.graces() == {600}
    cluster.kill("head")
    cluster.restart("head")
    assert "PENDING: k8s-job:main/" in cluster("cancel", "both", "--timeout", 2.5, code=4).stderr
    assert held(pods) == [True, True]

    job = cluster.cancel("both", "--grace", 0)
    assert held(pods) == [False, False] and not devices.held()
    assert off_node(job) == ["VERIFIED"] and not space.pods() and len(space.processes) == 2


def test_pods_that_outlast_the_kill_are_named(connect, space):
    cluster = connect(kill_timeout="500ms")
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 0)
    space.reachable = False

    receipt = cluster("cancel", "job", code=5).stdout
    assert f"pod {space.name}/{pod.path.name} on {space.node}, Terminating" in receipt
    assert pod.held() and space.graces() == {1}
    assert "alive" in cluster("confirm-gone", "job", "--reason", "I hope", code=1).stderr

    space.reachable = True
    [part] = cluster.ended("job")["offNodeParts"]
    assert not pod.held() and part["outcome"] == "VERIFIED" and not part["receipt"]["warnings"]


def doubt_about(cluster, job):
    """Cancels a job whose Kubernetes Job cannot be verified, and returns the reason."""
    began = time.monotonic()
    [part] = cluster.cancel(job, code=4)["offNodeParts"]
    assert time.monotonic() - began < 60, "it has waited for the kill timeout"
    [check] = part["receipt"]["checks"]
    assert (part["outcome"], check["result"], check["permanent"]) == ("STUCK", "UNKNOWN", True)
    assert f"allstop confirm-gone {job}" in check["detail"]
    return check["detail"]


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


def test_without_history_it_takes_a_ready_node_and_a_kill_that_was_not_outlasted(connect, space):
    cluster = connect(kill_timeout="500ms")
    _, [stubborn] = space.launch("stubborn")
    _, [ordinary] = space.launch("ordinary", mode="plain")
    for name in ("stubborn", "ordinary"):
        cluster("attach", name, space.ref(name), "--create", "--grace", 0)
    space.reachable = False
    cluster("cancel", "stubborn", code=5)
    cluster.kill("head")
    space.force(stubborn)
    space.reachable = True
    space.api("DELETE", f"{space.jobs_path}/ordinary", {"propagationPolicy": "Background"})
    until(lambda: not space.pods())
    space.reachable = False
    space.api.forget_history()
    cluster.restart("head")

    assert off_node(cluster.ended("ordinary")) == ["VERIFIED"] and not ordinary.held()
    until(lambda: cluster.job("stubborn")["offNodeParts"][0]["receipt"]["checks"][0]["permanent"])
    assert "vanished unseen" in doubt_about(cluster, "stubborn") and stubborn.held()


def test_an_account_that_cannot_see_how_pods_ended_still_kills_them(connect, space):
    cluster = connect(kill_timeout="3s")
    rules = [
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "deletecollection"]},
    ]
    old = {"metadata": {"name": "old"}}
    binding = {
        "roleRef": {"kind": "Role", "name": "old"},
        "subjects": [{"kind": "ServiceAccount", "name": "old", "namespace": "allstop"}],
    }
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{space.name}"
    space.api("POST", "/api/v1/namespaces/allstop/serviceaccounts", old)
    space.api("POST", f"{rbac}/roles", old | {"rules": rules})
    space.api("POST", f"{rbac}/rolebindings", old | binding)
    space.api.write_config(cluster.kubeconfig, space.api.token_of("old"))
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


def test_a_job_without_nodes_ends_with_its_kubernetes_jobs(connect, space):
    cluster = connect()
    pods = {name: space.launch(name, backoffLimit=0)[1][0] for name in ("a", "b", "c", "d")}
    cluster("attach", "good", space.ref("a"), "--create")
    cluster("attach", "bad", space.ref("b"), space.ref("c"), "--create", "--grace", 0)
    cluster("attach", "taken", space.ref("d"), "--create")
    space.finish(pods["a"], "Succeeded")
    space.finish(pods["b"], "Failed")
    space.orphan("d")

    cluster("wait", "good")
    cluster("wait", "bad", code=1)
    assert space.job("a") and space.job("b"), "what has finished is kept for its logs"
    assert not space.job("c") and not pods["c"].held()
    assert cluster.job("taken")["state"] == "RUNNING" and pods["d"].held()
    space.finish(pods["d"], "Succeeded")
    assert "not by Allstop" in cluster("wait", "taken", code=143).stdout


def test_a_command_can_name_a_job_that_it_has_yet_to_make(connect, space):
    cluster = connect()
    # The command goes on through its grace, until it is let go.
    script = "trap '' TERM; touch up; until [ -e done ]; do sleep 0.05; done"
    cluster.shell("maker", script, resource=space.ref("late"), grace="10m")
    run = ["run", "--nodes", "node1", "--resource", space.ref("late"), "--", "true"]
    assert "maker holds" in cluster(*run, code=125).stderr
    until((cluster.work / "up").exists)
    cluster("cancel", "maker", "--detach")
    until(lambda: cluster.job("maker")["offNodeParts"][0].get("receipt", {}).get("checks"))
    stays(lambda: off_node(cluster.job("maker")) == ["PENDING"], 1)

    cluster.kill("head")
    _, [pod] = space.launch("late", mode="plain")
    (cluster.work / "done").touch()
    cluster.restart("head")
    assert off_node(cluster.ended("maker")) == ["VERIFIED"] and not pod.held()

    # A command that just ends takes its Job along too.
    _, [pod] = space.launch("late", mode="plain")
    cluster(*run)
    assert not pod.held() and not space.job("late")


def test_a_retry_that_takes_the_name_while_the_old_pods_save_is_left_alone(connect, space):
    cluster = connect()
    cluster.shell("maker", "sleep 600", resource=space.ref("train"), grace="10m")
    _, [old] = space.launch("train")
    cluster("cancel", "maker", "--detach")
    until(lambda: not space.job("train"))
    stays(old.held, 5)  # The head looks twice more.
    cluster.kill("head")
    cluster.restart("head")

    uid, [retry] = space.launch("train")
    stays(retry.held, 2)
    assert off_node(cluster.cancel("maker", "--grace", 0)) == ["VERIFIED"]
    assert not old.held() and retry.held()
    assert space.job("train")["metadata"]["uid"] == uid


def test_agents_do_not_vouch_for_what_the_head_holds(connect, space):
    cluster = connect(2)
    _, [pod] = space.launch("train")
    devices = cluster.start("job")
    cluster("attach", "job", space.ref("train"))
    cluster.kill("head")

    job = cluster.cancel("job", code=4)
    assert set(outcomes(job).values()) == {"VERIFIED"} and not devices.held()
    assert job["state"] == "CANCELLING" and off_node(job) == ["STUCK"] and pod.held()

    # Even a head that has lost its store learns of the Job.
    shutil.rmtree(cluster.home("head") / "state")
    cluster.restart("head")
    cluster("set", "create", "local", "--nodes", "node[1-2]")
    cluster("node", "take-over", "node[1-2]")
    until(lambda: cluster.events("JOB_ADOPTED"))
    assert off_node(cluster.ended("job")) == ["VERIFIED"] and not pod.held()


def test_agents_do_not_say_that_no_job_has_the_labels(connect, space):
    cluster = connect()
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"), "--create", "--label", "run=7")
    cluster("set", "hold", "local", "--for", "10m")  # Once node1 confirms, it has had a renewal.
    cluster.kill("head")
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["the head"]
    assert pod.held()


def test_agents_do_not_vouch_for_what_was_attached_between_two_parts(connect, space):
    cluster = connect(2)
    allstop("exec", "--job=job", "--num-nodes=2", "--", "true", env=cluster.socket("node1"))
    until(lambda: outcomes(cluster.job("job")) == {"node1": "VERIFIED"})
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"))
    stays(pod.held, 2)  # The head has had a tick meanwhile.
    cluster("set", "hold", "local", "--for", "10m")  # Once they confirm, they have had a renewal.
    cluster.kill("head")
    cluster("cancel", "job", "--timeout=5s", code=4)
    assert pod.held()


def test_a_restored_head_waits_to_be_told_of_what_was_attached_since(connect, space, tmp_path):
    cluster = connect()
    cluster("set", "update", "local", "--provider", "local", "--fallback", "stop")
    cluster.start("job", label="run=7", grace=0)
    cluster("backup", tmp_path / "backup.db")
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"))
    cluster.kill("head")
    cluster.local("preempt", "node1")
    cluster("restore", tmp_path / "backup.db", "--replace", "--head-config", cluster.config("head"))
    cluster.restart("head")
    until(lambda: cluster.events("NODE_OFF"))
    answer = cluster.json("cancel", "-l", "run=7", "-y", "--timeout=1s", code=4)
    assert answer["unsearchedNodes"] == ["node1", "the head before its restore"] and pod.held()

    cluster("attach", "job", space.ref("train"))
    cluster("resume-fencing")
    assert outcomes(cluster.ended("job")) == {"node1": "FENCED"} and not pod.held()
    cluster("cancel", "-l", "run=7", "-y")


@pytest.mark.parametrize("namesake", [False, True])
def test_a_job_whose_pods_cannot_be_found_is_not_gone_when_its_maker_deletes_it(
    connect, space, namesake
):
    cluster = connect()
    cluster.shell("maker", "sleep 600", resource=space.ref("manual"), grace="0")
    labels = {"app": "mine"}
    selector = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
    _, [pod] = space.launch("manual", manualSelector=True, **selector)
    stays(pod.held, 5)  # The head has looked meanwhile.
    spec = space.job("manual")["spec"] | {"parallelism": 0, "completions": 0}
    space.api("DELETE", f"{space.jobs_path}/manual", {"propagationPolicy": "Background"})
    if namesake:
        space.api("POST", space.jobs_path, {"metadata": {"name": "manual"}, "spec": spec})
        until(lambda: space.job("manual")["status"].get("completionTime"))
        stays(pod.held, 2)  # The head has seen that one complete.
    assert "selector of its own" in doubt_about(cluster, "maker") and pod.held()


def test_what_cannot_be_attached_is_refused(connect, space):
    cluster = connect(namespaces=[space.name])

    def refusal(*arguments, code=1):
        return cluster("attach", "job", *arguments, code=code).stderr

    old, [orphan] = space.launch("twice")
    space.orphan("twice")
    new, [namesake] = space.launch("twice")
    labels = {"app": "mine"}
    selector = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
    space.launch("manual", manualSelector=True, **selector)

    assert "no such job" in refusal(space.ref("twice"), code=3)
    assert "matches nothing" in refusal(space.ref("typo"), "--create")
    assert "selector of its own" in refusal(space.ref("manual"), "--create")
    assert "limits the cluster" in refusal("k8s-job:kube-system/x", "--create")
    assert "clusters: main" in refusal("k8s-job:other/default/x", "--create", code=2)
    assert "needs a node" in refusal("docker:web", "--create", code=2)
    ambiguous = refusal(space.ref("twice"), "--create")
    assert old in ambiguous and new in ambiguous
    assert cluster.json("list")["jobs"] == []

    cluster("attach", "job", f"{space.ref('twice')}@{old}", "--create", "--grace", 0)
    cluster("cancel", "job")
    assert held([orphan, namesake]) == [False, True]

    def finding():
        findings = cluster.json("doctor", code=None)["findings"]
        return next(f for f in findings if f["check"] == "kubernetes")

    assert finding()["severity"] == "OK"
    space.api("POST", "/api/v1/namespaces/allstop/serviceaccounts", {"metadata": {"name": "idle"}})
    space.api.write_config(cluster.kubeconfig, space.api.token_of("idle"))
    assert "deletecollection pods" in finding()["detail"]
