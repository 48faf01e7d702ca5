"""Running jobs: their environment, exit codes and logs."""

import fcntl
import signal
import struct
import termios

import pytest
from support.harness import PATIENCE, STUBBORN, Device, outcomes, until


def test_each_part_knows_its_place_and_nothing_of_the_agent(up, tmp_path):
    cluster = up(3)
    script = "echo $ALLSTOP_JOB_ID $ALLSTOP_NODE $ALLSTOP_NODE_RANK $ALLSTOP_NUM_NODES $X $PWD"
    script += " ${NOTIFY_SOCKET-unset} $(ls /proc/$$/fd | head -4); echo oops >&2"
    run = [
        "run",
        "--job",
        "j",
        "--nodes",
        "node[3,1]",
        "--env",
        "X=[a,b]",
        "--",
        "sh",
        "-c",
        script,
    ]
    done = cluster(*run, cwd=tmp_path)
    assert sorted(done.stdout.splitlines()) == [
        f"node1: j node1 1 2 [a,b] {tmp_path} unset 0 1 2 3",
        f"node3: j node3 0 2 [a,b] {tmp_path} unset 0 1 2 3",
    ]
    assert sorted(done.stderr.splitlines()) == ["node1: oops", "node3: oops"]
    assert cluster.job("j")["state"] == "SUCCEEDED"
    assert cluster("logs", "j", "--nodes", "node3").stdout.startswith("j node3")


def test_a_job_runs_as_the_user_named(up):
    cluster = up(1)
    script = "id -un >/dev/stdout; id -G"
    assert (
        cluster("run", "--nodes", "node1", "--user", "nobody", "--", "sh", "-c", script).stdout
        == "nobody\n65534\n"
    )


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--", "sh", "-c", "exit 7"], 7, "exited with 7"),
        (["--", "sh", "-c", "kill -SEGV $$"], 139, "exited with 139"),
        (["--", "no-such-program"], 127, "cannot run 'no-such-program': No such file"),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        (["--chdir", "/no/where", "--", "true"], 126, "cannot enter '/no/where'"),
        (["--user", "no-one", "--", "true"], 125, "no user 'no-one'"),
    ],
)
def test_run_and_wait_exit_with_the_status_of_the_job(up, words, code, message):
    cluster = up(1)
    assert message in cluster("run", "--job", "j", "--nodes", "node1", *words, code=code).stderr
    assert "FAILED" in cluster("wait", "j", code=code).stdout


@pytest.mark.parametrize("failure", ["exit 3", "exec no-such-program"])
def test_one_failing_part_ends_the_others(up, tmp_path, failure):
    cluster = up(2)
    device = Device(tmp_path / "device")
    script = (
        f"[ $ALLSTOP_NODE = node1 ] && exec {STUBBORN} daemon {device.path}; "
        f"until [ -e {device.path}.ready ]; do sleep 0.02; done; {failure}"
    )
    run = ["run", "--nodes", "node[1-2]", "--grace", "100ms", "--", "sh", "-c", script]
    job = cluster.json(*run, code=3 if failure == "exit 3" else 127)["job"]
    assert not device.held()
    assert (job["state"], job["cause"]["node"]) == ("FAILED", "node2")


def test_a_part_that_cannot_start_ends_the_others(up):
    cluster = up(2)
    (cluster.home("node2") / "state/parts").write_text("in the way")
    devices = cluster.start("job", wait=False)
    job = cluster.ended("job")
    assert devices.held() == []
    assert (job["state"], job["exitCode"]) == ("FAILED", 125)
    assert "could not start" in job["cause"]["reason"]


def test_a_job_that_succeeds_leaves_nothing_behind(up):
    cluster = up(2)
    devices = cluster.start("job", "leader-exits")
    job = cluster.ended("job")
    assert devices.held() == []
    assert (job["state"], job["exitCode"]) == ("SUCCEEDED", 0)
    until(lambda: cluster.keepers("node1") == [])
    assert list(cluster.cgroup("node1").glob("allstop-*/job-*")) == []


