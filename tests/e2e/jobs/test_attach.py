"""Attaching resources to running parts, and what is left of them when a node goes."""

import shutil

import pytest
from support.api import connect
from support.harness import BIN, outcomes, stays, until

FAST = {"kill_timeout": "1s", "fence_delay": "200ms"}


class Remote:
    """Something beyond the nodes. Its check hook exits with whatever the test has set."""

    GONE, ALIVE, UNKNOWN = 0, 1, 2

    def __init__(self, cluster, state):
        self._path = cluster.work / "remote"
        self.hooks = ["--check-hook", f"exit $(cat {self._path})"]
        self.set(state)

    def set(self, state):
        self._path.with_suffix(".new").write_text(str(state))
        self._path.with_suffix(".new").rename(self._path)


def off_node(job):
    return [(part["formerNode"], part["outcome"]) for part in job["offNodeParts"]]


def test_resources_go_to_the_chosen_parts(up):
    cluster = up(3)
    inside = f"env -u ALLSTOP_CONFIG WHO=inside {BIN}/allstop attach"
    cleanup = "--cleanup-hook 'touch $WHO-$ALLSTOP_NODE'"
    refused = f"{inside} --resource k8s-job:a/b 2>refusal"
    script = f"{refused}; {inside} {cleanup} && touch up-$ALLSTOP_NODE; exec sleep 600"
    cluster.shell("job", script, "node[1-2]")
    cluster("attach", "job", "--cleanup-hook", "touch all-$ALLSTOP_NODE")
    one = ["--nodes", "node2", "--cleanup-hook", "touch one-$ALLSTOP_NODE"]
    parts = cluster.json("attach", "job", *one)["job"]["parts"]
    assert len(parts[1]["receipt"]["resources"]) >= 2
    until(lambda: len(list(cluster.work.glob("up-*"))) == 2)

    assert "only the head" in (cluster.work / "refusal").read_text()
    assert "no part on" in cluster("attach", "job", "docker:x", "--nodes", "node3", code=2).stderr
    assert "not inside a job" in cluster("attach", "--resource", "docker:x", code=2).stderr
    assert "[kubernetes" in cluster("attach", "job", "k8s-job:a/b", code=1).stderr
    assert "nothing to confirm" in cluster("confirm-gone", "job", "--reason", "x", code=1).stderr
    cluster("attach", "job", code=2)

    cluster("cancel", "job")
    cleaned = {path.name for path in cluster.work.glob("[aio]*-node?")}
    assert cleaned == {"all-node1", "all-node2", "inside-node1", "inside-node2", "one-node2"}
    cluster("attach", "job", "docker:x", code=1)


def test_nothing_is_powered_off_for_what_is_beyond_the_node(up):
    cluster = up(2, fallback="stop", **FAST)
    remote = Remote(cluster, Remote.ALIVE)
    devices = cluster.start("job")
    cluster("attach", "job", "--nodes", "node1", *remote.hooks)
    cluster("attach", "job", "--nodes", "node1", "--cleanup-hook", "true")

    until(lambda: cluster("cancel", "job", code=None).returncode == 5)
    job = cluster.job("job")
    assert outcomes(job) == {"node1": "STUCK", "node2": "VERIFIED"} and not devices.held()
    assert "alive" in cluster("confirm-gone", "job", "--reason", "I hope", code=1).stderr
    stays(lambda: not cluster.events("FENCE_STARTED"), 1)

    # An admin's fence does not wait for it, and does not prove it gone.
    cluster("set", "fence", "local", "--nodes", "node1", "-y")
    job = cluster.cancel("job", code=4)
    assert outcomes(job)["node1"] == "FENCED" and off_node(job) == [("node1", "STUCK")]

    cluster.kill("head")
    cluster.restart("head", "node1")
    until(lambda: cluster("cancel", "job", code=None).returncode == 5)
    remote.set(Remote.GONE)
    assert off_node(cluster.ended("job")) == [("node1", "VERIFIED")]
    until(lambda: cluster.node("node1")["reusable"])


@pytest.mark.parametrize("nodes", [["node1"], ["node1", "node2"]], ids=["alone", "with another"])
def test_agents_do_not_vouch_for_what_a_replaced_node_has_left(up, nodes):
    cluster = up(2, fallback="stop", **FAST)
    cluster.start("job", nodes=nodes, label="run=7", grace=0)
    cluster("attach", "job", "--nodes", "node1", *Remote(cluster, Remote.UNKNOWN).hooks)
    cluster("set", "fence", "local", "--nodes", "node1", "-y")
    assert off_node(cluster.cancel("job", code=4)) == [("node1", "STUCK")]
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    until(lambda: cluster.node("node1")["connected"])
    cluster("set", "hold", "local", "--for", "10m")  # Once they confirm, they have had a renewal.
    cluster.kill("head")
    done = cluster("cancel", "job", code=4)
    assert "the head" in done.stdout + done.stderr
    assert cluster.json("cancel", "-l", "run=7", "-y", code=4)["unsearchedNodes"] == ["the head"]


