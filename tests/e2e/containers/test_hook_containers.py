"""Containers that a job's hooks start."""

from support.engines import Docker
from support.harness import (
    outcomes,
    stays,
    until,
)
from support.scenes import DEAF, on


@on(Docker)
def test_a_hooks_container_is_no_survivor_while_the_hook_keeps_it_from_the_kill(up, engine, scene):
    cluster = up(1, fallback="stop", kill_timeout="1s", fence_delay="4s")
    detached = scene.command(DEAF, "--rm", "--detach")
    hooks = ["--stop-hook", detached, "--kill-hook", "until [ -e go ]; do sleep 0.1; done"]
    hooks += ["--check-hook", "test -e go || exit 2"]
    scene.start("true", "--job", "job", *hooks, env=cluster.socket("node1"), grace=4)
    until(lambda: cluster.events("PART_STUCK"))
    stays(lambda: not cluster.events("FENCE_STARTED"), 5)
    (scene.dir / "go").touch()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert not scene.device.held()


@on(Docker)
def test_confirm_gone_leaves_no_container_of_a_hook_behind(up, engine, scene):
    cluster = up(1, kill_timeout="1s")
    flags = ["--job", "job", "--check-hook", scene.command(DEAF, "--rm"), "--hook-timeout", "10m"]
    scene.start("true", *flags, env=cluster.socket("node1"), grace=0)
    until(lambda: cluster.events("PART_STUCK"))
    cluster("confirm-gone", "job", "--reason", "the service is down")
    until(lambda: cluster.keepers("node1") == [])
    assert not scene.device.held()


@on(Docker)
def test_a_hook_that_hangs_in_a_container_closes_no_node(up, engine, scene):
    cluster = up(1, fallback="stop", kill_timeout="1s", fence_delay="4s")
    check = "test -e mended || " + scene.command(DEAF, "--rm").replace("--name=task ", "")
    flags = ["--job", "job", "--check-hook", check, "--hook-timeout", 6]
    scene.start("true", *flags, env=cluster.socket("node1"), grace=0)
    until(lambda: len(scene.device.lines("ready")) == 3 or cluster.power() != ["on"])
    assert cluster.power() == ["on"]
    stays(lambda: not cluster.node("node1")["quarantined"], 1)
    (scene.dir / "mended").touch()
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert not scene.device.held()


@on(Docker)
def test_a_container_that_a_hook_starts_ends_with_the_job(engine, scene):
    ready = "until [ -e device.ready ]; do sleep 0.02; done"
    hook = ["--cleanup-hook", f"{scene.command(DEAF, '--detach')}; {ready}"]
    scene.start("true", *hook, grace=1, ready=False).end(0)
    assert scene.device.lines("ready") and not scene.device.held()
