"""Work that is seen but not followed, and work that is handed over. The launchers are stand-ins."""

import os
import shutil
import signal

import pytest
from support.harness import Exec, checks_of, free_ports, kill, outcomes, stays, until

# Like a client that waits for its remote command.
KUBECTL = """#!/bin/sh
for last; do :; done
echo $$ >pid
eval "$last"
"""
WAITS = "exec pod -- 'sleep 600 & wait'"


@pytest.fixture
def path(confined_root, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kubectl").write_text(KUBECTL)
    (tmp_path / "bin/kubectl").chmod(0o755)
    return {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}


def standalone(script, directory, env, *flags):
    return Exec("--standalone", *flags, "--", "sh", "-c", script, env=env, cwd=directory)


def launcher_pid(directory):
    return int(until(lambda: (directory / "pid").exists() and (directory / "pid").read_text()))


def doubts(receipt):
    return [c["resource"] for c in receipt["checks"] if c["result"] != "GONE"]


@pytest.mark.launcher(
    "A launcher by its full path, past its shim",
    "If it still runs at the cancel, the job is unconfirmed.",
)
@pytest.mark.parametrize("program", ["kubectl", "bin/kubectl"])
def test_a_cancel_that_meets_it_is_unconfirmed_at_once_and_harms_no_node(
    up, path, tmp_path, program
):
    cluster = up(1, fallback="stop", fence_delay="0s", kill_timeout="10m")
    cluster.shell("job", f"{program} {WAITS}; true", env=f"PATH={path['PATH']}", grace="1s")
    launcher_pid(tmp_path)
    said = cluster("cancel", "job", code=4).stdout
    assert "unfollowed:kubectl" in said and "`allstop confirm-gone job --reason TEXT`" in said
    node = cluster.node("node1")
    assert not node["quarantined"] and not node["fencePending"] and node["reusable"]

    cluster("confirm-gone", "job", "--reason", "the pod is idle")
    assert outcomes(cluster.ended("job")) == {"node1": "ATTESTED"}
    assert cluster.power() == ["on"]


def test_a_power_off_is_no_evidence_for_it(up, path, tmp_path):
    cluster = up(1, fallback="stop", kill_timeout="1s")
    cluster.shell("job", f"kubectl {WAITS}", env=f"PATH={path['PATH']}", grace="1s")
    launcher_pid(tmp_path)
    cluster.kill("node1")
    cluster("set", "fence", "local", "--yes", code=None)
    until(lambda: outcomes(cluster.job("job")) == {"node1": "FENCED"})
    [doubt] = cluster.cancel("job", code=4)["offNodeParts"]
    assert doubt["outcome"] == "STUCK" and "unfollowed" in doubt["resource"]


@pytest.mark.parametrize(("verb", "code"), [("exec pod --", 4), ("logs --follow", 0)])
def test_one_past_its_shim_is_on_record_before_its_node_is_lost(up, path, tmp_path, verb, code):
    cluster = up(1, lease=4)
    cluster.shell("job", f"bin/kubectl {verb} 'sleep 600 & wait'")
    launcher_pid(tmp_path)

    def resources():
        return cluster.job("job")["parts"][0].get("receipt", {}).get("resources")

    until(resources) if code else stays(lambda: not resources(), 3)
    cluster.local("preempt", "node1")
    cluster("cancel", "job", code=code)


@pytest.mark.skipif(
    tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15), reason="needs Linux 6.15"
)
@pytest.mark.parametrize(
    ("status", "then", "code"), [(255, ";", 4), (255, "& exec", 4), (2, ";", 0)]
)
def test_one_past_its_shim_that_has_lost_its_connection_has_not_returned(
    up, path, tmp_path, status, then, code
):
    cluster = up(1, lease=4)
    remote = f"until [ -e go ]; do sleep 0.02; done; exit {status}"
    cluster.shell("job", f"bin/kubectl exec pod -- '{remote}' {then} sleep 600")
    until(lambda: cluster.job("job")["parts"][0].get("receipt", {}).get("resources"))
    (tmp_path / "go").touch()
    stays(lambda: cluster.job("job")["state"] == "RUNNING", 7)  # Three looks.
    cluster("cancel", "job", code=code)


@pytest.mark.parametrize("first", ["", "bin/kubectl exec pod -- 'sleep 3'; "])
def test_nor_has_one_whose_command_line_leaves_work_in_the_background(up, path, tmp_path, first):
    cluster = up(1, lease=4)
    line = "bin/kubectl exec pod -- 'sleep 3; touch done; sleep 600 &'"
    cluster.shell("job", f"{first}{line}; sleep 600")
    until((tmp_path / "done").exists)
    stays(lambda: cluster.job("job")["state"] == "RUNNING", 7)  # Three looks.
    cluster("cancel", "job", code=4)


