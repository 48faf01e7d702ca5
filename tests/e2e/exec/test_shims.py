"""What shims do for any program. The programs here only tell how they were called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.harness import BIN, Exec, kill, pause, until

# Says that there are no containers, as a real one would.
PROGRAM = """#!/bin/sh
case " $* " in *" ps "* | *" info "*) exit 0 ;; esac
echo "${0##*/} $*" >>calls
"""


@pytest.fixture
def path(confined_root, tmp_path):
    """A PATH with stand-ins for every program."""
    (tmp_path / "bin").mkdir()
    for name in ("docker", "kubectl", "sbatch", "ssh"):
        (tmp_path / "bin" / name).write_text(PROGRAM)
        (tmp_path / "bin" / name).chmod(0o755)
    return {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}


def receipt_of(script, directory, env):
    run = Exec("--standalone", "--grace", 1, "--", "sh", "-ec", script, env=env, cwd=directory)
    return run.end(0)["receipt"]


def calls(directory):
    return (directory / "calls").read_text().splitlines()


def test_the_receipt_lists_what_is_handed_over(path, tmp_path):
    commands = ["ssh a x", "ssh b y", "kubectl apply -f f"]
    script = "; ".join(commands)
    flags = ["--standalone", "--no-follow=ssh"]
    receipt = Exec(*flags, "--", "sh", "-ec", script, env=path, cwd=tmp_path).end(0)["receipt"]
    assert receipt["handedOver"] == ["ssh, under --no-follow ssh", "kubectl apply"]
    assert receipt["resources"] == [] and calls(tmp_path) == commands


def test_what_starts_nothing_leaves_no_trace(path, tmp_path):
    receipt = receipt_of("docker images; kubectl get pods; ssh -V", tmp_path, path)
    assert receipt["warnings"] == [] and receipt["resources"] == []


def test_a_shim_that_is_still_loading_has_not_been_passed(path, tmp_path):
    os.mkfifo(tmp_path / "library")
    script = "LD_PRELOAD=./library docker run a & echo $! >next; mv next pid; wait"
    run = Exec("--standalone", "--", "sh", "-c", script, env=path, cwd=tmp_path)
    until((tmp_path / "pid").exists)
    name = Path("/proc", (tmp_path / "pid").read_text().strip(), "comm")
    until(lambda: name.read_text() == "docker\n")
    run.terminate()
    assert run.end(143)["receipt"]["resources"] == []


def test_equal_calls_share_a_resource_and_a_remote_engine_is_off_the_node(path, tmp_path):
    script = "docker run a; X=1 docker -D create b; env -u ALLSTOP_DOORS docker run c; "
    receipt = receipt_of(script + "docker -H ssh://me@far run d", tmp_path, path)
    hosts = [resource["containers"]["remoteHost"] for resource in receipt["resources"]]
    assert hosts == ["", "far"]
    assert [check["offNode"] for check in receipt["checks"]] == [False, False, True]
    assert all("--label=allstop.part." in call for call in calls(tmp_path))


def test_nested_parts_each_label_a_container(path, tmp_path):
    receipt = receipt_of(f"{BIN}/allstop exec --standalone -- docker run a", tmp_path, path)
    [call] = calls(tmp_path)
    assert call.count("--label=allstop.part.") == 2
    assert f"--label={receipt['resources'][0]['containers']['label']}" in call


def test_a_wrapper_ahead_of_the_shim_is_not_called_again(path, tmp_path):
    script = """mkdir first
        printf '#!/bin/sh\\nexec %s "$@"\\n' "$(command -v docker)" >first/docker
        chmod +x first/docker
        PATH=$PWD/first:$PATH docker images"""
    receipt_of(script, tmp_path, path)
    assert calls(tmp_path) == ["docker images"]


def test_the_real_program_inherits_everything(path, tmp_path):
    (tmp_path / "bin/docker").write_text(
        "#!/usr/bin/python3 -I\nimport os, sys\nif 'run' in sys.argv:\n"
        "    masks = [l for l in open('/proc/self/status') if l.startswith(('SigBlk', 'SigIgn'))]\n"
        "    print(masks, sorted(os.listdir('/proc/self/fd')), sorted(os.environ),"
        " os.getpid() - int(sys.argv[-1]))\n"
    )
    call = "env --ignore-signal=CHLD,INT --block-signal=USR1 "
    call += "sh -c 'exec {} run $$' 7</dev/null <&- >{}"
    # Past the shim, the variable is there in any case, since it names the part's engine socket.
    env = path | {"DOCKER_HOST": f"unix://{tmp_path}/engine"}
    receipt_of(
        call.format("docker", "shim") + ";" + call.format("bin/docker", "real"), tmp_path, env
    )
    assert (tmp_path / "shim").read_text() == (tmp_path / "real").read_text() != ""


def test_nothing_is_started_if_a_keeper_cannot_be_told(path, tmp_path):
    script = """export ALLSTOP_DOORS=$ALLSTOP_DOORS:$PWD/nowhere
        docker images &
        docker run a 2>said || echo $? >code
        wait"""
    receipt_of(script, tmp_path, path)
    assert calls(tmp_path) == ["docker images"]
    assert (tmp_path / "code").read_text() == "125\n"
    assert "docker was not run" in (tmp_path / "said").read_text()


def test_the_receipt_says_when_the_job_has_removed_its_shims(path, tmp_path):
    script = 'rm -r "$ALLSTOP_DOORS/shims" "$ALLSTOP_DOORS/door.sock"'
    run = Exec("--standalone", "--", "sh", "-c", script, env={"TMPDIR": str(tmp_path)})
    [warning] = run.end(0)["receipt"]["warnings"]
    assert "was removed with its shims" in warning and str(tmp_path) not in warning


def test_a_job_does_not_start_without_its_shims(up, path, tmp_path):
    cluster = up(1)
    cluster.shell("first", 'echo "$ALLSTOP_DOORS" >runtime')
    cluster.ended("first")
    directories = Path((tmp_path / "runtime").read_text().strip()).parent
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=1", "none", directories], check=True)
    try:
        command = ["--nodes=node1", f"--env=PATH={path['PATH']}", "--", "touch", "started"]
        said = cluster("run", *command, code=125).stderr
    finally:
        subprocess.run(["umount", "--lazy", directories], check=True)
    assert "could not follow docker" in said and "No space left" in said
    assert not (tmp_path / "started").exists()


def test_shims_that_cannot_be_put_back_are_a_doubt(up, path):
    cluster = up(1)
    script = 'cd "$ALLSTOP_DOORS"; until rm -rf shims; ln -sT none shims; do :; done; sleep 600'
    cluster.shell("job", script, env=f"PATH={path['PATH']}")
    until(lambda: cluster.job("job")["parts"][0].get("receipt", {}).get("resources"))
    assert "while their shims were missing" in cluster("cancel", "job", code=4).stdout


def with_manager(path, tmp_path):
    """The environment, with a directory for a version manager's shims ahead of the programs."""
    (tmp_path / "mise/shims").mkdir(parents=True)
    return {"PATH": f"{tmp_path}/mise/shims:{path['PATH']}"}


