"""Kubernetes workloads under a head that has been restored from a backup."""

from support.harness import outcomes, until


def lose(space, pod):
    """The records of the Job and of its pod go, while the pod's node is cut off."""
    space.reachable = False
    space.set_ready("Unknown")
    space.api("DELETE", space.path("Job", "train"), {"propagationPolicy": "Background"})
    space.force(pod)


def restore(cluster, backup):
    cluster("restore", backup, "--replace", "--head-config", cluster.config("head"))
    cluster.restart("head")


def test_a_restored_head_waits_to_be_told_of_what_was_attached_since(connect, space, tmp_path):
    cluster = connect()
    cluster("set", "update", "local", "--provider", "local", "--fallback", "stop")
    cluster.start("job", label="run=7", grace=0)
    cluster("backup", tmp_path / "backup.db")
    _, [pod] = space.launch("train")
    cluster("attach", "job", space.ref("train"))
    cluster.kill("head")
    cluster.local("preempt", "node1")
    restore(cluster, tmp_path / "backup.db")
    until(lambda: cluster.events("NODE_OFF"))
    answer = cluster.json("cancel", "-l", "run=7", "-y", "--timeout=1s", code=4)
    assert answer["unsearchedNodes"] == ["node1", "the head before its restore"] and pod.held()

    cluster("attach", "job", space.ref("train"))
    cluster("resume-fencing")
    assert outcomes(cluster.ended("job")) == {"node1": "FENCED"} and not pod.held()
    cluster("cancel", "-l", "run=7", "-y")


def test_a_job_that_has_ended_since_the_backup_leaves_its_successors_workload_alone(
    connect, space, tmp_path
):
    cluster = connect()
    cluster.shell("first", "sleep 600", resource=space.ref("train"), grace="0")
    space.launch("train", mode="plain")
    cluster("backup", tmp_path / "backup.db")
    cluster("cancel", "first")
    cluster.shell("second", "sleep 600", resource=space.ref("train"), grace="0")
    _, [pod] = space.launch("train", mode="plain")
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head")
    restore(cluster, tmp_path / "backup.db")
    until(lambda: cluster.job("first")["state"] == "CANCELLING")
    assert "may be a later job's" in cluster("cancel", "first", code=4).stdout
    assert pod.held() and space.job("train")


def test_so_does_one_that_only_a_late_agent_remembers(connect, space, tmp_path):
    cluster = connect(2)
    cluster("backup", tmp_path / "backup.db")
    cluster.shell("first", "sleep 600", nodes="node1", resource=space.ref("train"), grace="0")
    space.launch("train", mode="plain")
    until(lambda: "startTime" in cluster.job("first")["parts"][0].get("receipt", {}))
    cluster.local("preempt", "node1")
    cluster("cancel", "first")
    cluster.shell("second", "sleep 600", nodes="node2", resource=space.ref("train"), grace="0")
    _, [pod] = space.launch("train", mode="plain")
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head")
    restore(cluster, tmp_path / "backup.db")
    cluster.restart("node1")
    until(lambda: cluster("status", "first", code=None).returncode == 0)
    assert "may be a later job's" in cluster("cancel", "first", code=4).stdout
    assert pod.held() and space.job("train")


def test_one_that_still_runs_ends_what_it_has_made_since(connect, space, tmp_path):
    cluster = connect()
    cluster.shell("job", "sleep 600", resource=space.ref("train"), grace="0")
    cluster("backup", tmp_path / "backup.db")
    _, [pod] = space.launch("train", mode="plain")
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head")
    restore(cluster, tmp_path / "backup.db")
    until(lambda: cluster.node("node1")["connected"])
    cluster("cancel", "job", code=None)
    assert not pod.held()


def test_a_pod_that_has_come_and_vanished_since_the_backup_is_a_doubt(connect, space, tmp_path):
    cluster = connect()
    script = "until [ -e go ]; do sleep 0.05; done"
    cluster.shell("job", script, resource=space.ref("train"), grace="0")
    cluster("backup", tmp_path / "backup.db")
    _, [pod] = space.launch("train", backoffLimit=0)
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head")
    lose(space, pod)
    (cluster.work / "go").touch()
    until(lambda: not cluster.keepers("node1"))
    restore(cluster, tmp_path / "backup.db")
    assert "confirm-gone" in cluster("cancel", "job", code=4).stdout and pod.held()


def test_a_name_that_only_an_agent_remembers_is_not_verified_by_absence(connect, space, tmp_path):
    cluster = connect()
    cluster("backup", tmp_path / "backup.db")
    cluster.shell("job", "sleep 600", resource=space.ref("train"), grace="0")
    _, [pod] = space.launch("train", backoffLimit=0)
    cluster("set", "hold", "local", "--for", "10m")
    cluster.kill("head")
    lose(space, pod)
    restore(cluster, tmp_path / "backup.db")
    until(lambda: cluster("status", "job", code=None).returncode == 0)
    assert "may have had pods" in cluster("cancel", "job", code=4).stdout and pod.held()
