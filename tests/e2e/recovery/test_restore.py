"""Moving a store between SQLite and etcd, and back in time."""

import re

from support.harness import STUBBORN, Device, Exec, outcomes, pause, resume, until
from support.stores import records


def use_etcd(cluster, store):
    with open(cluster.config("head"), "a") as file:
        file.write(f'\n[etcd]\nendpoints = ["{store.options["etcd"]}"]\nleader_lease = "2s"\n')


def use_sqlite(cluster):
    cluster.config("head").write_text(cluster.config("head").read_text().split("\n[etcd]")[0])


def offline(cluster, verb, *arguments, **options):
    return cluster(verb, *arguments, "--head-config", cluster.config("head"), **options).stderr


def test_a_store_moves_to_etcd_and_back_under_a_running_job(up, etcd, tmp_path):
    cluster, store = up(2), etcd()
    devices = cluster.start("job")
    cluster("run", "--job", "done", "--nodes", "node1", "--", "true", *["x" * 100_000] * 9)
    cluster("cancel", "buried", code=3)
    done = cluster.job("done")
    cluster.kill("head")
    offline(cluster, "backup", tmp_path / "before.db")

    use_etcd(cluster, store)
    assert "bring it along" in cluster.local("restart", "head", code=1).stderr
    assert "resume-fencing" not in offline(
        cluster, "restore", cluster.home("head") / "state/head.db"
    )
    offline(cluster, "backup", tmp_path / "after.db")
    assert records(tmp_path / "after.db") == records(tmp_path / "before.db")
    cluster.restart("head")
    assert cluster.job("done") == done
    cluster("doctor")

    # The agents have now seen an epoch, and another, which the backup has not.
    cluster("backup", tmp_path / "live.db")
    cluster.stop("head")
    cluster.restart("head")
    cluster.stop("head")
    use_sqlite(cluster)
    assert "resume-fencing" in offline(cluster, "restore", tmp_path / "live.db")
    cluster.restart("head")
    until(lambda: all(node["connected"] for node in cluster.json("nodes")["nodes"]))
    assert cluster.job("done") == done
    cluster("run", "--job", "buried", "--nodes", "node1", "--", "true", code=125)
    assert devices.all_held()
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}


def test_a_restore_replaces_nothing_unasked_and_keeps_what_it_replaces(up, etcd, tmp_path):
    for kind, options in (("sqlite", {}), ("etcd", etcd().options)):
        cluster = up(1, **options)
        backup = tmp_path / f"{kind}.db"
        cluster("backup", backup)
        cluster("set", "create", "later", "--nodes", "spare")
        assert "in use" in offline(cluster, "restore", backup, "--replace", code=1)
        cluster.stop("head")
        assert "--replace" in offline(cluster, "restore", backup, code=1)
        kept = re.search(r" as (.*)", offline(cluster, "restore", backup, "--replace"))[1]
        assert "set/later" in records(kept)
        cluster.restart("head")
        assert [one["name"] for one in cluster.json("set", "list")["nodeSets"]] == ["local"]
        cluster.local("down")


def test_a_restored_head_does_not_vouch_for_nodes_that_it_has_yet_to_hear(up, tmp_path):
    cluster = up(2, lease="5m")
    cluster("backup", tmp_path / "backup.db")
    devices = cluster.start("job", nodes=["node1"], label="run=7")
    cluster.kill("head", "node1", "node2")
    offline(cluster, "restore", tmp_path / "backup.db", "--replace")
    cluster.restart("head")
    cancel = ["cancel", "-l", "run=7", "-y"]
    cluster("set", "create", "later", "--nodes", "node3")
    assert cluster.json(*cancel, code=4)["unsearchedNodes"] == ["node1", "node2", "node3"]
    cluster("set", "delete", "later")
    cluster("node", "confirm-off", "node2", "--reason", "it was scrapped")
    cluster.restart("node1")
    cluster(*cancel)
    assert devices.held() == []


