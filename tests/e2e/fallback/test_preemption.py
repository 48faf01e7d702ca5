"""A cloud's notice that it will take a node away cancels the node's jobs."""

import pytest
from support.clouds.metadata import Metadata
from support.clouds.probe import toml_table
from support.harness import pause, resume


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"])
def test_a_preemption_notice_starts_the_ladder_on_every_node(up, cloud):
    cluster = up(2)
    with Metadata(cloud) as metadata:
        table = toml_table("preemption", metadata.table() | {"interval": "100ms"})
        cluster.reconfigure("node2", lambda text: text + table)
        devices = cluster.start("job", "checkpoint", argument=1, grace="10m")
        elastic = cluster.start("elastic", "plain", on_node_lost="continue")
        assert "notices can be read" in cluster("doctor").stdout
        metadata.preempt(20)
        job = cluster.ended("job")
        assert devices.held() == []
        assert devices.lines("checkpoint") == [["1"]] * 2
        assert (job["cause"]["kind"], job["cause"]["node"]) == ("PREEMPTED", "node2")
        assert 10 < float(job["cancelPolicy"]["grace"].rstrip("s")) <= 25
        assert elastic.held() == ["node1"]
        assert "preemption" in cluster("run", "--nodes", "node2", "--", "true", code=125).stderr


def test_a_preemption_notice_reaches_the_peers_without_the_head(up):
    cluster = up(3, lease="10m")
    with Metadata("aws") as metadata:
        cluster.reconfigure("node2", lambda text: text + toml_table("preemption", metadata.table()))
        devices = cluster.start("job", grace="10m")
        head = cluster.pid("head")
        pause(head)
        metadata.preempt(4)
        devices.wait_free()
        resume(head)
        assert cluster.ended("job")["cause"]["kind"] == "PREEMPTED"
