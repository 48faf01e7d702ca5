"""What a job runs over ssh ends with it."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import BIN, Exec, allstop, keeper_at, kill, outcomes, pause, stays, until
from support.network import NetworkCluster
from support.ssh import PASSWORD

q = shlex.quote
PATH = "PATH=/usr/bin:/bin"
# A worker that prints while it saves, and notes each signal.
SAVER = """sh -c 'trap "echo TERM >>$0.checkpoint; saving=1" TERM
trap "echo HUP >>$0.checkpoint" HUP
echo ready >>$0.ready; until [ $saving ]; do sleep 0.05; done
for i in 1 2 3 4 5; do echo saving; echo saving >&2; sleep 0.1; done; echo saved >>$0.checkpoint'"""


def need(program):
    return shutil.which(program, path="/usr/bin") or pytest.skip(f"needs {program}")


def detached(command):
    return q(f"nohup {command} >/dev/null 2>&1 &")


def through_ssh(job):
    return [part["node"] for part in job["parts"] if part["throughSsh"]]


def standalone(script, *flags, **options):
    return Exec("--standalone", "--grace", 0.2, *flags, "--", "sh", "-c", script, **options)


def start(up, hosts, nodes, **options):
    cluster = up(nodes, **options)
    hosts.add_nodes(cluster)
    return cluster


def processes(name, word=b""):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            line = (process / "cmdline").read_bytes()
            if (process / "comm").read_text() == name + "\n" and line and word in line:
                found.append(int(process.name))
    return found