@pytest.mark.skipif(
    tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15), reason="needs Linux 6.15"
)
@pytest.mark.parametrize(
    ("client", "code"),
    [("bin/docker", 0), ("env -u DOCKER_HOST bin/docker", 4)],
)
def test_nor_has_a_docker_that_detaches_unless_it_has_the_parts_socket(
    up, path, tmp_path, client, code
):
    cluster = up(1, lease=4)
    shutil.copy("/bin/sh", tmp_path / "bin/docker")
    (tmp_path / "run").write_text("sleep 3; touch done")  # The shell takes the verb for its script.
    cluster.shell("job", f"{client} run -d image; sleep 600", env=f"PATH={path['PATH']}")
    until((tmp_path / "done").exists)
    stays(lambda: cluster.job("job")["state"] == "RUNNING", 7)  # Three looks.
    cluster("cancel", "job", code=code)


def test_the_doubt_outlasts_the_keeper(up, path, tmp_path):
    cluster = up(1)
    cluster.shell("job", f"kubectl {WAITS}; sleep 600", env=f"PATH={path['PATH']}")
    kill(launcher_pid(tmp_path))
    kill(*cluster.keepers("node1"))
    assert "UNKNOWN" in checks_of(cluster.cancel("job", code=4)).values()


def test_launches_that_return_by_themselves_leave_no_doubt(path, tmp_path):
    script = "for i in $(seq 70); do kubectl exec pod -- true; done; kubectl exec pod -- 'exit 7'"
    end = standalone(script, tmp_path, path).end(7)
    assert end["outcome"] == "VERIFIED" and len(end["receipt"]["resources"]) == 1


def test_a_launch_that_puts_its_command_in_the_background_is_a_doubt(path, tmp_path):
    (tmp_path / "bin/kubectl").write_text("#!/bin/sh\n")  # The command is in the pod, not here.
    end = standalone("kubectl exec pod -- 'nohup true >log 2>&1 &'", tmp_path, path).end(125)
    assert doubts(end["receipt"]) == ["unfollowed:kubectl exec"]


@pytest.mark.parametrize(
    "form",
    [
        "{} bash -s -- -c conf <script",
        "cat script | {} su - app",
        "{} sudo -i <<END\n$(cat script)\nEND",
    ],
)
@pytest.mark.parametrize(
    ("script", "code"), [("# build & test\ntrain\n", 0), ("nohup train &\n", 125)]
)
def test_so_is_one_whose_script_on_standard_input_does(path, tmp_path, form, script, code):
    (tmp_path / "bin/kubectl").write_text("#!/bin/sh\ncat >got\n")
    (tmp_path / "script").write_text(script)
    standalone(form.format("kubectl exec -i pod --"), tmp_path, path).end(code)
    assert (tmp_path / "got").read_text() == script


@pytest.mark.parametrize("command", ["bash load.sh", "bash -euc cat", "sudo -i load"])
def test_data_on_standard_input_is_no_script(path, tmp_path, command):
    (tmp_path / "bin/kubectl").write_text("#!/bin/sh\ncat >got\n")
    standalone(f"echo 'AT&T' | kubectl exec -i pod -- {command}", tmp_path, path).end(0)


@pytest.mark.parametrize("how", ["TERM", "KILL"])
def test_a_launcher_that_the_job_kills_is_a_doubt_and_dies_as_it_would(path, tmp_path, how):
    script = f"""kubectl {WAITS} & until [ -s pid ]; do sleep 0.01; done
        kill -{how} $!; wait $!; echo $? >status
        while kill -0 $(cat pid); do sleep 0.01; done 2>/dev/null; echo $ALLSTOP_DOORS >runtime"""
    assert doubts(standalone(script, tmp_path, path).end(125)["receipt"]) == [
        "unfollowed:kubectl exec"
    ]
    assert int((tmp_path / "status").read_text()) == 128 + getattr(signal, f"SIG{how}")
    # Nobody could settle the doubt, so the keeper leaves.
    until(lambda: not os.path.exists((tmp_path / "runtime").read_text().strip()))


def test_it_is_a_doubt_when_a_scheduler_kills_launcher_and_exec_together(path, tmp_path):
    inner = standalone(
        "kubectl exec pod -- 'trap \"exit 0\" TERM; sleep 600 & wait'", tmp_path, path
    )
    os.killpg(os.getpgid(launcher_pid(tmp_path)), signal.SIGTERM)
    assert doubts(inner.end(125)["receipt"]) == ["unfollowed:kubectl exec"]


