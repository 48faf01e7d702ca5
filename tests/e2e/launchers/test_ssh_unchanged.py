"""ssh behaves in a job as it does outside one."""

import shlex
import shutil
import socket
import subprocess

import pytest
from support.harness import BIN, PATIENCE, Exec, free_ports, until

q = shlex.quote
STANDALONE = [BIN / "allstop", "exec", "--standalone", "--grace", "1", "--"]


def outcome(command, directory, **options):
    options = {"input": b""} | options
    done = subprocess.run(command, capture_output=True, cwd=directory, timeout=PATIENCE, **options)
    return done.returncode, done.stdout, done.stderr


def inside_and_outside(script, directory):
    """Each line's output is followed by its exit code, and nothing is left to report."""
    script = b"".join(line + b'\necho "= $?"\n' for line in script)
    inside = outcome([*STANDALONE, "sh", "-c", script], directory)
    assert inside == outcome(["sh", "-c", script], directory)
    return inside[1]


@pytest.mark.parametrize("account", ["ada", "dash", "zsh", "tcsh"])
def test_quoting_bytes_input_terminals_and_exit_codes(hosts, tmp_path, account):
    if not shutil.which(account if "sh" in account else "bash"):
        pytest.skip(f"needs {account}")
    (tmp_path / "bytes").write_bytes(bytes(range(256)) * 4096)
    lines = [
        rb"""SSH printf "'[%s]'" "'a  b'" '"$ON"' "'\"'" 'x\ y' '' caf""" + b"\xe9",
        b"SSH cat <bytes | cksum",
        b"SSH 'echo out; echo $0; sh -c \"echo error >&2\"; exit 7'",
        b"SSH 'no-such-program'",
        b"SSH 'kill -KILL $$'",
        b"SSH -tt 'test -t 0 && test -t 1 && echo terminal; exit 3' </dev/null",
        b"echo 'echo $0; exit 4' | SSH -T",
    ]
    lines = [line.replace(b"SSH", f"ssh {account}@bare".encode()) for line in lines]
    said = inside_and_outside(lines, tmp_path)
    assert b"""[a  b][bare]["][x y][caf\xe9]= 0""" in said
    assert all(text in said for text in (b"= 7", b"= 255", b"terminal\r\n= 3", b"= 4"))


def test_start_up_files_print_once_and_hide_nothing_from_the_job(hosts, tmp_path):
    text = f"echo welcome\ngreet() {{ echo hello; }}\nPATH={hosts.programs}:/usr/bin:/bin\n"
    (hosts.home("root") / ".bashrc").write_text(text)
    assert inside_and_outside([b"ssh bare greet"], tmp_path) == b"welcome\nhello\n= 0\n"
    found = outcome([*STANDALONE, "ssh", "bare", "command -v ssh"], tmp_path)[1]
    assert found.endswith(b"/shims/ssh\n")


def test_failures_and_a_reader_that_leaves(hosts, tmp_path):
    lines = [
        b"ssh -p 1 bare true",
        b"ssh -o BatchMode=yes stranger@bare true",
        b"ssh bare yes | head -1",
    ]
    assert inside_and_outside(lines, tmp_path) == b"= 255\n= 255\ny\n= 0\n"


@pytest.mark.parametrize("host", ["bare", "plain"])
def test_transfers_work_and_leave_no_trace(hosts, tmp_path, host):
    if not shutil.which("rsync"):
        pytest.skip("needs rsync")
    script = f"""echo data >file; git init -q --bare repository
        scp file {host}:$PWD/a; scp -O file {host}:$PWD/b; rsync file {host}:$PWD/c
        git init -q clone; git -C clone fetch -q {host}:$PWD/repository '+refs/*:refs/*'"""
    run = Exec("--standalone", "--", "sh", "-ec", script, cwd=tmp_path)
    receipt = run.end(0)["receipt"]
    assert [(tmp_path / name).read_text() for name in "abc"] == ["data\n"] * 3
    assert receipt["resources"] == [] and receipt["warnings"] == []


def test_a_tunnel_works_and_is_no_doubt_at_a_cancel(hosts, tmp_path):
    [port] = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        forward = f"-L 127.0.0.1:{port}:127.0.0.1:{server.getsockname()[1]}"
        script = f"ssh -fN {forward} plain; touch open; exec sleep 600"
        run = Exec("--standalone", "--", "sh", "-c", script, cwd=tmp_path)
        until((tmp_path / "open").exists)
        with socket.create_connection(("127.0.0.1", port)), server.accept()[0]:
            run.terminate()
            assert run.end(143)["outcome"] == "VERIFIED"


def test_a_forced_command_runs_once_and_sees_what_was_asked(hosts, tmp_path):
    forced = f'command="echo $SSH_ORIGINAL_COMMAND >>{tmp_path}/asked" '
    hosts.authorized.write_text(forced + hosts.authorized.read_text())
    run = Exec("--standalone", "--", "sh", "-ec", "ssh bare status now; ssh bare again")
    assert run.end(0)["outcome"] == "VERIFIED"
    assert (tmp_path / "asked").read_text() == "status now\nagain\n"


@pytest.mark.parametrize("route", ["-J plain", "-M -o ControlPersist=1m", "-o ControlMaster=no"])
def test_a_command_is_followed_through_a_jump_host_or_a_master(hosts, route):
    """The last master is not the job's, and outlasts it."""
    master = f"ssh -S /run/master-{len(route)}"
    ssh = f"{master} {route}"
    if route.endswith("no"):
        subprocess.run(f"{master} -MfN bare", shell=True, check=True)
    run = Exec(
        *("--standalone", "--grace", 0.2, "--", "sh", "-c"),
        f"{ssh} bare {q(hosts.workload('job', 'daemon'))}; true",
    )
    device = hosts.device("job", "bare")
    run.terminate()
    assert run.end(143)["outcome"] == "VERIFIED"
    assert not device.held()
    left = subprocess.run(f"{master} -O exit bare", shell=True, capture_output=True)
    assert (left.returncode == 0) == route.endswith("no")
