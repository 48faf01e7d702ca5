"""Clusters whose head reaches a real API server, with just the rights of the shipped manifest."""

import json
import time

import pytest

from support.kube import ControlPlane, Namespace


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


def doubt_about(cluster, job):
    """Cancels a job whose Kubernetes Job cannot be verified, and returns the reason."""
    began = time.monotonic()
    [part] = cluster.cancel(job, code=4)["offNodeParts"]
    assert time.monotonic() - began < 60, "it has waited for the kill timeout"
    [check] = part["receipt"]["checks"]
    assert (part["outcome"], check["result"], check["permanent"]) == ("STUCK", "UNKNOWN", True)
    assert f"allstop confirm-gone {job}" in check["detail"]
    return check["detail"]