def test_a_launcher_gets_the_polite_signal_once(path, tmp_path):
    counts = 'trap "echo TERM >>got" TERM; touch up; while :; do sleep 0.05; done'
    run = standalone(f"kubectl exec pod -- '{counts}'; true", tmp_path, path, "--grace=1s")
    until((tmp_path / "up").exists)
    run.terminate()
    run.end(125)
    assert (tmp_path / "got").read_text() == "TERM\n"


@pytest.mark.parametrize("ending", ["exit 255", "sleep 5.1; exit 1"])
def test_a_launcher_that_tells_of_a_lost_connection_is_a_doubt(path, tmp_path, ending):
    end = standalone(f"kubectl exec pod -- '{ending}'; true", tmp_path, path).end(125)
    assert doubts(end["receipt"]) == ["unfollowed:kubectl exec"]


def test_one_that_goes_past_its_shim_during_the_grace_is_met_by_the_kill(path, tmp_path):
    script = f'trap "bin/kubectl {WAITS}" TERM; touch up; sleep 600 & wait'
    run = standalone(script, tmp_path, path, "--grace=10m")
    until((tmp_path / "up").exists)
    run.terminate()
    launcher_pid(tmp_path)
    run.send_signal(signal.SIGINT)
    assert doubts(run.end(125)["receipt"]) == ["unfollowed:kubectl past its shim"]


@pytest.mark.parametrize(("others", "grace"), [(0, "10s"), (80, "10s"), (80, "0")])
def test_one_past_its_shim_is_met_outside_the_parts_cgroup(up, path, tmp_path, others, grace):
    cluster = up(1)
    (scope := cluster.cgroup("node1") / "session.scope").mkdir()
    script = f"""for _ in $(seq {others}); do sleep 600 & done
        (echo 0 >{scope}/cgroup.procs; exec bin/kubectl {WAITS}); true"""
    cluster.shell("job", script, grace=grace)
    launcher_pid(tmp_path)
    assert "unfollowed:kubectl past its shim" in cluster("cancel", "job", code=4).stdout


def test_one_past_its_shim_is_met_below_a_ray_node_that_the_job_runs(path, tmp_path):
    (tmp_path / "bin/ray").write_text(f"#!/bin/sh\nbin/kubectl {WAITS}; true\n")
    (tmp_path / "bin/ray").chmod(0o755)
    run = standalone("ray start --head --block; true", tmp_path, path)
    launcher_pid(tmp_path)
    run.terminate()
    assert doubts(run.end(125)["receipt"]) == ["unfollowed:kubectl past its shim"]


def test_a_ray_that_returns_proves_nothing_where_its_dashboard_cannot_be_asked(path, tmp_path):
    """It also exits with 0 when its stream of logs is closed."""
    (tmp_path / "bin/ray").write_text("#!/bin/sh\n")
    (tmp_path / "bin/ray").chmod(0o755)
    env = path | {"RAY_ADDRESS": f"http://127.0.0.1:{free_ports(1)[0]}"}
    [doubt] = doubts(standalone("ray job submit -- train", tmp_path, env).end(125)["receipt"])
    assert "a dashboard that Allstop cannot ask" in doubt
    (tmp_path / "bin/ray").write_text("#!/bin/sh\nexit 1\n")
    assert standalone("ray job submit -- train", tmp_path, env).end(1)["outcome"] == "VERIFIED"


@pytest.mark.parametrize("then", ["", "& until [ -s pid ]; do sleep 0.02; done"])
@pytest.mark.parametrize(("verb", "code"), [("exec pod --", 4), ("logs --follow", 0)])
@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_one_that_a_hook_runs_past_its_shim_is_met_too(up, path, containment, verb, code, then):
    cluster = up(1, containment=containment)
    hook = f"env -i bin/kubectl {verb} 'sleep 600 & wait' >/dev/null 2>&1 {then}"
    cluster.start("job", stop_hook=hook, kill_hook="true", grace="3s")
    assert ("unfollowed:kubectl" in cluster("cancel", "job", code=code).stdout) == bool(code)


def test_a_program_past_its_shim_that_starts_nothing_is_no_doubt(path, tmp_path):
    run = standalone("bin/kubectl logs --follow 'sleep 600 & wait'; true", tmp_path, path)
    launcher_pid(tmp_path)
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"


def test_only_some_kinds_can_be_left_unfollowed(up):
    said = up(1)("run", "--nodes=node1", "--no-follow=ssh,slurm", "--", "true", code=125).stderr
    assert "'slurm' cannot be left unfollowed" in said
