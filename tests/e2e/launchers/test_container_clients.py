"""Each client of a container engine, beside a container that is not the job's."""

import json
import os
import shlex
import shutil
import signal
import subprocess

import pytest
from support.engine_clients import (
    python,
    sdk_run,
    sudo_rule,
    tool,
    with_plugin,
    write_compose_file,
)
from support.engines import IMAGE, Docker, Podman, PodmanApi
from support.harness import PATIENCE, Device, open_to_all, outcomes, until
from support.scenes import DEAF, SAVES, Scene, on

LADDER = "Its containers get the signal once, the grace and the kill, and are checked."


def assert_saves_and_is_gone(scene, script, env=None):
    other = scene.bystander()
    run = scene.start(script + "; true", env=env)
    run.terminate()
    part = run.end(143)
    assert not scene.device.held() and part["outcome"] == "VERIFIED"
    assert scene.signals() == (1, "1") and "killTime" not in part["receipt"]
    assert other.held() and not other.lines("checkpoint")


@pytest.mark.launcher("`docker run`, by any path, and `podman run`", LADDER)
@on(Docker, PodmanApi)
def test_docker_by_its_full_path(scene):
    assert_saves_and_is_gone(scene, "/usr/bin/" + scene.command(SAVES))


@pytest.mark.launcher("`docker compose up`, `docker-compose up`", LADDER)
@pytest.mark.parametrize(
    "engine, command",
    [
        (Docker, "docker compose up"),
        (Docker, "/usr/bin/docker compose up"),
        (Docker, "/usr/bin/docker-compose up"),
        (PodmanApi, "docker compose up"),
        (PodmanApi, "docker-compose up"),
    ],
    indirect=["engine"],
)
def test_compose(scene, command):
    write_compose_file(scene, SAVES)
    assert_saves_and_is_gone(scene, command, with_plugin(scene, "compose"))


@pytest.mark.launcher("Docker's SDKs, such as `docker.from_env()`", LADDER)
@on(Docker, PodmanApi)
def test_the_python_sdk(up, scene):
    cluster = up(1)
    other = scene.bystander()
    script = python(sdk_run(scene, DEAF, detach=True, restart_policy={"Name": "always"}))
    variables = [f"--env={name}={value}" for name, value in scene.engine.env.items()]
    run = ["run", "--job=job", "--nodes=node1", "--detach", "--grace=200ms", *variables]
    cluster(*run, "--", "sh", "-c", script + "; sleep 600")
    until(lambda: scene.device.lines("ready"))
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not scene.device.held()
    assert other.held() and not other.lines("checkpoint")