def test_an_id_is_never_reused(up, tmp_path):
    cluster = up(1)
    run = ["run", "--job", "once", "--nodes", "node1", "--", "sh", "-c", "echo ran >>count"]
    cluster(*run, cwd=tmp_path)
    assert "is taken" in cluster(*run, cwd=tmp_path, code=125).stderr
    assert (tmp_path / "count").read_text() == "ran\n"


def test_ctrl_c_cancels_an_attached_run_and_a_second_skips_the_grace(up, tmp_path):
    cluster = up(1)
    device = Device(tmp_path / "device")
    run = cluster.spawn(
        "run",
        "--job",
        "j",
        "--nodes",
        "node1",
        "--grace",
        "10m",
        "--",
        STUBBORN,
        "deaf",
        device.path,
    )
    until(lambda: device.lines("ready"))
    run.send_signal(signal.SIGINT)
    until(lambda: outcomes(cluster.job("j")) == {"node1": "PENDING"})
    assert device.held()
    run.send_signal(signal.SIGINT)
    assert run.wait() == 137
    assert not device.held()


def unread_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


@pytest.mark.parametrize("way", ["hangup", "closed pipe", "interrupt while the reader stalls"])
def test_an_attached_run_that_is_cut_off_cancels_its_job(up, way):
    cluster = up(1)
    run = cluster.spawn("run", "--job", "j", "--nodes", "node1", "--", "yes")
    assert run.stdout.readline() == "y\n"
    until(lambda: unread_bytes(run.stdout) > 40_000)  # The CLI is about to block on the pipe.
    if way == "closed pipe":
        run.stdout.close()
        run.stdout = None
    else:
        run.send_signal(signal.SIGHUP if way == "hangup" else signal.SIGINT)
    assert run.wait(PATIENCE) == 143
    assert cluster.job("j")["state"] == "CANCELLED"


def test_wait_ends_at_its_timeout_with_the_results_so_far(up):
    cluster = up(2)
    devices = cluster.start("job")
    [job] = cluster.json("wait", "job", "--timeout", "100ms", code=125)["jobs"]
    assert (job["state"], len(job["parts"])) == ("RUNNING", 2)
    assert devices.all_held()
    cluster("wait", "nothing", code=125)


def test_large_and_binary_output_arrives_whole(up, tmp_path):
    cluster = up(1)
    data = bytes(range(256)) * 20_000
    (tmp_path / "data").write_bytes(data)
    with open(tmp_path / "copy", "wb") as copy:
        assert (
            cluster.spawn(
                "run", "--nodes", "node1", "--", "cat", tmp_path / "data", stdout=copy
            ).wait()
            == 0
        )
    assert (tmp_path / "copy").read_bytes() == data


def test_logs_are_capped_and_keep_the_newest(up):
    cluster = up(1)
    cluster.reconfigure("node1", lambda text: "log_limit_bytes = 10000\n" + text)
    cluster("run", "--job", "j", "--nodes", "node1", "--detach", "--", "seq", "200000")
    cluster("wait", "j")
    logs = cluster("logs", "j")
    everything = "".join(f"{i}\n" for i in range(1, 200001))
    assert 5000 <= len(logs.stdout) <= 10000
    assert everything.endswith(logs.stdout)
    assert f"{len(everything) - len(logs.stdout)} bytes of output were dropped" in logs.stderr
    kept = (cluster.home("node1") / "state/parts/j").glob("stdout.[0-9]*")
    assert sum(path.stat().st_size for path in kept) <= 10000


def test_a_flood_of_output_to_a_reader_that_stalls_delays_no_cancel(up):
    cluster = up(1)
    run = cluster.spawn("run", "--job", "j", "--nodes", "node1", "--", "yes")
    assert run.stdout.readline() == "y\n"
    assert cluster.cancel("j")["state"] == "CANCELLED"


def test_list_filters_all_have_to_match(up):
    cluster = up(2)
    cluster.start("a", nodes=["node1"], label="team=x")
    cluster.start("b", nodes=["node2"], label="team=x")
    cluster("cancel", "b")

    def ids(*filters):
        return [job["id"] for job in cluster.json("list", *filters)["jobs"]]

    assert ids() == ids("-l", "team=x") == ids("--set", "local") == ["a", "b"]
    assert ids("--state", "running") == ids("--node", "node1") == ["a"]
    assert ids("--state", "cancelled", "--node", "node1") == []