def test_nor_does_an_agent_that_was_away_when_it_was_left(up, pb):
    cluster = up(3, fallback="stop", lease="5m", **FAST)
    cluster.start("job", nodes=["node1", "node2"], label="run=7", grace=0)
    cluster("attach", "job", "--nodes", "node1", *Remote(cluster, Remote.UNKNOWN).hooks)
    cluster.kill("node3")

    def ask(node):
        request = pb.CancelJobsRequest(label_selector={"run": "7"}, dry_run=True)
        return pb.JobServiceStub(connect(cluster, node)).CancelJobs(request)

    cluster("set", "fence", "local", "--nodes", "node1", "-y")
    assert off_node(cluster.cancel("job", code=4)) == [("node1", "STUCK")]
    shutil.rmtree(cluster.home("node1") / "state")
    cluster.restart("node1")
    until(lambda: cluster.node("node1")["connected"])
    until(lambda: "the head" in str(ask("node2").unsearched_nodes))
    cluster.kill("head")
    cluster.restart("node3")
    assert ask("node3").unsearched_nodes == ["the head"]
    request = pb.CancelJobsRequest(job_ids=["job"], timeout={"seconds": 1})
    [job] = pb.JobServiceStub(connect(cluster, "node3")).CancelJobs(request).jobs
    assert job.state == pb.Job.CANCELLING
    assert "only the head can settle it" in str(job.parts[1].receipt.warnings)


def test_a_refused_attach_does_not_pass_for_the_heads_knowledge_of_a_later_one(up, tmp_path):
    cluster = up(1, lease="5m")
    attach = f"env -u ALLSTOP_CONFIG {BIN}/allstop attach --check-hook=true && touch attached"
    cluster.shell("job", f"touch up; until [ -e go ]; do sleep 0.05; done; {attach}; sleep 600")
    until((tmp_path / "up").exists)
    cluster("attach", "job", "--check-hook=false", "--device=/dev/missing", code=1)
    cluster("set", "hold", "local", "--for", "10m")  # Once node1 confirms, it has heard all else.
    cluster.kill("head")
    (tmp_path / "go").touch()
    stays(lambda: not (tmp_path / "attached").exists(), 3)
    cluster.restart("head")
    until((tmp_path / "attached").exists)


def test_a_node_without_a_head_stays_on_for_what_is_beyond_it(up):
    cluster = up(1, fallback="stop", scope="failed-nodes", lease="2s", **FAST)
    remote = Remote(cluster, Remote.ALIVE)
    cluster.start("job")
    cluster("attach", "job", *remote.hooks)
    cluster.kill("head")
    until(lambda: outcomes(cluster.job("job")) == {"node1": "STUCK"})
    stays(lambda: cluster.power() == ["on"], 3)


def test_an_admin_can_confirm_what_cannot_be_checked(up):
    cluster = up(3, **FAST)
    remote = Remote(cluster, Remote.UNKNOWN)
    cluster.start("job")
    cluster("attach", "job", *remote.hooks)
    assert set(outcomes(cluster.cancel("job", code=4)).values()) == {"STUCK"}
    assert not cluster.node("node1")["quarantined"]

    # One agent hears at once, one from the next head, and one after its node was off.
    cluster.kill("node2")
    cluster.local("preempt", "node3")
    until(lambda: off_node(cluster.job("job")) == [("node3", "STUCK")])
    confirm = ["confirm-gone", "job", "--reason", "the licence server is scrapped"]
    receipt = cluster(*confirm).stdout
    assert "admin says that it is gone: the licence server is scrapped" in receipt
    job = cluster.json(*confirm)["job"]
    assert job["state"] == "CANCELLED" and off_node(job) == [("node3", "ATTESTED")]
    assert outcomes(job) == {"node1": "ATTESTED", "node2": "ATTESTED", "node3": "FENCED"}
    [event] = cluster.events("PART_ATTESTED")
    assert event["actor"] == "admin"
    until(lambda: cluster.node("node1")["reusable"])

    cluster.kill("head")
    cluster.restart("head", "node2", "node3")
    until(
        lambda: all(cluster.node(n)["reusable"] and not cluster.keepers(n) for n in cluster.nodes)
    )
    assert outcomes(cluster.job("job")) == outcomes(job)


def test_an_admin_can_overrule_a_hook_that_never_says_gone(up):
    cluster = up(1, **FAST)
    cluster.start("job", check_hook="cat /no/such/state")
    cluster("cancel", "job", code=5)
    confirm = ["confirm-gone", "job", "--reason", "the hook has a typo"]
    assert "--overrule-hooks" in cluster(*confirm, code=1).stderr
    assert cluster.json(*confirm, "--overrule-hooks")["job"]["state"] == "CANCELLED"
    until(lambda: cluster.node("node1")["reusable"])
