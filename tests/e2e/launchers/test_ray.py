"""Jobs on a real Ray, beside another job. Root can look at its processes, and nobody cannot."""

import base64
import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from support.harness import (
    BIN,
    PATIENCE,
    Device,
    Exec,
    Nobody,
    outcomes,
    pause,
    resume,
    stays,
    until,
)
from support.ray import URL, Ray

SUBMIT = pytest.mark.launcher(
    "`ray job submit`",
    "Its driver, workers and their children get the signal, the grace and the kill.",
)


@pytest.fixture(scope="module")
def started():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def ray(confined_root, started):
    if not started:
        started.append(Ray(shutil.which("ray") or pytest.skip("needs conda-forge's ray-default")))
        started[0].submit("neighbour", "deaf")
        started[0].ready("neighbour")
    yield started[0]
    assert started[0].ready("neighbour").all_held()
    assert started[0].call("jobs/neighbour")["status"] == "RUNNING"


def submit(ray, name, mode="", flags=("--standalone", "--grace", 0), **options):
    command = ["ray", "job", "submit", "--", *ray.entrypoint(name, mode).split()]
    return Exec(*flags, "--", *command, env=ray.env, stdout=subprocess.DEVNULL, **options)


def ray_check(receipt):
    [check] = [c for c in receipt["checks"] if "ray" in c["resource"]]
    return check


@SUBMIT
def test_a_job_gets_signal_and_grace_also_from_an_activated_environment(up, ray, tmp_path):
    cluster = up(1)
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "v"], check=True)
    (tmp_path / "v/bin/ray").symlink_to(ray.program)
    script = f"""source {tmp_path}/v/bin/activate
        ray job submit --submission-id=a --metadata-json '{{"a": "b"}}' -- {ray.entrypoint("a")}"""
    env = ray.env | cluster.socket("node1") | {"PATH": "/usr/bin:/bin"}
    Exec(
        "--job=job", "--grace=4s", "--", "bash", "-euc", script, env=env, stdout=subprocess.DEVNULL
    )
    devices = ray.ready("a")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert devices.held() == []
    assert devices["driver"].lines("checkpoint") == ["1"]
    assert ray.call("jobs/a")["metadata"]["a"] == "b"


@SUBMIT
def test_a_probe_ends_what_this_account_cannot_reach(ray, nobody):
    run = submit(ray, "far", user=nobody)
    devices = ray.ready("far")
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert devices.held() == []
    probes = [job for job in ray.call("jobs/") if "allstop-check" in job["submission_id"]]
    assert [job["status"] for job in probes] == ["SUCCEEDED"]


def test_a_driver_that_a_worker_starts_is_the_jobs_with_all_its_workers(ray):
    run = submit(ray, "outer", "inner")
    outer, inner = ray.ready("outer"), ray.ready("outer-inner")
    run.terminate()
    assert run.end(137)["outcome"] == "VERIFIED"
    assert outer.held() == inner.held() == []


def test_what_such_a_driver_leaves_is_a_doubt_if_ray_kills_it_before_a_probe_sees_it(ray, nobody):
    flags = ["--standalone", "--grace", 0, "--kill-timeout", 15]
    run = submit(ray, "unseen", "inner", flags, user=nobody)
    inner = ray.ready("unseen-inner")
    run.terminate()
    assert run.wait(PATIENCE) == (125 if inner.held() else 137)


def test_such_a_driver_is_not_forgotten_if_it_ends_long_before_the_job(ray, nobody):
    flags = ["--standalone", "--grace", 20, "--kill-timeout", 10]
    run = submit(ray, "early", "slow-inner", flags, user=nobody)
    inner, _ = ray.ready("early-inner"), ray.ready("early")
    run.terminate()
    assert run.wait(2 * PATIENCE) == (125 if inner.held() else 143)


def test_a_node_whose_clock_is_behind_rays_head_still_finds_the_orphans(ray, stubs):
    from allstop.internal.v1 import ray_pb2

    ray.submit("skewed")
    devices = ray.ready("skewed")
    job = ray.call("jobs/skewed")
    ray.call("jobs/skewed/stop", {})
    until(lambda: ray.call("jobs/skewed")["status"] == "STOPPED")
    assert devices["actor"].held()
    order = ray_pb2.RayOrder(
        node_id=job["driver_node_id"],
        own_ids=[job["job_id"]],
        other_ids=["01000000", ray.call("jobs/neighbour")["job_id"]],
        start_time=job["start_time"] + 600_000,
        kill=True,
    )
    word = base64.b64encode(order.SerializeToString())
    subprocess.run([BIN / "allstop-helper", "ray-probe", word], check=True, capture_output=True)
    devices["actor"].wait_free(5)


