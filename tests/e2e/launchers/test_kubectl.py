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
