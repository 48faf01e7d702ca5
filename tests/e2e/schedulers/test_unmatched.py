"""A named step, job or workload that matches nothing is pointed out."""

import shutil

import pytest
from support.harness import Exec, allstop, until
from support.ray import Ray
from support.unmatched import unmatched, warning_about


@pytest.fixture
def ray(confined_root):
    cluster = Ray(shutil.which("ray") or pytest.skip("needs conda-forge's ray-default"))
    yield cluster
    cluster.close()


def test_a_slurm_step(scene):
    allocation = scene.allocate()
    devices = scene.bystander("deaf")
    real, typo = (f"slurm-step:{allocation}.{number}" for number in (0, 70))
    flags = ["--standalone", "--grace=0", f"--resource={real}", f"--resource={typo}"]
    said = scene.user("exec", *flags, "--", "true", env=scene.env).stderr
    assert warning_about(typo) in said and warning_about(real) not in said
    assert devices.held() == []


def test_a_slurm_step_that_starts_later_is_no_typo(scene):
    step = f"slurm-step:{scene.allocate()}.0"
    flags = ["--standalone", "--grace=0", f"--resource={step}"]
    run = Exec(*flags, "--", "sh", "-c", "touch up; sleep 600", env=scene.env, user=scene.user)
    until((scene.user.home / "up").exists)
    devices = scene.bystander("deaf")
    run.terminate()
    assert run.end(137)["receipt"]["warnings"] == []
    assert devices.held() == []


@pytest.mark.parametrize("typo", ["slurm-job:99999", "slurm-step:99999.0"])
def test_a_slurm_job_that_is_not_listed_is_refused(scene, typo):
    command = ["exec", "--standalone", "--resource", typo, "--", "true"]
    said = scene.user(*command, env=scene.env, code=125).stderr
    assert f"{typo}: Slurm lists no such job" in said


def test_a_ray_job(ray, tmp_path):
    command = ["exec", "--standalone", "--resource=ray-job:tpyo", "--", "true"]
    assert warning_about("ray-job:tpyo") in allstop(*command, env=ray.env).stderr

    flags = ["--standalone", "--grace=0", "--resource=ray-job:later"]
    run = Exec(*flags, "--", "sh", "-c", "touch up; sleep 600", env=ray.env, cwd=tmp_path)
    until((tmp_path / "up").exists)
    ray.submit("later", "deaf")
    devices = ray.ready("later")
    run.terminate()
    assert run.end(137)["receipt"]["warnings"] == []
    assert devices.held() == []


def test_a_ray_job_that_is_deleted_once_it_has_been_seen_is_no_typo(up, ray, tmp_path):
    cluster = up(1)
    flags = ["--job=job", "--grace=0", "--resource=ray-job:deleted"]
    Exec(*flags, "--", "sleep", "600", env=ray.env | cluster.socket("node1"), cwd=tmp_path)
    until(lambda: cluster.node("node1")["jobIds"] and unmatched(cluster.job("job")))
    ray.call("jobs/", {"submission_id": "deleted", "entrypoint": "true"})
    until(lambda: not unmatched(cluster.job("job")))
    until(lambda: ray.call("jobs/deleted")["status"] == "SUCCEEDED")

    def is_deleted():  # Ray may bring a job back that is deleted right after its end.
        ray.call("jobs/deleted", method="DELETE")
        return all(job["submission_id"] != "deleted" for job in ray.call("jobs/"))

    until(is_deleted)
    assert "deleted before its workers were known" in cluster("cancel", "job", code=4).stdout


@pytest.mark.parametrize("kind", ["job", "deployment"])
def test_a_kubernetes_workload(connect, space, kind):
    cluster = connect()
    warning = warning_about(f"k8s-{kind}:main/{space.name}/tpyo")
    run = ["run", "--job=job", "--nodes=node1", "--resource", space.ref("tpyo", kind), "--", "true"]
    assert warning in cluster(*run).stderr
    assert warning in cluster("status", "job").stdout
    assert warning in cluster("wait", "job").stdout


def test_a_kubernetes_job_that_has_been_seen_is_no_typo(connect, space):
    cluster = connect()
    cluster.shell("job", "sleep 600", resource=space.ref("later"), grace=0)
    until(lambda: unmatched(cluster.job("job")))
    cluster.kill("head")
    cluster.restart("head")
    _, [pod] = space.launch("later", mode="plain")
    until(lambda: not unmatched(cluster.job("job")))
    cluster.kill("head")
    cluster.restart("head")
    assert unmatched(cluster.cancel("job")) == [] and not pod.held()