def test_a_submission_that_ray_has_yet_to_list_is_waited_for(ray):
    [agent] = ray.pids("ray::DashboardA")
    pause(agent)
    try:
        run = submit(ray, "stalled")
        until(lambda: ray.has_waiting_request(agent))
        run.terminate()
        stays(lambda: run.poll() is None, 6)
    finally:
        resume(agent)
    assert run.end(run.wait(PATIENCE))["outcome"] == "VERIFIED"
    [job] = [job for job in ray.call("jobs/") if "stalled" in job["entrypoint"]]
    assert job["status"] in ("STOPPED", "FAILED")


def test_so_is_one_that_was_named(ray):
    [agent] = ray.pids("ray::DashboardA")
    body = json.dumps({"submission_id": "late", "entrypoint": ray.entrypoint("late", "")})
    post = "import sys, urllib.request as web; web.urlopen(sys.argv[1], sys.argv[2].encode())"
    sdk = [sys.executable, "-c", post, ray.env["RAY_ADDRESS"] + "/api/jobs/", body]
    pause(agent)
    try:
        run = Exec("--standalone", "--grace=0", "--resource=ray-job:late", "--", *sdk, env=ray.env)
        until(lambda: ray.has_waiting_request(agent))
        run.terminate()
        stays(lambda: run.poll() is None, 6)
    finally:
        resume(agent)
    assert run.end(run.wait(PATIENCE))["outcome"] == "VERIFIED"
    assert ray.call("jobs/late")["status"] in ("STOPPED", "FAILED")


@pytest.fixture
def blind_user(nobody):
    """Its programs are closed to Ray's account, so no probe can look on Ray's nodes."""
    with tempfile.TemporaryDirectory() as programs:
        shutil.copytree(nobody.programs, programs, dirs_exist_ok=True, copy_function=os.link)
        shutil.chown(programs, Nobody.ID)
        Path(programs).chmod(0o700)
        yield Nobody(Path(programs), nobody.home)


def test_rays_word_is_no_evidence_where_nobody_can_look(ray, blind_user):
    run = submit(ray, "blind", user=blind_user)
    devices = ray.ready("blind")
    run.terminate()
    check = ray_check(run.end(125)["receipt"])
    assert (check["result"], check["permanent"]) == ("UNKNOWN", True)
    assert "not installed" in check["detail"] and devices.all_held()


def test_a_job_that_someone_else_has_stopped_has_not_ended_by_itself(ray, blind_user):
    ray.submit("stopped")
    devices = ray.ready("stopped")
    ray.call("jobs/stopped/stop", {})
    until(lambda: ray.call("jobs/stopped")["status"] == "STOPPED", interval=0.2)
    flags = ["--standalone", "--grace", 0, "--resource", "ray-job:stopped"]
    run = Exec(*flags, "--", "true", env=ray.env, user=blind_user)
    assert ray_check(run.end(125)["receipt"])["result"] == "UNKNOWN"
    assert devices.held()


def test_a_named_job_leaves_its_detached_actor(ray):
    ray.submit("named", "detached")
    devices = ray.ready("named", "detached")
    # Ray learns of tasks once a second.
    until(lambda: "Actor.hold" in str(ray.call("v0/tasks")), interval=0.2)
    flags = ["--standalone", "--grace", 0.5, "--resource", "ray-job:named"]
    receipt = Exec(*flags, "--", "true", env=ray.env).end(0)["receipt"]
    assert devices.held() == ["detached"]
    assert "detached actor" in receipt["warnings"][0]


def test_an_orphan_that_may_be_anyones_is_a_doubt_and_is_not_signalled(ray):
    flags = ["--standalone", "--grace", 0, "--kill-timeout", 3]
    run = submit(ray, "orphan", "clean-env", flags)
    devices = ray.ready("orphan")
    run.terminate()
    assert "may be the job's" in ray_check(run.end(125)["receipt"])["detail"]
    assert devices.held() == ["actor"]


@pytest.mark.parametrize("through_probe", [False, True])
@pytest.mark.parametrize("verb, result", [("run", "UNKNOWN"), ("logs", "GONE")])
def test_a_launcher_within_the_ray_job_is_a_doubt(ray, nobody, through_probe, verb, result):
    docker = ray.dir / f"{verb}-{through_probe}" / "docker"
    docker.parent.mkdir()
    docker.parent.chmod(0o777)
    docker.write_text('#!/bin/sh\ntouch "$0.ready"; sleep 600; :\n')
    docker.chmod(0o755)
    command = ["ray", "job", "submit", "--", docker, verb, "image"]
    options = {"env": ray.env, "stdout": subprocess.DEVNULL}
    run = Exec(
        "--standalone",
        "--grace=20",
        "--",
        *command,
        user=nobody if through_probe else None,
        **options,
    )
    until(docker.with_suffix(".ready").exists)
    run.terminate()
    check = ray_check(run.end(run.wait(2 * PATIENCE))["receipt"])
    assert check["result"] == result
    assert ("started with 'docker'" in check["detail"]) == (verb == "run")