def test_a_node_that_is_off_by_then_takes_no_other_along_when_fencing_resumes(up, tmp_path):
    cluster = up(2, fallback="stop", ack_timeout="500ms", fence_delay=0, lease="5m")
    devices = cluster.start("job", nodes=["node2"], grace=0)
    cluster("backup", tmp_path / "backup.db")
    cluster.kill("head", "node2")
    offline(cluster, "restore", tmp_path / "backup.db", "--replace")
    cluster.restart("head")
    cluster("cancel", "job", "--detach")
    until(lambda: cluster.events("FENCE_BLOCKED"))
    cluster.local("preempt", "node2")
    until(lambda: cluster.events("NODE_OFF"))
    cluster("resume-fencing")
    assert outcomes(cluster.ended("job")) == {"node2": "FENCED"} and devices.held() == []
    assert cluster.power() == ["on", "stopped"] and not cluster.events("FENCE_STARTED")


def test_a_node_that_is_on_again_by_then_keeps_its_jobs_open_until_it_is_fenced(up, tmp_path):
    cluster = up(2, fallback="stop", lease="5m")
    cluster.start("job", nodes=["node2"], grace=0)
    cluster("backup", tmp_path / "backup.db")
    cluster.kill("head")
    cluster.local("preempt", "node2")
    offline(cluster, "restore", tmp_path / "backup.db", "--replace")
    cluster.restart("head")
    until(lambda: cluster.events("NODE_OFF"))
    (cluster.home("node2") / "power").write_text("on\n")
    until(lambda: cluster.node("node2")["power"] == "ON")
    cluster("resume-fencing")
    cluster("cancel", "job", "--timeout=2s", code=4)  # The boot may have restarted a container.
    assert "start its agent" in cluster.node("node2")["problem"]
    assert cluster.power() == ["on", "on"]
    cluster("set", "fence", "local", "--nodes=node2", "-y")
    assert outcomes(cluster.ended("job")) == {"node2": "FENCED"}


def test_a_job_is_not_gone_while_an_unheard_node_may_have_admitted_a_part(up, tmp_path):
    cluster = up(2, lease="5m")

    def start_part(node):
        device = Device(tmp_path / node)
        flags = ["--job=job", "--num-nodes=2", "--grace=0"]
        run = Exec(*flags, "--", STUBBORN, "deaf", device.path, env=cluster.socket(node))
        until(lambda: device.lines("ready"))
        return run, device

    first, _ = start_part("node1")
    cluster("backup", tmp_path / "backup.db")
    second, device = start_part("node2")
    cluster.kill("head")
    pause(cluster.pid("node2"))
    cluster.kill("node1")
    offline(cluster, "restore", tmp_path / "backup.db", "--replace")
    cluster.restart("head", "node1")
    cluster("cancel", "job", "--timeout=3s", code=4)
    assert device.held()
    cluster.kill("head")
    cluster.restart("head")
    resume(cluster.pid("node2"))
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED", "node2": "VERIFIED"}
    assert not device.held()
    for run in (first, second):
        run.communicate()


def test_a_restore_waits_for_every_head_to_stop(up, etcd, tmp_path):
    cluster = up(1, heads=2, **etcd().options)
    cluster("backup", tmp_path / "backup.db")
    cluster.stop("head")
    assert cluster.leader() == "head2"
    said = offline(cluster, "restore", tmp_path / "backup.db", "--replace", code=1)
    assert "leads; stop every head first" in said


def test_what_is_no_backup_is_refused(up, tmp_path):
    cluster = up(1)
    cluster.stop("head", "node1")
    (tmp_path / "text").write_text("not a database" * 100)
    (tmp_path / "empty").touch()
    agents = cluster.home("node1") / "state/agent.db"
    before = sorted((cluster.home("head") / "state").iterdir())
    for path in (tmp_path / "text", tmp_path / "empty", tmp_path / "missing", tmp_path, agents):
        assert str(path) in offline(cluster, "restore", path, "--replace", code=1)
    assert sorted((cluster.home("head") / "state").iterdir()) == before
