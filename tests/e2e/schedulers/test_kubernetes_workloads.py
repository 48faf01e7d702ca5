"""Pods, and the workloads other than Jobs that own them, on a real API server."""

import pytest
from support.harness import stays, until
from support.kube import KINDS, references
from support.kube_scenes import doubt_about, held, off_node


def start(space, kind, name):
    """Does what the kind's operator would, and returns the devices of the pods."""
    if kind == "Pod":
        return [space.run_pod(name, own_grace=1)]
    if kind == "Deployment":
        return space.deploy(name, pods=2, own_grace=1)
    owner = space.create(kind, name)
    if kind == "JobSet":
        return space.launch(f"{name}-0", pods=2, own_grace=1, owner=owner)[1]
    if kind == "RayJob":
        owner = space.create("RayCluster", f"{name}-cluster", owner)
    return [space.run_pod(f"{name}-0", owner, labels={"role": "worker"}, own_grace=1)]


def test_workloads_end_with_the_jobs_grace_beside_their_neighbours(connect, space):
    cluster = connect()
    spellings = {
        "Pod": "pod",
        "Deployment": "deploy",
        "JobSet": "jobset",
        "PyTorchJob": "pytorchjobs.kubeflow.org",
        "RayJob": "RayJob",
    }
    pods = [pod for kind in spellings for pod in start(space, kind, kind.lower())]
    neighbours = [pod for kind in spellings for pod in start(space, kind, f"other-{kind.lower()}")]
    refs = [space.ref(kind.lower(), spelling) for kind, spelling in spellings.items()]
    cluster("attach", "job", *refs, "--create", "--grace", "10m")

    cluster("cancel", "job", "--detach")
    until(lambda: sum("deletionTimestamp" in pod["metadata"] for pod in space.pods()) == len(pods))
    for kind in spellings.keys() - {"Pod"}:
        until(lambda kind=kind: not space.api("GET", space.path(kind, kind.lower())))
    assert space.graces() == {600, None} and all(held(pods))

    assert off_node(cluster.cancel("job", "--grace", 0)) == ["VERIFIED"] * len(refs)
    assert not any(held(pods)) and all(held(neighbours)) and space.graces() == {None}
    assert len(space.processes) == len(pods + neighbours), "a controller has replaced a pod"


def test_a_workload_that_finishes_ends_its_job_and_is_kept(connect, space):
    cluster = connect()
    [good], [bad] = start(space, "PyTorchJob", "good"), start(space, "Pod", "bad")
    cluster("attach", "good", space.ref("good", "pytorchjob"), "--create")
    cluster("attach", "bad", space.ref("bad", "pod"), "--create")
    space.finish(good, "Succeeded")
    space.finish(bad, "Failed")
    cluster("wait", "bad", code=1)
    assert cluster.job("good")["state"] == "RUNNING", "its operator may make more pods"

    status = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    space.api("PATCH", space.path("PyTorchJob", "good"), {"status": status})
    cluster("wait", "good")
    assert len(space.pods()) == 2 and space.api("GET", space.path("PyTorchJob", "good"))


def test_orphans_are_ended_and_a_namesake_is_not(connect, space):
    cluster = connect()
    orphans = start(space, "RayJob", "train")
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    cluster.kill("head")
    for kind, name in (("RayJob", "train"), ("RayCluster", "train-cluster")):
        path = space.path(kind, name)
        space.api("DELETE", path, {"propagationPolicy": "Orphan"})
        until(lambda path=path: not space.api("GET", path))
    retry = space.create("RayCluster", "train-cluster", space.create("RayJob", "train"))
    namesake = space.run_pod("retry-0", retry)
    cluster.restart("head")

    assert off_node(cluster.cancel("job")) == ["VERIFIED"]
    assert not any(held(orphans)) and namesake.held() and space.graces() == {None}


def test_an_owner_that_was_made_and_orphaned_between_two_looks_is_ended(connect, space):
    cluster = connect()
    root = space.create("RayJob", "train")
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    cluster.kill("head")
    pod = space.run_pod("worker", space.create("RayCluster", "new", root))
    stranger = space.run_pod("stranger", space.create("RayCluster", "other"))
    space.api("DELETE", space.path("RayJob", "train"), {"propagationPolicy": "Orphan"})
    until(lambda: not space.api("GET", space.path("RayJob", "train")))
    cluster.restart("head")

    assert off_node(cluster.cancel("job")) == ["VERIFIED"]
    assert not pod.held() and not space.api("GET", space.path("RayCluster", "new"))
    assert stranger.held() and space.graces() == {None}


