"""A part's engine socket: what passes it, who may use it, and where it leads."""

import os
import subprocess

import pytest
from support.engine_clients import (
    as_the_nodes_engine,
    python,
    sdk_run,
    with_plugin,
    write_compose_file,
)
from support.engines import IMAGE, Docker, Podman, PodmanApi
from support.harness import BIN, free_ports, kill, outcomes, until
from support.scenes import DEAF, containers_check, on

WAIT = "echo $DOCKER_HOST >host.new; mv host.new host; until [ -e go ]; do sleep 0.02; done"


def host_of(scene):
    until((scene.dir / "host").exists)
    return (scene.dir / "host").read_text().strip()


def assert_ends_with_the_job(scene, script, env=None):
    run = scene.start(script + "; sleep 600", env=env, grace=0)
    run.terminate()
    receipt = run.end(137)["receipt"]
    assert not scene.device.held()
    return receipt


@on(Docker)
@pytest.mark.parametrize("docker", ["docker", "/usr/bin/docker"])
def test_bytes_half_closed_streams_and_exit_codes_pass_unchanged(scene, docker):
    (scene.dir / "in").write_bytes(os.urandom(3 << 20))
    script = f"""
        {docker} run --name=task -i --network=none {IMAGE} sh -c 'busybox cat; exit 7' <in >out
        echo $? >code; {docker} cp in task:/in && {docker} cp task:/in back"""
    scene.start(script, ready=False).end(0)
    sent, *got = ((scene.dir / name).read_bytes() for name in ("in", "out", "back"))
    assert got == [sent, sent] and (scene.dir / "code").read_text() == "7\n"


@on(Docker)
def test_a_stream_is_not_held_back_and_a_refused_upgrade_hides_no_later_create(scene):
    code = (
        f"c = {sdk_run(scene, 'echo one; sleep 600', detach=True)}"
        "assert next(c.logs(stream=True)) == b'one\\n'\n"
        "import http.client, json, socket\n"
        "h = http.client.HTTPConnection('d'); h.sock = socket.socket(socket.AF_UNIX)\n"
        "h.sock.connect(os.environ['DOCKER_HOST'][7:])\n"
        "def post(path, body, **headers):\n"
        "    h.request('POST', path, iter([json.dumps(body).encode()]), headers)\n"
        "    with h.getresponse() as r: r.read(); return r.status\n"
        "kind = {'Content-Type': 'application/json'}\n"
        "assert post('/exec/none/start', {}, Connection='Upgrade', Upgrade='tcp', **kind) == 404\n"
        f"config = {{'Image': {IMAGE!r}, 'Cmd': ['true']}}\n"
        "assert post('/containers/create?name=raw', config, **kind) == 201"
    )
    [warning] = scene.start(python(code), ready=False, grace=0).end(0)["receipt"]["warnings"]
    assert "raw had never started" in warning


@on(Docker)
def test_it_gives_nobody_an_engine_that_they_did_not_have(up, engine, scene, nobody):
    cluster = up(1)
    cluster.open_to_all()
    with as_the_nodes_engine(engine):
        scene.dir.chmod(0o777)
        script = f"/usr/bin/docker ps 2>said; {WAIT}"
        cluster.shell("job", script, user="nobody", env="PATH=/usr/bin")
        host = host_of(scene)
        assert "permission denied" in (scene.dir / "said").read_text().lower()

        def lists(setup):
            script = f"{setup} && exec /usr/bin/docker --host={host} ps"
            isolated = ["unshare", "--pid", "--fork", "--mount", "sh", "-c", script]
            return subprocess.run(isolated).returncode == 0

        assert lists("true") and not lists(f"mount -t tmpfs none {engine.dir}")