def test_so_is_one_that_the_entrypoint_detaches(ray):
    command = ["ray", "job", "submit", "--", "true", "docker", "run", "-d", "image"]
    run = Exec("--standalone", "--", *command, env=ray.env, stdout=subprocess.DEVNULL)
    assert "started with 'docker'" in ray_check(run.end(125)["receipt"])["detail"]


def test_a_launcher_on_another_node_is_seen_before_ray_kills_it(ray):
    """The driver is on this node. It saves quickly, and fails if its task is signalled first."""
    (docker := ray.dir / "docker").write_text('#!/bin/sh\ntouch "$0.ready"; sleep 600; :\n')
    docker.chmod(0o755)
    driver = f"""import os, ray, signal
ray.init()
signal.signal(signal.SIGTERM, lambda *_: (open('{docker}.saved', 'w'), os._exit(0)))
task = ray.remote(resources=dict(far=1), max_retries=0)(lambda: os.system('{docker} run it; :'))
result = task.remote()
while not ray.wait([result], timeout=0.05)[0]: pass"""
    with ray.second_node():
        command = ["ray", "job", "submit", "--", "python", "-c", driver]
        run = Exec("--standalone", "--", *command, env=ray.env, stdout=subprocess.DEVNULL)
        until(docker.with_suffix(".ready").exists)
        run.terminate()
        assert "started with 'docker'" in ray_check(run.end(125)["receipt"])["detail"]
    assert docker.with_suffix(".saved").exists()


def through_a_tunnel(ray, user, script, is_open, code):
    """Runs a script whose way to the dashboard lasts while `is_open()`, and returns its receipt."""

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", 8265)) as far:
                other = {far: self.request, self.request: far}
                while is_open():
                    for end in select.select(other, [], [], 0.1)[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        other[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as tunnel:
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        env = ray.env | {"RAY_ADDRESS": f"http://127.0.0.1:{tunnel.server_address[1]}"}
        flags = ["--standalone", "--grace", 0, "--kill-timeout", 1, "--", "sh", "-c", script]
        try:
            run = Exec(*flags, env=env, user=user, stdout=subprocess.DEVNULL)
            return run.end(code)["receipt"]
        finally:
            tunnel.shutdown()


def test_a_ray_that_returns_for_a_lost_tunnel_leaves_the_job_unconfirmed(ray, nobody):
    script = "ray job submit --submission-id=tunnel -- sleep 600"
    receipt = through_a_tunnel(
        ray, nobody, script, lambda: "'tunnel'" not in str(ray.call("jobs/")), 125
    )
    assert receipt["exitCode"] == 1
    assert "cannot look on Ray's nodes" in ray_check(receipt)["detail"]


@pytest.mark.parametrize(("end", "code"), [("clean", 0), ("leaky", 125), ("stopped", 125)])
def test_a_tunnel_may_close_after_a_job_that_has_left_nothing(ray, nobody, end, code):
    device = Device(ray.dir / end)
    (ray.dir / f"{end}.sh").write_text(
        {
            "clean": "true",
            "leaky": f"setsid {ray.dir}/stubborn deaf {device.path} >/dev/null 2>&1 &\n"
            f"until [ -s {device.path}.ready ]; do sleep 0.02; done",
            "stopped": f"ray job stop --no-wait --address={URL} stopped-early; sleep 600",
        }[end]
    )
    returned = nobody.home / "returned"
    script = f"""ray job submit --submission-id={end}-early -- sh {ray.dir}/{end}.sh
        touch {returned}"""
    receipt = through_a_tunnel(ray, nobody, script, lambda: not returned.exists(), code)
    assert ray_check(receipt)["result"] == ("UNKNOWN" if code else "GONE")
    assert device.held() == (end == "leaky")


@pytest.mark.launcher("`ray job submit --no-wait`", "It is handed over, and left alone.")
def test_only_a_submission_past_its_shim_that_waits_is_unconfirmed(ray):
    script = f"""ray job submit --no-wait --submission-id=left -- sleep 600
        {ray.program} job submit --submission-id=past -- sleep 600"""
    run = Exec("--standalone", "--", "sh", "-c", script, env=ray.env, stdout=subprocess.DEVNULL)
    until(lambda: "'past'" in str(ray.call("jobs/")), interval=0.2)
    run.terminate()
    receipt = run.end(125)["receipt"]
    assert ray_check(receipt)["resource"] == "unfollowed:ray past its shim"
    assert receipt["handedOver"] == ["ray job submit --no-wait"]
    until(lambda: ray.call("jobs/left")["status"] == "RUNNING", interval=0.2)
