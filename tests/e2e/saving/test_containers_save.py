"""The signal's order holds inside a container."""

import shlex

import pytest
from support.engines import Docker
from support.harness import until
from support.scenes import Scene, on
from support.training import was_killed

# A worker that prints while it saves, behind a reader that would die of the signal.
WORKER = """trap 'echo TERM >>device.checkpoint; saving=1' TERM
trap 'echo notice >>device.checkpoint' USR1
echo ready >>device.ready; until [ $saving ]; do sleep 0.05 & wait; done
for i in 1 2 3; do echo saving; sleep 0.2; done; echo saved >>device.checkpoint"""


@on(Docker)
@pytest.mark.parametrize("account", ["root", "ordinary"])
def test_a_container_saves_behind_its_wrapper_and_reader(up, engine, nobody, account):
    """An ordinary user may not signal the processes, and goes through a shell in the container."""
    cluster = up(1)
    cluster.open_to_all()
    scene = Scene(engine, nobody.home, nobody if account == "ordinary" else None)
    engine.socket.chmod(0o666)
    (scene.dir / "worker.sh").write_text(WORKER)
    script = scene.command("sh worker.sh | cat; true") + " | cat"
    run = scene.start(script, "--job", "job", env=cluster.socket("node1"))
    assert "USR1 to 1 process" in cluster("signal", "job", "USR1").stdout
    until(lambda: scene.device.lines("checkpoint"))
    assert not was_killed(cluster.cancel("job"))
    assert scene.device.lines("checkpoint") == ["notice", "TERM", "saved"]
    run.communicate()


@on(Docker)
def test_a_scripts_cleanup_waits_for_its_detached_container(engine, nobody):
    scene = Scene(engine, nobody.home, None)
    (scene.dir / "worker.sh").write_text(WORKER)
    script = "trap 'docker rm -f trainer; touch cleaned' EXIT; "
    script += scene.command("sh worker.sh", "-d", name="trainer") + "; docker logs -f trainer; true"
    run = scene.start(f"exec bash -c {shlex.quote(script)}")
    run.terminate()
    assert "killTime" not in run.end(143)["receipt"]
    assert scene.device.lines("checkpoint") == ["TERM", "saved"]
    assert (scene.dir / "cleaned").exists()