@on(Docker)
def test_a_new_keeper_takes_it_over_and_open_connections_go_on(up, scene):
    cluster = up(1)
    code = (
        "client.ping(); open('up', 'w')\n"
        "while not os.path.exists('go'): time.sleep(0.02)\n"
        f"{sdk_run(scene, 'sleep 600', detach=True)}"
        f"client = docker.from_env()\n{sdk_run(scene, DEAF)}"
    )
    scene.start(python(code), "--job=job", env=cluster.socket("node1"), grace=0, ready=False)
    until((scene.dir / "up").exists)
    kill(min(cluster.keepers("node1")))
    until(lambda: cluster("attach", "job", "--cleanup-hook", "true", code=None).returncode == 0)
    (scene.dir / "go").touch()
    until(lambda: scene.device.lines("ready"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert scene.engine("ps", "--quiet") == ""


@on(Docker)
def test_the_outer_job_ends_what_a_library_has_made_in_an_inner_one(scene):
    inner = f"{BIN}/allstop exec --standalone --grace=10m -- {python(sdk_run(scene, DEAF))}"
    assert_ends_with_the_job(scene, inner)


@on(Docker)
def test_a_hook_has_it_too(scene):
    ready = "until [ -e device.ready ]; do sleep 0.02; done"
    hook = f"--cleanup-hook={python(sdk_run(scene, DEAF, detach=True))}; {ready}"
    scene.start("true", hook, grace=1, ready=False).end(0)
    assert scene.device.lines("ready") and not scene.device.held()


@on(Docker)
@pytest.mark.parametrize("docker", ["docker", "/usr/bin/docker"])
def test_a_container_that_mounts_it_gets_the_engines_own(engine, scene, docker):
    mount = "--volume=${DOCKER_HOST#unix://}:/socket"
    scene.start(f"{docker} run --name=task --network=none {mount} {IMAGE} true", ready=False).end(0)
    assert [one["Source"] for one in engine.inspect("task")["Mounts"]] == [str(engine.socket)]


@on(PodmanApi)
@pytest.mark.parametrize("how", ["variable", "context", "compose"])
def test_another_engine_is_reached_and_followed(engine, scene, how):
    """The engine is on a TCP port, and nothing is on the node's usual socket."""
    far = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    serve = ["podman", "system", "service", "--time=0", far]
    write_compose_file(scene, DEAF)
    create = f"docker context create far --docker=host={far}"
    script = {
        "variable": python(sdk_run(scene, DEAF, detach=True)),
        "context": f"{create}; docker context use far; /usr/bin/{scene.command(DEAF, '-d')}",
        "compose": f"{create}; docker --context=far compose up --detach",
    }[how]
    env = with_plugin(scene, "compose") | {"DOCKER_HOST": far if how == "variable" else ""}
    with subprocess.Popen(serve, env=engine.env) as server:
        try:
            until(lambda: engine("-H", far, "ps", check=False) is not None)
            receipt = assert_ends_with_the_job(scene, script, env)
        finally:
            server.kill()
    assert containers_check(receipt)["offNode"]


@on(Docker)
def test_no_follow_leaves_the_variable_and_the_containers_alone(engine, scene):
    script = f"echo $DOCKER_HOST >host; {scene.command(DEAF, '--detach')}"
    receipt = scene.start(script, "--no-follow=containers", ready=False).end(0)["receipt"]
    assert receipt["handedOver"] and host_of(scene) == engine.env["DOCKER_HOST"]
    assert engine.status("task") == "running"


@on(Podman)
@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
@pytest.mark.parametrize("grace", [0, 1])
def test_no_follow_leaves_podmans_containers_although_they_descend_from_the_job(
    engine, scene, containment, grace
):
    flags = ["--no-follow=containers", "--containment", containment]
    script = f"{scene.command(DEAF, '--detach')}; touch returned; sleep 600"
    run = scene.start(script, *flags, grace=grace)
    until((scene.dir / "returned").exists)
    run.terminate()
    assert run.end(143 if grace else 137)["receipt"]["handedOver"]
    assert scene.device.held()
    engine("exec", "task", "sh", "-c", ":")


@on(PodmanApi)
def test_a_pod_is_a_doubt(engine, scene):
    command = ["podman", "pod", "create", "--infra=false", "--name=pod"]
    subprocess.run(command, env=engine.env, check=True)
    engine.cli = "podman"
    try:
        engine(*scene.container(DEAF, "--pod=pod", verb="create"))
    finally:
        del engine.cli
    script = "/usr/bin/podman --url=$DOCKER_HOST pod start pod"
    checks = scene.start(script, ready=False).end(125)["receipt"]["checks"]
    engine("kill", "task")
    assert [c["resource"][:11] for c in checks if c["result"] != "GONE"] == ["unfollowed:"]


@on(Docker)
def test_a_wrapper_may_lead_to_another_machine_and_later_to_a_third(scene):
    (wrapper := scene.dir / "bin/docker").parent.mkdir()
    (name := scene.dir / "machine").write_text("far")
    asks_name = "[ \"$*\" = 'info --format={{.Name}}' ]"
    wrapper.write_text(f'#!/bin/sh\n{asks_name} && exec cat {name}\nexec /usr/bin/docker "$@"\n')
    wrapper.chmod(0o755)
    env = {"PATH": f"{wrapper.parent}:/usr/bin:/bin"}
    script = scene.command(DEAF, "--detach") + "; sleep 600"
    run = scene.start(script, "--kill-timeout=1", env=env, grace=0.2)
    name.write_text("farther")
    run.terminate()
    [check] = [one for one in run.end(125)["receipt"]["checks"] if one["result"] != "GONE"]
    assert check["offNode"] and "the engine of far, but that of 'farther'" in check["detail"]


@on(Docker)
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_library_and_a_wrapper_of_the_cli_may_reach_different_engines(scene, request, elsewhere):
    engine = Docker() if elsewhere else scene.engine
    if elsewhere:
        request.addfinalizer(engine.stop)
    (wrapper := scene.dir / "bin/docker").parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nDOCKER_HOST=unix://{engine.socket} exec /usr/bin/docker "$@"\n')
    wrapper.chmod(0o755)
    script = python(sdk_run(scene, DEAF, detach=True)) + "; sleep 600"
    run = scene.start(script, env={"PATH": f"{wrapper.parent}:/usr/bin:/bin"}, grace=0)
    run.terminate()
    run.end(125 if elsewhere else 137)
    assert scene.device.held() == elsewhere


class DockerOfAnotherMachine(Docker):
    def serve(self, *command):
        super().serve("unshare", "--uts", "sh", "-c", 'hostname far && exec "$@"', "-", *command)


class PodmanOfAnotherMachine(PodmanApi):
    def serve(self, *command):
        super().serve("unshare", "--uts", "sh", "-c", 'hostname far && exec "$@"', "-", *command)
        self.cli = "podman"


@pytest.mark.parametrize(
    "engine, variable",
    [(DockerOfAnotherMachine, "DOCKER_HOST"), (PodmanOfAnotherMachine, "CONTAINER_HOST")],
    indirect=["engine"],
)
def test_a_socket_that_is_a_tunnel_leads_off_the_node(scene, request, variable):
    near = scene.dir / "near"
    tunnel = subprocess.Popen(["socat", f"UNIX-LISTEN:{near},fork", f"UNIX:{scene.engine.socket}"])
    request.addfinalizer(tunnel.kill)
    until(near.exists)
    script = scene.command(DEAF, "--detach")
    receipt = assert_ends_with_the_job(scene, script, {variable: f"unix://{near}"})
    assert receipt["resources"][0]["containers"]["remoteHost"] == "far"
