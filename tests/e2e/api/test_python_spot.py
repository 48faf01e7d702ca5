"""The spot controller among the Python client's examples."""

import sys

import pytest
from support.harness import ROOT, Device, outcomes, pause, until
from support.python_client import Python

POLICY = {"fallback": "stop", "scope": "failed-nodes", "ack_timeout": "5s", "fence_delay": "500ms"}


class Training:
    """The controller, and what tests/workloads/resumer.py leaves in its directory."""

    def __init__(self, package, cluster, nodes, *flags, steps=30):
        self.dir = cluster.work / "training"
        self.dir.mkdir(exist_ok=True)
        (self.dir / "log").touch()
        self.allow(0)
        self.controller = Python(
            package,
            cluster.env,
            ROOT / "deploy/python/examples/spot.py",
            *("--node-set=local", "--name=llama", f"--nodes={nodes}", "--grace=4", *flags, "--"),
            *(sys.executable, ROOT / "tests/workloads/resumer.py", self.dir, str(steps)),
        )

    def allow(self, steps):
        (self.dir / "data").write_text(str(steps))

    def log(self, word):
        lines = map(str.split, (self.dir / "log").read_text().splitlines())
        return [(job, node, value) for job, node, said, value in lines if said == word]

    def reach(self, step, ranks):
        """Trains up to a step, and returns the job that took it and its nodes."""
        self.allow(step)

        def there():
            assert self.controller.poll() in (None, 0)
            found = [(job, node) for job, node, value in self.log("step") if value == str(step)]
            return len(found) >= ranks and found

        jobs, nodes = zip(*until(there), strict=True)
        [job] = set(jobs)
        return job, sorted(nodes)

    def devices(self, job="*"):
        return [Device(path) for path in self.dir.glob(f"{job}@*.gpu")]

    def hear(self, words):
        """Waits until the controller says this."""
        until(lambda: words in self.controller.line())


@pytest.fixture
def train(package):
    started = []

    def start(*arguments, **options):
        started.append(Training(package, *arguments, **options))
        return started[-1]

    yield start
    for training in started:
        training.controller.kill()
        training.controller.communicate()


@pytest.mark.parametrize("loss", ["preempted", "hung"])
def test_skypilot_1998_training_outlives_a_worker_and_then_the_head(up, train, loss):
    cluster = up(5, head_on="node1", lease=15, **POLICY)
    neighbour = cluster.start("neighbour", "plain", nodes=["node2"])
    training = train(cluster, 3)
    first, nodes = training.reach(10, ranks=3)
    assert nodes == ["node1", "node3", "node4"]

    # Behind a hung agent the rank lives on, and keeps its GPU until the node is powered off.
    cluster.local("preempt", "node3") if loss == "preempted" else pause(cluster.pid("node3"))
    until(lambda: len(training.log("starts")) == 6)
    second, nodes = training.reach(20, ranks=3)
    assert nodes == ["node1", "node4", "node5"]
    assert outcomes(cluster.job(first))["node3"] == "FENCED"
    assert neighbour.all_held()

    cluster.local("preempt", "node1")
    for device in training.devices(second):
        device.wait_free()
    # The GPUs are free, but nobody can vouch for node1, so nothing may start.
    training.hear(f"waiting: {second} is not known to be gone on node1;")
    assert len(training.log("starts")) == 6
    cluster.restart("node1", "head")
    until(lambda: len(training.log("starts")) == 9)
    third, nodes = training.reach(30, ranks=3)
    assert "node3" not in nodes
    assert training.controller.output().endswith("is SUCCEEDED\n")

    assert training.log("overlaps") == []
    assert [device.held() for device in training.devices()] == [False] * 9
    starts = {(job, step) for job, _, step in training.log("starts")}
    assert starts == {(first, "0"), (second, "10"), (third, "20")}
    steps = sorted(int(step) for _, _, step in training.log("step"))
    assert steps == sorted([*range(1, 31)] * 3)
    assert (training.dir / "checkpoint").read_text() == "30"
    states = [cluster.job(job)["state"] for job in (first, second, third)]
    assert states == ["CANCELLED", "CANCELLED", "SUCCEEDED"]


def test_a_new_controller_takes_over_and_respects_an_admins_cancel(up, train):
    cluster = up(1)
    crashed = train(cluster, 1)
    first, _ = crashed.reach(5, ranks=1)
    crashed.controller.kill()
    training = train(cluster, 1)
    until(lambda: len(training.log("starts")) == 2)
    second, _ = training.reach(6, ranks=1)
    assert training.log("starts") == [(first, "node1", "0"), (second, "node1", "5")]
    cluster("cancel", second)
    training.controller.output(code=1)
    assert training.log("overlaps") == []
    assert [device.held() for device in training.devices()] == [False, False]


def test_it_gives_up_on_a_command_that_keeps_failing(up, train):
    cluster = up(1)
    said = train(cluster, 1, "--attempts=2", steps="not a number").controller.output(code=1)
    assert said.count(" is FAILED\n") == 2
    assert [job["state"] for job in cluster.json("list", "--state=failed")["jobs"]] == [
        "FAILED"
    ] * 2
