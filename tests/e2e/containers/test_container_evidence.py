"""What proves that a container is gone, when its engine fails or its node goes."""

import json
import shlex
import signal

from support.engines import Docker, PodmanApi
from support.harness import (
    Device,
    allstop,
    outcomes,
    pause,
    resume,
    until,
)
from support.scenes import DEAF, Scene, containers_check, on


@on(PodmanApi)
def test_an_engine_that_does_not_answer_leaves_its_containers_unknown(up, engine, scene):
    cluster = up(1, kill_timeout="500ms")
    process = Device(scene.dir / "process")
    script = scene.command(DEAF, "--detach") + f"; trap '' TERM; flock -s {process.path} sleep 600"
    run = scene.start(script, "--job", "job", env=cluster.socket("node1"), grace=0.2)
    until(process.held)
    pause(engine.daemon.pid)
    try:
        job = cluster.cancel("job", code=4)
        assert outcomes(job) == {"node1": "STUCK"}
        assert not process.held()
        run.end(125)
    finally:
        resume(engine.daemon.pid)
    assert cluster.ended("job")["state"] == "CANCELLED"
    assert not scene.device.held()


@on(Docker)
def test_a_pretend_power_off_is_no_proof_for_a_container(up, engine, scene):
    cluster = up(1, ack_timeout="3s")
    script = scene.command(DEAF, "--detach") + "; sleep 600"
    scene.start(script, "--job", "job", env=cluster.socket("node1"), grace=0)
    cluster.local("preempt", "node1")
    assert outcomes(cluster.cancel("job", code=4)) == {"node1": "UNREACHABLE"}
    assert scene.device.held() and "containers" in cluster.node("node1")["problem"]
    cluster.restart("node1")
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert not scene.device.held()


@on(Docker)
def test_an_attested_container_does_not_keep_a_pretend_node_from_being_fenced(up, engine, scene):
    cluster = up(1)
    script = scene.command(DEAF, "--detach") + "; sleep 600"
    flags = ["--job", "first", "--check-hook", "no-such-program"]
    scene.start(script, *flags, env=cluster.socket("node1"), grace=0)
    cluster.cancel("first", code=4)
    cluster("confirm-gone", "first", "--reason", "a typo")
    until(lambda: cluster.keepers("node1") == [])
    cluster.start("second")
    cluster.local("preempt", "node1")
    assert outcomes(cluster.ended("second")) == {"node1": "FENCED"}


@on(Docker)
def test_a_container_that_is_slow_to_be_removed_is_no_survivor(engine, scene):
    (scene.dir / "docker").write_text(
        '#!/bin/bash\nset -o pipefail\n/usr/bin/docker "$@" | sed s/exited/removing/\n'
    )
    (scene.dir / "docker").chmod(0o755)
    script = scene.command(DEAF, "--detach") + "; sleep 600"
    run = scene.start(script, "--kill-timeout", 30, env={"PATH": f"{scene.dir}:/usr/bin"}, grace=0)
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert not scene.device.held()


@on(Docker)
def test_a_container_that_the_kernel_shows_is_alive_although_its_engine_fails(engine, nobody):
    """Its processes are root's, so only the engine could kill them."""
    (nobody.home / "docker").write_text(
        "#!/bin/sh\n[ ! -e ~/away ] || { echo $PPID >>~/away; echo it is away >&2; exit 1; }\n"
        'case "$*" in *--signal=CONT*) touch ~/away; esac\nexec /usr/bin/docker "$@"\n'
    )
    (nobody.home / "docker").chmod(0o755)
    scene = Scene(engine, nobody.home, nobody)
    env = {"PATH": f"{nobody.home}:/usr/bin:/bin"}
    script = scene.command(DEAF, "--detach") + "; sleep 600"
    run = scene.start(script, "--kill-timeout", 2, env=env)
    run.terminate()
    # The check that has learnt of the container is over once a second one has called.
    until((away := nobody.home / "away").exists)
    until(lambda: len(set(away.read_text().split())) > 1)
    run.send_signal(signal.SIGINT)
    receipt = run.end(125)["receipt"]
    check = containers_check(receipt)
    assert check["result"] == "ALIVE" and "it is away" in check["detail"]
    assert "stubborn" in [survivor["name"] for survivor in receipt["survivors"]]
    away.unlink()
    scene.device.wait_free()


@on(PodmanApi)
def test_an_engine_that_is_down_is_never_evidence_and_is_not_waited_for_in_vain(engine, scene):
    flags = ["--kill-timeout", 2]
    run = scene.start(scene.command(DEAF, "--detach") + "; echo >up; sleep 600", *flags, grace=0)
    until((scene.dir / "up").exists)
    engine.stop()
    try:
        # Nothing is made, so nothing has to be checked.
        refused = scene.start(scene.command("true", name="never"), ready=False).end(125)
        assert refused["outcome"] == "VERIFIED"
        run.terminate()
        assert containers_check(run.end(125)["receipt"])["result"] == "UNKNOWN"
    finally:
        engine.start()


@on(Docker)
def test_an_engine_that_cannot_be_asked_is_refused_and_a_remote_one_is_off_the_node(engine, scene):
    command = [
        "-o",
        "json",
        "exec",
        "--standalone",
        "--resource",
        "docker:web",
        "--",
        "touch",
        "ran",
    ]
    nowhere = engine.env | {"DOCKER_HOST": f"unix://{scene.dir}/none"}
    assert (
        "cannot follow docker:web" in allstop(*command, env=nowhere, cwd=scene.dir, code=125).stderr
    )
    assert not (scene.dir / "ran").exists()

    (scene.dir / "docker").write_text("#!/bin/sh\n")  # An engine without containers.
    (scene.dir / "docker").chmod(0o755)
    remote = {"DOCKER_HOST": "ssh://build", "PATH": f"{scene.dir}:/usr/bin"}
    done = allstop(*command, env=remote, cwd=scene.dir)
    assert containers_check(json.loads(done.stderr)["receipt"])["offNode"]


@on(Docker)
def test_a_reboot_is_no_proof_for_a_container_that_the_agent_never_heard_of(up, engine, scene):
    """The engine is not on the node that is powered off, as if it had restarted the container."""
    cluster = up(1)
    wait = "touch up; until [ -e go ]; do sleep 0.02; done"
    variables = shlex.join(
        f"{name}={value}" for name, value in engine.env.items() if name != "PATH"
    )
    script = f"{wait}; {variables} {scene.command(DEAF, '--detach', '--restart=always')}; sleep 600"
    cluster.shell("job", script, grace="100ms")
    until((scene.dir / "up").exists)
    cluster.kill("head", "node1")
    (scene.dir / "go").touch()
    until(lambda: scene.device.lines("ready"))
    cluster.local("preempt", "node1")
    cluster.restart("node1", "head")
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED"}
    assert not scene.device.held() and engine.status("task") == "exited"