def cmdline(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0")


def far_keepers():
    """Those of standalone parts on the far side, known by the directory that they have locked."""
    mine = []
    for pid in processes("allstop-keeper"):
        with contextlib.suppress(OSError):
            if "allstop-ssh-" in os.readlink(f"/proc/{pid}/fd/4"):
                mine.append(pid)
    return mine


@pytest.mark.launcher(
    "`ssh HOST CMD`",
    "The command becomes part of the job on that machine, also after `ssh` has returned.",
)
@pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
def test_a_cancel_ends_remote_commands_wherever_they_are(up, hosts, containment):
    cluster = start(up, hosts, 3, containment=containment)
    for name in ("job", "neighbour"):
        work = hosts.workload(name, "daemon")
        script = f"""
            ssh node2 {q(work)} & ssh node2 {detached(work)}; ssh node1 {detached(work)}
            ssh -f bare {q(work)}; ssh ada@node3 {q(work.replace("$ON", "ada"))} &
            ssh node2 {q(f"ssh node3 {detached(work)}; ssh bare {detached(work)}")}
            ssh node3 {q(work)} & until [ -e {name}.go ]; do sleep 0.02; done; kill -9 $!
            touch {name}.killed; exec sleep 600"""
        cluster.shell(name, script, grace="200ms", env=PATH)
    counts = {"node1": 1, "node2": 2, "node3": 2, "bare": 2, "ada": 1}
    mine, others = (
        [hosts.device(name, *place) for place in counts.items()] for name in ("job", "neighbour")
    )
    (cluster.work / "job.go").touch()
    until((cluster.work / "job.killed").exists)

    job = cluster.cancel("job")
    assert not any(device.held() for device in mine)
    assert all(device.held() for device in others)
    assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED")
    assert through_ssh(job) == ["node2", "node3"] and job["spec"]["nodes"] == ["node1"]
    assert "through ssh" in cluster("status", "job").stdout
    assert cluster.job("neighbour")["state"] == "RUNNING"
    cluster.cancel("neighbour")
    assert not any(device.held() for device in others)
    until(lambda: not processes("ssh") and not processes("allstop-reaper") and not far_keepers())


@pytest.mark.launcher("`pdsh -w HOSTS CMD`", "Each command gets one signal and its whole grace.")
@pytest.mark.parametrize("launcher", ["pdsh -R ssh -w node2,bare", "ssh -tt node2", "ssh -tt bare"])
def test_a_remote_process_gets_one_signal_and_its_whole_grace(up, hosts, launcher):
    need("pdsh")
    cluster = start(up, hosts, 2)
    command = q(f"{SAVER} {hosts.dir}/job-$ON; true")
    cluster.shell("job", f"{launcher} {command}; true", grace="1m", env=PATH)
    devices = [hosts.device("job", host) for host in ("node2", "bare") if host in launcher]
    job = cluster.cancel("job")
    assert all(device.lines("checkpoint") == ["TERM", "saved"] for device in devices)
    assert not any("killTime" in part["receipt"] for part in job["parts"])


@pytest.mark.parametrize("head", ["there", "away"])
def test_the_record_of_an_earlier_part_does_not_hide_a_remote_command(up, hosts, head):
    cluster = start(up, hosts, 2, lease="5m")
    work = detached(hosts.workload("job", "plain"))
    script = f"""[ $ALLSTOP_NODE = node2 ] && exit
        until [ -e go ]; do sleep 0.02; done; ssh node2 {work}; sleep 600"""
    cluster.shell("job", script, "node[1-2]", env=PATH, grace="200ms")
    until(lambda: outcomes(cluster.job("job"))["node2"] == "VERIFIED")
    until(lambda: not cluster.keepers("node2"))
    wal = cluster.home("node2") / "state/agent.db-wal"
    size = len(wal.read_bytes())
    (cluster.work / "go").touch()
    device = hosts.device("job", "node2")
    cluster.kill("node2", *(["head"] if head == "away" else []))
    os.truncate(wal, size)
    cluster.restart("node2")
    until(lambda: not device.held())
    until(lambda: cluster("cancel", "job", code=None).returncode == 0)


def test_a_filter_without_a_certificate_finds_the_node_that_ssh_has_reached(up, hosts):
    cluster = start(up, hosts, 2)
    cluster.shell("job", f"ssh node2 {q(hosts.workload('job', 'plain'))}; sleep 600", env=PATH)
    device = hosts.device("job", "node2")
    allstop("cancel", "--node", "node2", "-y", env=cluster.socket("node2"))
    assert not device.held()


def test_a_remote_command_that_a_debugger_holds_is_gone(up, hosts, debugger):
    cluster = start(up, hosts, 2, kill_timeout="5s")
    command = q(f"echo $$ >{hosts.dir}/new; mv {hosts.dir}/new {hosts.dir}/pid; exec sleep 600")
    cluster.shell("job", f"ssh node2 {command}; true", grace="100ms", env=PATH)
    until((hosts.dir / "pid").exists)
    debugger(int((hosts.dir / "pid").read_text()))
    assert set(outcomes(cluster.cancel("job")).values()) == {"VERIFIED"}


@pytest.mark.launcher("`mpirun --hostfile FILE CMD`", "The ranks on every host end with the job.")
@pytest.mark.parametrize("how", ["run", "exec", "standalone"])
def test_mpirun_leaves_no_rank_on_any_host(up, hosts, tmp_path, how):
    cluster = start(up, hosts, 2)
    (tmp_path / "hostfile").write_text("node2 slots=1\nbare slots=1\n")
    # Open MPI would take an address of this machine's for its own host, and start no ssh.
    mpirun = f"{need('mpirun')} --allow-run-as-root --hostfile {tmp_path}/hostfile"
    mpirun += " --mca if_base_do_not_resolve 1 sh -c"
    hosts.add_interface()
    lines = {name: f"{mpirun} {q(hosts.workload(name, 'daemon'))}" for name in ("job", "other")}
    cluster.shell("other", lines["other"], grace="0", env=PATH)
    if how == "run":
        cluster.shell("job", lines["job"], grace="200ms", env=PATH)
    elif how == "exec":
        run = Exec("--grace", 0.2, "--", "sh", "-c", lines["job"], env=cluster.socket("node1"))
    else:
        run = standalone(lines["job"])
    mine, others = ([hosts.device(name, host) for host in ("node2", "bare")] for name in lines)

    if how == "run":
        assert through_ssh(cluster.cancel("job")) == ["node2"]
    else:
        run.terminate()
        assert run.end(143)["outcome"] == "VERIFIED"
    assert not any(device.held() for device in mine)
    assert all(device.held() for device in others)
    cluster.cancel("other")


def test_remote_commands_last_as_long_as_the_job_and_have_no_say_in_its_result(up, hosts):
    """node2's own command has ended before the ssh, and node3's ends after it."""
    cluster = start(up, hosts, 4)
    work = detached(hosts.workload("job", "plain"))
    script = f"""wait_for() {{ until [ -e $1 ]; do sleep 0.02; done; }}
        case $ALLSTOP_NODE in node2) exit;; node3) wait_for sent; exit;; esac
        wait_for go; for host in node2 node3 node4; do ssh $host {work}; ssh $host exit 3; done
        touch sent; wait_for finish"""
    cluster.shell("job", script, "node[1-3]", env=PATH)
    until(lambda: outcomes(cluster.job("job"))["node2"] == "VERIFIED")
    (cluster.work / "go").touch()
    devices = [hosts.device("job", node) for node in cluster.nodes[1:]]
    until(lambda: cluster.job("job")["parts"][2]["receipt"]["endedByItself"])
    stays(lambda: all(device.held() for device in devices), 0.3)
    assert not far_keepers()

    (cluster.work / "finish").touch()
    job = cluster.ended("job")
    assert not any(device.held() for device in devices)
    assert (job["state"], job["exitCode"], through_ssh(job)) == ("SUCCEEDED", 0, ["node4"])
    assert "cancelPolicy" not in job


def test_exec_returns_only_when_the_remote_commands_are_gone(up, hosts):
    cluster = start(up, hosts, 2)
    work = hosts.workload("job")
    script = f"ssh node2 {detached(work)}; until [ -e {hosts.dir}/go ]; do sleep 0.02; done"
    run = Exec("--grace", 1, "--", "sh", "-c", script, env=cluster.socket("node1"))
    device = hosts.device("job", "node2")
    (hosts.dir / "go").touch()
    run.end(0)
    assert not device.held()


def test_a_job_around_a_standalone_exec_ends_what_that_ran_over_ssh(up, hosts):
    cluster = start(up, hosts, 2)
    inner = f"{BIN}/allstop exec --standalone --grace 10m -- ssh node2"
    script = f"{inner} true; {inner} {q(hosts.workload('job'))}"
    cluster.shell("job", script, grace="200ms", env=PATH)
    device = hosts.device("job", "node2")
    assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
    assert not device.held()


def test_an_agent_of_another_cluster_leaves_its_own_job_of_that_name_alone(up, hosts, tmp_path):
    cluster = up(1)
    (tmp_path / "other").mkdir()
    with contextlib.closing(type(cluster)(tmp_path / "other", 1)) as other:
        hosts.add("foreign", other.socket("node1"))
        theirs = other.start("job")
        cluster.shell("job", f"ssh foreign {q(hosts.workload('job'))}", grace="0", env=PATH)
        device = hosts.device("job", "foreign")
        assert outcomes(cluster.cancel("job")) == {"node1": "VERIFIED"}
        assert not device.held() and theirs.all_held()


@pytest.mark.parametrize("host", ["node2", "bare"])
def test_a_command_that_comes_after_the_cancel_does_not_start(up, hosts, host):
    """The first is held up in its login until then. The second is sent by a process that has not
    had the signal yet, while another saves."""
    cluster = start(up, hosts, 2)
    # Allstop's own calls share one connection, which is the first.
    (hosts.home("root") / ".bashrc").write_text(
        f"""[ -e ~/first ] || echo $SSH_CLIENT >~/first
        [ "$SSH_CLIENT" != "$(cat ~/first)" ] || return
        touch {hosts.dir}/held; until [ -e {hosts.dir}/go ]; do sleep 0.02; done"""
    )
    ssh = f"ssh {host} touch {hosts.dir}/started"
    wait = "until [ -e {} ]; do sleep 0.02; done"
    saver = f"trap 'touch saving; {wait.format('second')}; exit' TERM; sleep 600 & wait"
    script = f"""sh -c {q(saver)} &
        ({wait.format("saving")}; {ssh}; echo $? >second.new; mv second.new second) &
        trap '' TERM; {ssh}; echo $? >first; wait"""
    cluster.shell("job", script, grace="1m", env=PATH)
    until((hosts.dir / "held").exists)
    cluster("cancel", "job", "--detach")
    until(lambda: not far_keepers())
    until(lambda: outcomes(cluster.job("job")).get("node2") in (None, "VERIFIED"))
    (hosts.dir / "go").touch()
    cluster.ended("job")
    assert not (hosts.dir / "started").exists()
    assert [(cluster.work / name).read_text() for name in ("first", "second")] == ["255\n", "125\n"]


@pytest.mark.parametrize("host", ["node2", "bare"])
@pytest.mark.parametrize("caller", ["handler", "hook"])
def test_what_a_handler_or_a_hook_runs_there_finishes_and_is_then_ended(up, hosts, host, caller):
    cluster = start(up, hosts, 2)
    ready = f"{hosts.dir}/job-{host}.ready"
    left = f"nohup {hosts.workload('job', 'plain')} >/dev/null 2>&1 &"
    far = f"{left} until [ -e {ready} ]; do sleep 0.02; done; sleep 0.5; touch {hosts.dir}/saved"
    ssh = f"ssh {host} {q(far)}"
    trap = f"trap {q(ssh + '; exit')} TERM;" if caller == "handler" else ""
    hook = {"stop_hook": ssh} if caller == "hook" else {}
    cluster.shell("job", f"{trap} touch up; sleep 600 & wait", grace="1m", env=PATH, **hook)
    until((cluster.work / "up").exists)
    [part] = cluster.cancel("job")["parts"]
    assert (hosts.dir / "saved").exists() and "killTime" not in part["receipt"]
    assert not hosts.device("job", host).held()


@pytest.mark.parametrize("host", ["node2", "bare"])
def test_a_new_keeper_takes_over_the_remote_commands(up, hosts, host):
    cluster = start(up, hosts, 2, containment="subreaper")
    script = f"ssh {host} {detached(hosts.workload('job', 'daemon'))}; exec sleep 600"
    cluster.shell("job", script, grace="200ms", env=PATH)
    device = hosts.device("job", host)
    [keeper] = far_keepers() if host == "bare" else processes("allstop-keeper", b"node2")
    kill(keeper)
    stays(device.held, 0.3)
    cluster.cancel("job")
    assert not device.held()


def test_a_far_part_that_has_left_no_trace_is_not_gone(hosts):
    run = standalone(f"ssh bare {detached(hosts.workload('job'))}; exec sleep 600")
    device = hosts.device("job", "bare")
    [keeper] = far_keepers()
    directory = Path(os.readlink(f"/proc/{keeper}/fd/4")).parent
    kill(keeper)
    shutil.rmtree(directory)
    run.terminate()
    checks = run.end(125)["receipt"]["checks"]
    assert any("has no trace of" in check["detail"] for check in checks) and device.held()
    kill(*processes("stubborn", bytes(device.path)))


def test_a_far_part_that_has_lost_its_keeper_and_its_status_is_not_gone(hosts):
    script = f"echo $ALLSTOP_DOORS; ssh bare {detached(hosts.workload('job'))}; exec sleep 600"
    run = standalone(script, stdout=subprocess.PIPE)
    near_keeper = keeper_at(run.stdout.readline().strip())
    device = hosts.device("job", "bare")
    [keeper] = far_keepers()
    directory = Path(os.readlink(f"/proc/{keeper}/fd/4"))
    [reaper] = [pid for pid in processes("allstop-reaper") if cmdline(pid).endswith("remote")]
    pause(reaper)
    kill(keeper)
    (directory / "status").unlink()
    run.terminate()
    assert run.end(125)["outcome"] == "STUCK" and device.held()
    kill(*processes("stubborn", bytes(device.path)))
    for pid in (near_keeper, reaper, *far_keepers()):
        with contextlib.suppress(ProcessLookupError):
            kill(pid)


def test_a_name_that_leads_to_another_machine_each_time_is_followed(hosts):
    """After the first login it leads to `plain`. Nothing listens on its second address."""
    others = Path("/etc/hosts").read_text() + "127.0.1.9 login\n"
    Path("/etc/hosts").write_text(others + "127.0.1.1 login\n")
    (hosts.dir / "turned").write_text(others + "127.0.1.2 login\n")
    (hosts.home("root") / ".bashrc").write_text(f"cat {hosts.dir}/turned >/etc/hosts")
    run = standalone(f"ssh login {q(hosts.workload('job'))}")
    device = hosts.device("job", "bare")
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"
    assert not device.held()


def test_a_pretend_power_off_ends_the_commands_of_a_login_from_outside(up, hosts):
    cluster = up(2, fallback="stop", scope="failed-nodes", fence_delay="0s", ack_timeout="1s")
    cluster.open_to_all()
    hosts.add("node2", cluster.socket("node2"))
    cluster.shell("job", f"ssh node2 {q(hosts.workload('job'))}", grace="1m", env=PATH)
    device = hosts.device("job", "node2")
    cluster.local("preempt", "node2")
    assert not device.held()


def test_a_reboot_loses_no_node_that_was_reached_while_the_agent_was_down(up, hosts):
    cluster = start(up, hosts, 2)
    wait = "touch up; until [ -e go ]; do sleep 0.02; done"
    cluster.shell("job", f"{wait}; ssh node2 {q(hosts.workload('job'))}", grace="0", env=PATH)
    until((cluster.work / "up").exists)
    cluster.job("job")
    cluster.kill("node1")
    (cluster.work / "go").touch()
    device = hosts.device("job", "node2")
    cluster.kill("head", "node2")
    cluster.local("preempt", "node1")
    cluster.restart("node1")
    job = cluster.cancel("job", "--timeout", 2, code=4)
    assert through_ssh(job) == ["node2"] and device.held()


@pytest.mark.parametrize("login", ["password", "withdrawn key"])
def test_no_second_login_is_needed_to_end_it(hosts, login):
    ssh = "ssh"
    if login == "password":
        ssh = f"{need('sshpass')} -p {PASSWORD} ssh -o PubkeyAuthentication=no"
    run = standalone(f"{ssh} ada@bare {q(hosts.workload('job', 'daemon'))}")
    device = hosts.device("job", "bare")
    hosts.authorized.write_text("")
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"
    assert not device.held()


@pytest.mark.launcher(
    "`ssh HOST CMD`, where HOST has no Allstop",
    "If it still runs at the cancel, or was put in the background, the job is unconfirmed.",
)
@pytest.mark.parametrize("quote", [q, detached])
def test_a_command_on_a_machine_without_allstop_is_not_verified(up, hosts, quote):
    cluster = up(1, kill_timeout="10m")
    cluster.shell("quick", "ssh plain true", env=PATH)
    assert cluster.ended("quick")["state"] == "SUCCEEDED"

    cluster.shell("job", f"ssh plain {quote(hosts.workload('job'))}; exec sleep 600", env=PATH)
    device = hosts.device("job", "plain")
    said = cluster("cancel", "job", code=4).stdout
    assert "ssh to plain (no allstop on its PATH)" in said and "confirm-gone" in said
    assert device.held() and cluster.node("node1")["reusable"]
    kill(*processes("stubborn", bytes(device.path)))


def test_a_client_that_goes_to_the_background_does_not_tell_how_its_command_ends(hosts):
    checks = standalone("ssh -f plain true").end(125)["receipt"]["checks"]
    assert "ssh to plain (no allstop on its PATH)" in str(checks)


@pytest.mark.parametrize("options", ["-f -o RemoteCommand=true", "-o 'RemoteCommand=true &'"])
def test_nor_does_one_whose_command_is_an_option(hosts, options):
    checks = standalone(f"ssh {options} plain").end(125)["receipt"]["checks"]
    assert "ssh to plain (a RemoteCommand)" in str(checks)


def test_a_master_past_its_shim_that_runs_a_command_is_not_verified(up, hosts, tmp_path):
    cluster = up(1, kill_timeout="10m")
    ssh = f"/usr/bin/ssh -o ControlMaster=auto -o ControlPath={hosts.dir}/shared"
    cluster.shell("job", f"exec {ssh} plain {q(hosts.workload('job'))}", env=PATH)
    device = hosts.device("job", "plain")
    assert "unfollowed:ssh past its shim" in cluster("cancel", "job", code=4).stdout
    assert device.held()
    kill(*processes("stubborn", bytes(device.path)))


@pytest.mark.parametrize(
    "first", ["scp /etc/hosts copy && rm -f copy &&", "hg pull; echo serve &&"]
)
def test_a_line_that_begins_like_a_transfer_is_followed(hosts, first):
    run = standalone(f"ssh bare {q(first + ' ' + hosts.workload('job'))}")
    device = hosts.device("job", "bare")
    run.terminate()
    assert run.end(run.wait())["outcome"] == "VERIFIED" and not device.held()


def test_no_follow_hands_the_command_over(hosts):
    run = standalone(f"ssh bare {detached(hosts.workload('job'))}", "--no-follow=ssh")
    assert run.end(0)["receipt"]["handedOver"] != []
    device = hosts.device("job", "bare")
    assert device.held()
    kill(*processes("stubborn", bytes(device.path)))


class TestAcrossNetworkNamespaces:
    @pytest.fixture
    def begin(self, up, hosts):
        """Starts a job on node1, which reaches node3 through node2."""

        def begin(**options):
            cluster = start(up, hosts, 3, kind=NetworkCluster, ack_timeout="1s", **options)
            work = hosts.workload("job", "daemon")
            far = f"ssh node3 {detached(work)}; {work}"
            script = f"ssh node2 {detached(f'sh -c {q(far)}')}; exec sleep 600"
            cluster.shell("job", script, grace="200ms", env=PATH)
            return cluster, [hosts.device("job", node) for node in ("node2", "node3")]

        return begin

    def test_a_cancel_without_the_head_finds_every_node(self, begin):
        cluster, devices = begin()
        cluster.kill("head")
        job = cluster.cancel("job")
        assert not any(device.held() for device in devices)
        assert outcomes(job) == dict.fromkeys(cluster.nodes, "VERIFIED")
        assert through_ssh(job) == ["node2", "node3"]

    def test_the_lease_ends_them_when_the_head_and_the_launching_node_are_lost(self, begin):
        cluster, devices = begin(lease=3)
        cluster.cut("node1")
        cluster.cut("head")
        for device in devices:
            device.wait_free()

    def test_the_head_ends_them_when_the_launching_node_is_lost(self, begin):
        cluster, devices = begin(fallback="stop", scope="failed-nodes", fence_delay="0s")
        cluster.cut("node1")
        job = cluster.cancel("job")
        assert not any(device.held() for device in devices)
        assert outcomes(job) == {"node1": "FENCED", "node2": "VERIFIED", "node3": "VERIFIED"}


def test_a_standalone_part_lasts_while_it_is_renewed_and_then_ends_by_itself(up, hosts):
    """Its lease is the shortest that there is, 10 s."""
    cluster = up(1, lease=5)
    script = f"ssh bare {detached(hosts.workload('job', 'daemon'))}; exec sleep 600"
    cluster.shell("job", script, grace="200ms", env=PATH)
    device = hosts.device("job", "bare")
    stays(device.held, 11)
    keeper = min(cluster.keepers("node1"))  # The others are its helpers.
    cluster.kill("node1")
    kill(keeper)
    device.wait_free()
    until(lambda: not far_keepers())