def test_an_owner_that_has_yet_to_make_a_pod_is_not_gone(connect, space):
    cluster = connect(kill_timeout="500ms")
    kept = {"finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}
    space.create("RayCluster", "cluster", space.create("RayJob", "train"), kept)
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    cluster("cancel", "job", code=5)
    until(lambda: "1 object that can make more" in cluster("status", "job").stdout)
    space.api("PATCH", space.path("RayCluster", "cluster"), {"metadata": {"finalizers": None}})
    assert off_node(cluster.ended("job")) == ["VERIFIED"]


def test_pods_are_found_whose_owner_came_and_went_between_two_looks(connect, space):
    cluster = connect()
    root = space.create("RayJob", "train")
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    cluster.kill("head")
    pod = space.run_pod("worker", space.create("RayCluster", "brief", root))
    stranger = space.run_pod("stranger", space.create("RayCluster", "other"))
    for name in ("brief", "other"):
        space.api("DELETE", space.path("RayCluster", name))
    until(lambda: space.graces() == {300})
    cluster.restart("head")

    assert off_node(cluster.cancel("job")) == ["VERIFIED"]
    assert not pod.held() and stranger.held() and space.graces() == {300}


def test_a_pod_that_has_left_its_workload_is_not_touched(connect, space):
    cluster = connect()
    owner, other = space.create("PyTorchJob", "train"), space.create("PyTorchJob", "other")
    earlier, released, adopted, kept = (space.run_pod(name, owner) for name in "abcd")

    def give(name, to):
        space.api(
            "PATCH", space.path("Pod", name), {"metadata": {"ownerReferences": references(to)}}
        )

    give("a", None)
    cluster("attach", "job", space.ref("train", "pytorchjob"), "--create", "--grace", 0)
    give("b", None)
    give("c", other)
    assert "has left the workload" in doubt_about(cluster, "job")
    assert held([earlier, released, adopted, kept]) == [True, True, True, False]


def test_a_jobs_pods_are_those_that_it_owns_whatever_their_labels(connect, space):
    cluster = connect()
    uid, [usual, stripped] = space.launch("train", pods=2)
    unlabel = {"metadata": {"labels": {"job-name": None}}}
    space.api("PATCH", space.path("Pod", stripped.path.name), unlabel)
    labels = {"controller-uid": uid, "job-name": "train"}
    impostor = space.run_pod("impostor", space.create("Widget", "other"), labels)
    cluster("attach", "job", space.ref("train"), "--create", "--grace", 0)

    assert off_node(cluster.cancel("job")) == ["VERIFIED"]
    assert held([usual, stripped, impostor]) == [False, False, True] and space.graces() == {None}


def test_a_command_can_name_a_workload_that_it_has_yet_to_make(connect, space):
    cluster = connect()
    cluster.shell("maker", "sleep 600", resource=space.ref("train", "deployment"), grace="0")
    pods = start(space, "Deployment", "train")
    assert off_node(cluster.cancel("maker")) == ["VERIFIED"] and not any(held(pods))


def test_a_forced_pod_is_in_doubt_although_another_has_taken_its_name(connect, space):
    cluster = connect()
    owner = space.create("PyTorchJob", "train")
    lost = space.run_pod("worker-0", owner)
    cluster("attach", "job", space.ref("train", "pytorchjob"), "--create", "--grace", 0)
    cluster.kill("head")
    with space.cut_off():
        space.force(lost)
        space.create("Pod", "worker-0", owner, spec=space.pod_spec() | {"nodeName": None})
        cluster.restart("head")
        assert "worker-0 on" in doubt_about(cluster, "job") and lost.held()


@pytest.mark.parametrize("through", ["Job", "Pod"])
def test_what_a_job_owns_through_other_objects_ends_with_it(connect, space, through):
    cluster = connect()
    _, [launcher] = space.launch("launcher", own_grace=1)
    owner = space.job("launcher") if through == "Job" else space.pods()[0]
    owner = {"apiVersion": KINDS[through], "kind": through} | owner
    workers = space.launch("workers", owner=owner)[1]
    workers.append(space.run_pod("ray", space.create("RayCluster", "cluster", owner)))
    neighbours = [space.run_pod("unread", space.create("Widget", "other"))]
    neighbours += space.launch("neighbour")[1]
    cluster("attach", "job", space.ref("launcher"), "--create", "--grace", 0)

    assert off_node(cluster.cancel("job")) == ["VERIFIED"]
    assert not any(held([launcher, *workers])) and all(held(neighbours))


def test_a_job_is_not_gone_while_the_pods_of_an_owner_that_it_has_deleted_stop(connect, space):
    cluster = connect()
    space.launch("launcher", own_grace=1)
    worker = space.run_pod("ray", space.create("RayCluster", "cluster", space.job("launcher")))
    cluster("attach", "job", space.ref("launcher"), "--create", "--grace", 0)
    space.api("DELETE", space.path("RayCluster", "cluster"))
    until(lambda: 300 in space.graces())
    stays(worker.held, 2)  # Several looks pass.

    assert off_node(cluster.cancel("job")) == ["VERIFIED"] and not worker.held()


def test_an_owner_that_cannot_be_read_leaves_the_workload_unverified(connect, space):
    cluster = connect(kill_timeout="3s")
    root = space.create("RayJob", "train")
    known = space.run_pod("known", root)
    hidden = space.run_pod("hidden", space.create("Widget", "between", root))
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    cluster("cancel", "job", "--detach")
    until(lambda: not known.held())

    until(lambda: "through a Widget" in cluster("status", "job").stdout)
    cluster("cancel", "job", code=4)
    assert hidden.held()


def test_a_ray_job_that_is_cut_short_on_a_shared_cluster_is_a_doubt(connect, space):
    cluster = connect()
    space.create("RayJob", "train", spec={"clusterSelector": {"ray.io/cluster": "shared"}})
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 0)
    assert "on a shared cluster" in cluster("cancel", "job", code=4).stdout
    until(lambda: not space.api("GET", space.path("RayJob", "train")))


def test_a_workload_that_a_finalizer_keeps_is_not_gone(connect, space):
    cluster = connect(kill_timeout="500ms")
    root = space.create("RayJob", "train", metadata={"finalizers": ["ray.io/rayjob-finalizer"]})
    pod = space.run_pod(
        "head", space.create("RayCluster", "cluster", root), own_grace=1, mode="plain"
    )
    cluster("attach", "job", space.ref("train", "rayjob"), "--create", "--grace", 2)

    assert "which a finalizer keeps" in cluster("cancel", "job", code=5).stdout
    until(lambda: not pod.held() and not space.api("GET", space.path("RayCluster", "cluster")))
    path = space.path("RayJob", "train")
    assert space.api("GET", path)["metadata"]["finalizers"] == ["ray.io/rayjob-finalizer"]
    space.api("PATCH", path, {"metadata": {"finalizers": None}})
    assert off_node(cluster.ended("job")) == ["VERIFIED"]
