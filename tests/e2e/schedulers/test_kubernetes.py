"""Cancelling and attaching Kubernetes Jobs, on a real API server."""

import shutil

import pytest
from support.harness import allstop, outcomes, stays, until
from support.kube_scenes import held, off_node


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


def test_agents_do_not_vouch_for_what_the_head_tracks(connect, space):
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
    assert "the head" in cluster("cancel", "job", code=4).stderr
    assert pod.held()


def test_nothing_is_attached_behind_the_back_of_an_agent(connect, space):
    cluster = connect(2)
    _, [pod] = space.launch("train")
    cluster.start("job")
    cluster.kill("node2")
    refusal = cluster("attach", "job", space.ref("train"), code=1).stderr
    assert "node2: " in refusal and "nothing was attached" in refusal
    assert off_node(cluster.job("job")) == []

    cluster.restart("node2")
    until(lambda: cluster("attach", "job", space.ref("train"), code=None).returncode == 0)
    for daemon in ("node2", "head", "node1"):
        cluster.kill(daemon)
    cluster.restart("node2")
    assert off_node(cluster.cancel("job", "--timeout=1s", code=4)) == ["STUCK"] and pod.held()


def test_agents_do_not_vouch_for_what_was_attached_between_two_parts(connect, space):
    cluster = connect(2)
    allstop("exec", "--job=job", "--num-nodes=2", "--", "true", env=cluster.socket("node1"))
    until(lambda: outcomes(cluster.job("job")) == {"node1": "VERIFIED"})
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"))
    cluster.kill("head")
    cluster("cancel", "job", "--timeout=5s", code=4)
    assert pod.held()


@pytest.mark.parametrize("namesake", [False, True])
def test_pods_without_the_usual_labels_are_found_after_their_maker_has_deleted_their_job(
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
    assert off_node(cluster.cancel("maker")) == ["VERIFIED"] and not pod.held()


def test_what_cannot_be_attached_is_refused(connect, space):
    cluster = connect(namespaces=[space.name])

    def refusal(*arguments, code=1):
        return cluster("attach", "job", *arguments, code=code).stderr

    old, [orphan] = space.launch("twice")
    space.orphan("twice")
    new, [namesake] = space.launch("twice")

    assert "no such job" in refusal(space.ref("twice"), code=3)
    assert "matches nothing" in refusal(space.ref("typo"), "--create")
    assert "matches nothing" in refusal(space.ref("twice", "deployment"), "--create")
    assert "no type gadget" in refusal(space.ref("twice", "gadget"), "--create")
    assert "in no namespace" in refusal(space.ref(space.node, "node"), "--create")
    for kind in ("secret", "pvc", "controllerrevision", "rolebinding", "lease", "hpa"):
        assert "not workloads" in refusal(space.ref("twice", kind), "--create")
    assert "forbidden" in refusal(space.ref("twice", "widget"), "--create")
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
