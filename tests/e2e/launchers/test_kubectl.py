"""What a job starts with the real kubectl, on a real API server."""

import json

import pytest
from support.harness import Exec, until
from support.kube import TOOLS


def start(space, script):
    env = {
        "PATH": f"{TOOLS}:/usr/bin:/bin",
        "KUBECONFIG": str(space.api.dir / "admin.json"),
        "KUBECACHEDIR": str(space.api.dir / "cache"),
    }
    return Exec("--standalone", "--", "sh", "-ec", script, env=env, cwd=space.dir)


@pytest.mark.launcher(
    "`kubectl apply`, `create` or `run`",
    "The workload is handed over and runs on, unless it is attached.",
)
def test_what_is_given_to_the_cluster_is_handed_over(space):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": space.pod_spec()}
    (space.dir / "pod.json").write_text(json.dumps(pod))
    script = f"""kubectl -n {space.name} create secret generic key --from-literal=a=b
        kubectl -n {space.name} apply --validate=false -f pod.json; touch up; sleep 600"""
    run, [device] = space.started(1, lambda: start(space, script))
    until((space.dir / "up").exists)
    run.terminate()
    end = run.end(143)
    assert end["outcome"] == "VERIFIED" and end["receipt"]["handedOver"] == ["kubectl apply"]
    assert device.held()


@pytest.mark.launcher(
    "`kubectl exec`, `debug` or `run --attach`",
    "If it still runs at the cancel, or was put in the background, the job is unconfirmed.",
)
def test_what_it_waits_for_in_the_cluster_is_not_verified(space):
    run = start(space, f"kubectl run a -n {space.name} --attach --image=deaf -- app --help")
    until(space.pods)
    run.terminate()
    end = run.end(125)
    doubts = [c["resource"] for c in end["receipt"]["checks"] if c["result"] != "GONE"]
    assert doubts == ["unfollowed:kubectl run"] and space.graces() == {None}


@pytest.mark.launcher(
    "`kubectl wait`, `logs -f` or `rollout status`, after such a hand-over",
    "If it still runs at the cancel, and no workload was attached before, the job is unconfirmed.",
)
@pytest.mark.parametrize("way", ["handed-over", "attached", "only-watched"])
@pytest.mark.parametrize("watch", ["wait --for=condition=complete job/a", "logs -f job/a"])
def test_to_wait_for_a_workload_is_not_to_hand_it_over(connect, space, tmp_path, watch, way):
    cluster = connect()
    (tmp_path / "kubectl").write_text("#!/bin/sh\n[ $1 = apply ] || { touch up; sleep 600; }\n")
    (tmp_path / "kubectl").chmod(0o755)
    script = "" if way == "only-watched" else "kubectl apply -f job.yaml; "
    script += f"touch applied; until [ -e go ]; do sleep 0.02; done; kubectl {watch}"
    env = cluster.socket("node1") | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    Exec("--job", "job", "--grace", 0, "--", "sh", "-c", script, env=env, cwd=tmp_path)
    until((tmp_path / "applied").exists)
    if way == "attached":
        space.launch("train")
        cluster("attach", "job", space.ref("train"))
    (tmp_path / "go").touch()
    until((tmp_path / "up").exists)
    cluster.cancel("job", code=4 if way == "handed-over" else 0)