@on(Podman)
def test_a_container_is_gone_although_its_engine_never_records_the_exit(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    with sudo_rule(engine, "/usr/bin/podman"):
        run = scene.start(f"sudo {scene.command(DEAF)}; true", grace=0.2)
        run.terminate()
        assert run.end(run.wait())["outcome"] == "VERIFIED" and not scene.device.held()


@on(Docker)
def test_the_sdk_without_a_cli_on_the_path(scene):
    (scene.dir / "bin").mkdir()
    (scene.dir / "bin/sh").symlink_to("/bin/sh")
    script = python(sdk_run(scene, SAVES))
    assert_saves_and_is_gone(scene, script, {"PATH": str(scene.dir / "bin")})


@on(Docker)
def test_the_sdk_on_a_node_without_a_cli(scene):
    (scene.dir / "bin").mkdir()
    (scene.dir / "bin/sh").symlink_to("/bin/sh")
    subprocess.run(["mount", "--bind", "/dev/null", "/usr/bin/docker"], check=True)
    try:
        run = scene.start(python(sdk_run(scene, DEAF)), env={"PATH": str(scene.dir / "bin")})
        run.terminate()
        assert "unfollowed:" in str(run.end(125)["receipt"]["checks"])
    finally:
        subprocess.run(["umount", "/usr/bin/docker"], check=True)
    assert scene.device.held()


@pytest.mark.launcher(
    "`sudo docker`, `sudo podman`",
    "The same, through `sudo`. If its rules allow only certain arguments, the job is unconfirmed.",
)
@pytest.mark.parametrize(
    "engine, client", [(Docker, "run"), (Docker, "compose"), (Podman, "run")], indirect=["engine"]
)
def test_sudo(engine, nobody, client):
    scene = Scene(engine, nobody.home, nobody)
    write_compose_file(scene, SAVES)
    command = scene.command(SAVES) if client == "run" else "docker-compose up"
    with sudo_rule(engine, f"/usr/bin/{engine.cli}, /usr/bin/docker-compose"):
        assert_saves_and_is_gone(scene, f"sudo {command}", {"DOCKER_HOST": ""})


@on(Docker)
def test_a_check_through_sudo_stays_on_the_engine_that_the_job_used(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    docker = f"/usr/bin/docker --config={scene.dir}/config"
    script = "sudo " + scene.command(DEAF, "--detach").replace("docker", docker, 1) + "; sleep 600"
    with sudo_rule(engine, "/usr/bin/docker"):
        run = scene.start(script, "--kill-timeout=5", env={"DOCKER_HOST": ""}, grace=0)
        for words in "create other --docker=host=unix:///none", "use other":
            subprocess.run(f"{docker} context {words}".split(), check=True)
        run.terminate()
        run.end(137)
    assert not scene.device.held()


@on(Docker)
def test_a_sudo_rule_that_names_the_arguments_keeps_working_and_is_a_doubt(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    env = {"DOCKER_HOST": ""}
    with sudo_rule(engine, "/usr/bin/docker run *"):
        script = "sudo " + scene.command("echo >ran", "--rm")
        assert scene.start(script, env=env, ready=False).end(0)["outcome"] == "VERIFIED"
        assert (scene.dir / "ran").exists()
        script = "sudo " + scene.command(DEAF, "--detach")
        checks = scene.start(script, env=env, ready=False).end(125)["receipt"]["checks"]
    [doubt] = [check["resource"] for check in checks if check["result"] != "GONE"]
    assert doubt.startswith("unfollowed:sudo docker run")


@on(Docker)
@pytest.mark.parametrize("form", ["sudo {}", 'sudo sh -c "{}"'])
def test_an_unfollowed_exec_is_a_doubt_if_it_leaves_something_behind(engine, nobody, form):
    scene = Scene(engine, nobody.home, nobody)
    scene.bystander()
    with sudo_rule(engine, "/usr/bin/docker exec *, /usr/bin/sh"):
        for command, code in [("test -d /", 0), ("sleep 600 >/dev/null 2>&1 &", 125)]:
            script = form.format(f"docker exec bystander sh -c '{command}'")
            scene.start(script, env={"DOCKER_HOST": ""}, ready=False).end(code)


@on(Docker)
@pytest.mark.parametrize("form", ["sudo {}", "sudo sh -c '{}; true'"])
def test_so_is_one_whose_client_timeout_has_killed(engine, nobody, form):
    scene = Scene(engine, nobody.home, nobody)
    scene.bystander()
    with sudo_rule(engine, "ALL"):
        script = form.format("timeout 1 docker exec bystander sleep 600")
        scene.start(script, env={"DOCKER_HOST": ""}, ready=False).end(125)


@on(Docker)
def test_an_unfollowed_compose_that_returns_may_have_left_a_dependency(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    service = {"image": IMAGE, "network_mode": "none", "command": ["sleep", "600"]}
    services = {"db": service, "tests": service | {"command": ["sleep", "0"], "depends_on": ["db"]}}
    (scene.dir / "docker-compose.yml").write_text(json.dumps({"services": services}))
    with sudo_rule(engine, "ALL"):
        script = "sudo sh -c 'docker-compose up tests'"
        receipt = scene.start(script, env={"DOCKER_HOST": ""}, ready=False).end(125)["receipt"]
    assert receipt["exitCode"] == 0 and "db" in engine("ps", "--format={{.Names}}")


@on(Docker)
def test_a_login_shell_that_cannot_be_given_the_engine_is_a_doubt(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    with sudo_rule(engine, "ALL, !/usr/bin/docker --host *"):
        script = "sudo -i " + scene.command(DEAF, "--detach")
        receipt = scene.start(script, env={"DOCKER_HOST": ""}, ready=False).end(125)["receipt"]
    assert "unfollowed:sudo docker run, through a login shell" in str(receipt)


@on(Docker)
def test_a_client_that_another_command_of_sudo_runs_is_a_doubt(engine, nobody):
    scene = Scene(engine, nobody.home, nobody)
    with sudo_rule(engine, "ALL"):
        script = "sudo sh -c " + shlex.quote(scene.command("true", "--detach", name="named"))
        scene.start(script, env={"DOCKER_HOST": ""}, ready=False).end(125)
        (scene.dir / "script").write_text(scene.command(SAVES) + "; true")
        run = scene.start("sudo sh script", "--kill-timeout=1", env={"DOCKER_HOST": ""}, grace=0)
        run.terminate()
        checks = run.end(125)["receipt"]["checks"]
        engine("kill", "task")
    assert "unfollowed:docker past its shim" in [check["resource"] for check in checks]


@pytest.mark.launcher(
    "`docker exec` in a container that is not the job's",
    "The command and what it started are ended and checked. The container is untouched.",
)
@pytest.mark.parametrize(
    "engine, as_root", [(Docker, False), (Podman, True), (PodmanApi, True)], indirect=["engine"]
)
def test_exec_in_anothers_container(engine, nobody, as_root):
    scene = Scene(engine, nobody.home, None if as_root else nobody)
    other = scene.bystander()
    engine("exec", "--detach", "bystander", "stubborn", "checkpoint", "guest", 1)
    guest, daemon = Device(scene.dir / "guest"), Device(scene.dir / "daemon")
    until(lambda: guest.lines("ready"))
    script = f"{engine.cli} exec --detach bystander stubborn daemon daemon; "
    script += f"{engine.cli} exec bystander sh -c {shlex.quote(SAVES)}; true"
    run = scene.start(script, grace=4)
    until(lambda: daemon.lines("ready"))
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"
    assert not scene.device.held() and not daemon.held() and scene.signals() == (1, "1")
    assert all(one.held() and not one.lines("checkpoint") for one in (other, guest))


@pytest.mark.parametrize(
    "engine, options, command",
    [
        (Docker, [], "/bin/stubborn daemon daemon"),
        (PodmanApi, [], "/bin/stubborn daemon daemon"),
        (Docker, ["--pid=host"], "/bin/stubborn daemon daemon"),
        # It leads a session and has the name of the container's first process.
        (
            Docker,
            [],
            "/bin/sh -c '/bin/busybox setsid /bin/stubborn deaf daemon >/dev/null 2>&1 &'",
        ),
        # This is the environment that sudo leaves.
        (Docker, [], "HOSTNAME=box SUDO_COMMAND=train /bin/stubborn daemon daemon"),
        # And this is what `su -` leaves, with Red Hat's profile.
        (Docker, [], "HOSTNAME=box LOGNAME=app /bin/stubborn daemon daemon"),
    ],
    indirect=["engine"],
)
def test_a_daemon_of_exec_that_does_not_show_whose_it_is_is_a_doubt(
    engine, nobody, options, command
):
    scene = Scene(engine, nobody.home, None)
    other, daemon = scene.bystander(*options), Device(scene.dir / "daemon")
    script = f"{engine.cli} exec --detach bystander busybox env -i {command}"
    script = f"{script}; touch returned; exec sleep 600"
    run = scene.start(script, "--kill-timeout", 2, grace=0, ready=False)
    until(lambda: daemon.lines("ready") and (scene.dir / "returned").exists())
    run.terminate()
    assert "its environment does not tell" in str(run.end(125)["receipt"]["checks"])
    assert daemon.held() and other.held()
    engine("kill", "bystander")


@on(Docker)
def test_a_logname_of_the_containers_own_is_no_sign_of_a_login(engine, scene):
    scene.bystander("--env=LOGNAME=ada")
    script = "docker exec bystander true; touch returned; exec sleep 600"
    run = scene.start(script, "--kill-timeout", 5, grace=0, ready=False)
    until((scene.dir / "returned").exists)
    engine("exec", "--detach", "bystander", "sleep", 600)
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"


@on(Podman)
def test_without_a_service_such_a_daemon_has_the_jobs_mark(engine, nobody):
    scene = Scene(engine, nobody.home, None)
    other, daemon = scene.bystander(), Device(scene.dir / "daemon")
    script = "podman exec --detach bystander busybox env -i /bin/stubborn daemon daemon"
    run = scene.start(f"{script}; touch returned; exec sleep 600", grace=0, ready=False)
    until(lambda: daemon.lines("ready") and (scene.dir / "returned").exists())
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert not daemon.held() and other.held()


@pytest.mark.launcher(
    "`docker build`, `docker buildx build`, `podman build`",
    "The build ends with its client, and its steps are checked.",
)
@pytest.mark.parametrize(
    "engine, command",
    [
        (Docker, "docker build"),
        (Docker, "DOCKER_BUILDKIT=1 /usr/bin/docker build"),
        (Docker, "docker buildx build"),
        # Podman 5 would raise the limits, which root may not do everywhere.
        (Podman, "podman build --ulimit=nofile=1024 --ulimit=nproc=4096"),
    ],
    indirect=["engine"],
)
def test_a_build(engine, scene, command):
    def build(seconds):
        (directory := scene.dir / f"for-{seconds}").mkdir()
        (directory / "Dockerfile").write_text(f'FROM {IMAGE}\nRUN ["sleep", "{seconds}"]\n')
        return f"{command} --network=none {directory}"

    def runs(seconds):
        pgrep = ["pgrep", "-fx", f"(/bin/)?sleep {seconds}"]
        return [int(pid) for pid in subprocess.run(pgrep, capture_output=True).stdout.split()]

    env = with_plugin(scene, "buildx")
    options = {"shell": True, "env": engine.env | env, "start_new_session": True}
    with subprocess.Popen(build(601), **options) as neighbour:
        try:
            until(lambda: runs(601))
            run = scene.start(build(602) + "; true", env=env, grace=2, ready=False)
            until(lambda: runs(602))
            run.terminate()
            assert run.end(143)["outcome"] == "VERIFIED"
            assert not runs(602) and runs(601)
        finally:
            # Podman sometimes leaves its step behind when it is signalled itself.
            for pid in runs(601):
                os.kill(pid, signal.SIGKILL)
            os.killpg(neighbour.pid, signal.SIGTERM)
    until(lambda: not runs(601))


@pytest.mark.parametrize("engine", [Docker], indirect=True)
def test_a_build_that_is_cut_short_on_a_remote_builder_is_a_doubt(engine, scene):
    plugins = scene.dir / "config/cli-plugins"
    plugins.mkdir(parents=True)
    (plugins / "docker-buildx").write_text(
        f"""#!/bin/sh
        case "$*" in
            docker-cli-plugin-metadata) echo '{{"SchemaVersion": "0.1.0", "Vendor": "test"}}' ;;
            *"inspect far") printf 'Name:   far\\nDriver: kubernetes\\n' ;;
            *) touch {scene.dir}/building; exec sleep 600 ;;
        esac"""
    )
    (plugins / "docker-buildx").chmod(0o755)
    env = {"DOCKER_CONFIG": str(plugins.parent)}
    run = scene.start("docker buildx build --builder far .; true", env=env, grace=0, ready=False)
    until((scene.dir / "building").exists)
    run.terminate()
    assert "on a remote builder" in str(run.end(125)["receipt"]["resources"])


@pytest.mark.launcher(
    "`docker service create`, `docker stack deploy`",
    "Nothing: the swarm has it, and the receipt lists it as handed over.",
)
@on(Docker)
def test_a_swarms_service_is_handed_over(engine, scene):
    engine("swarm", "init", "--listen-addr=127.0.0.1", "--advertise-addr=127.0.0.1")
    try:
        script = f"docker service create --detach --name=web --network=host {IMAGE} sleep 600"
        receipt = scene.start(script, ready=False).end(0)["receipt"]
        assert receipt["handedOver"] == ["docker service, to a swarm"]
        assert engine("service", "ls", "--format={{.Name}}") == "web"
    finally:
        engine("swarm", "leave", "--force")


@pytest.mark.launcher("`apptainer exec`", "Its processes stay in the job's tree, and end with it.")
@on(Docker)
@pytest.mark.parametrize("verb", ["exec", "instance"])
def test_apptainer(engine, nobody, verb):
    """As an ordinary user, since for root it demands capabilities that a CI machine may lack."""
    scene = Scene(engine, nobody.home, nobody)
    apptainer = tool("apptainer")
    open_to_all(apptainer.parent)
    image = shutil.copytree(engine.dir / "image", scene.dir / "image", symlinks=True)
    (image / "work").mkdir()
    (image / ".singularity.d/actions").mkdir(parents=True)
    (image / ".singularity.d/actions/start").symlink_to("/bin/sh")
    options = f"--no-home --bind {scene.dir}:/work {image}"
    start = {
        "exec": f"apptainer exec --pid {options}",
        "instance": f"apptainer instance start {options} {{0}} && apptainer exec instance://{{0}}",
    }[verb] + " /bin/stubborn daemon /work/{0} || exit"
    env = {"APPTAINER_CONFIGDIR": f"{scene.dir}/config", "PATH": f"{apptainer.parent}:/usr/bin"}
    other = Device(scene.dir / "other")
    neighbour = scene.start(start.format("other"), env=env, grace=0, ready=False)
    run = scene.start(start.format("device"), env=env, grace=1)
    until(lambda: other.lines("ready"))
    run.terminate()
    assert run.end(run.wait(PATIENCE))["outcome"] == "VERIFIED"
    assert not scene.device.held() and other.held()
    neighbour.terminate()
    neighbour.wait(PATIENCE)