def test_a_shim_that_mise_calls_back_goes_on_down_the_path(path, tmp_path):
    if not shutil.which("mise"):
        pytest.skip("needs conda-forge's mise")
    env = with_manager(path, tmp_path)
    env |= {"HOME": str(tmp_path), "MISE_DATA_DIR": f"{tmp_path}/mise", "MISE_OFFLINE": "1"}
    for name in ("docker", "kubectl"):
        (tmp_path / "mise/shims" / name).symlink_to(shutil.which("mise"))
    receipt = receipt_of("timeout 20 kubectl get pods; timeout 20 docker run a", tmp_path, env)
    kubectl, docker = calls(tmp_path)
    assert kubectl == "kubectl get pods"
    assert docker.count("--label=allstop.part.") == len(receipt["resources"]) == 1


@pytest.mark.parametrize("call", ['exec "$next" "$@"', '"$next" "$@"', 'exec "$next" -v=1 "$@"'])
def test_any_wrapper_may_hand_the_call_back(path, tmp_path, call):
    env = with_manager(path, tmp_path)
    wrapper = tmp_path / "mise/shims/kubectl"
    wrapper.write_text(
        '#!/bin/sh\n[ "$((depth += 1))" -lt 20 ] || exit 9\nexport depth\n'
        f'next=$(which -a kubectl | grep -vxF "$0" | head -n 1)\n{call}\n'
    )
    wrapper.chmod(0o755)
    receipt_of("kubectl get pods", tmp_path, env)
    [called] = calls(tmp_path)
    assert called.replace(" -v=1", "") == "kubectl get pods"


def test_a_program_may_call_itself_through_the_shim(path, tmp_path):
    (tmp_path / "bin/ssh").write_text(PROGRAM + '[ "$1" != -J ] || exec ssh -W "$3:22" "$2"\n')
    receipt_of("ssh -J gate host", tmp_path, path)
    assert calls(tmp_path) == ["ssh -G -J gate host", "ssh -J gate host", "ssh -W host:22 gate"]


def test_what_a_hook_starts_is_a_resource_of_its_own(path, tmp_path):
    receipt = receipt_of("docker run a; ALLSTOP_HOOK=stop docker run a", tmp_path, path)
    assert len(receipt["resources"]) == 2


def test_shims_that_were_removed_while_there_was_no_keeper_are_put_back_with_a_doubt(up, tmp_path):
    cluster = up(1)
    cluster.shell("job", "command -v ssh >shim.new; mv shim.new shim; exec sleep 600")
    until((tmp_path / "shim").exists)
    shim = Path((tmp_path / "shim").read_text().strip())
    assert not shim.is_relative_to("/usr")
    until(lambda: "startTime" in cluster.job("job")["parts"][0].get("receipt", {}))
    keeper = min(cluster.keepers("node1"))
    pause(keeper)
    shutil.rmtree(shim.parent)
    kill(keeper)
    until(shim.exists)
    assert "while their shims were missing" in cluster("cancel", "job", code=4).stdout
