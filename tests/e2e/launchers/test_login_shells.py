"""A login shell sets PATH afresh, and the job's launchers are followed all the same."""

import pytest
from support.harness import BIN, ROOT, Exec

KUBECTL = '#!/bin/sh\necho "$@" >>calls\n'


@pytest.fixture
def home(confined_root, tmp_path):
    """Only the profile puts the launcher on the PATH."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kubectl").write_text(KUBECTL)
    (tmp_path / "bin/kubectl").chmod(0o755)
    (tmp_path / ".profile").write_text(f"PATH={tmp_path}/bin:/usr/bin:/bin\n")
    return {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}


def handed_over(command, directory, env):
    run = Exec("--standalone", "--", *command, env=env, cwd=directory)
    return run.end(0)["receipt"]["handedOver"]


@pytest.mark.parametrize("shell", [["bash", "-lc"], ["/bin/bash", "--login", "-euc"]])
def test_bash_needs_nothing_installed(home, tmp_path, shell):
    assert len(handed_over([*shell, "env kubectl apply -f f"], tmp_path, home)) == 1
    assert (tmp_path / "calls").read_text() == "apply -f f\n"


@pytest.mark.parametrize("shell", [["sh", "-lc"], ["bash", "-lic"]])
def test_the_packages_profile_serves_other_login_shells(home, tmp_path, shell):
    with open(tmp_path / ".profile", "a") as profile:
        profile.write(f". {ROOT}/deploy/profile/zz-allstop.sh\n")
    assert len(handed_over([*shell, "kubectl apply -f f"], tmp_path, home)) == 1


def test_the_jobs_own_bash_env_is_still_read_once_and_ours_is_not_traced(home, tmp_path):
    (tmp_path / "own").write_text("{ echo read >>log; } 2>/dev/null\n")
    inner = [BIN / "allstop", "exec", "--standalone", "--"]
    command = [*inner, "sh", "-c", "bash -c true; bash -xc : 2>trace"]
    handed_over(command, tmp_path, home | {"BASH_ENV": "$HOME/own"})
    assert (tmp_path / "log").read_text() == "read\nread\n"
    assert (tmp_path / "trace").read_text().splitlines() == [f"+ . {tmp_path}/own", "+ :"]


def test_a_script_can_still_tell_that_it_is_not_sourced(home, tmp_path):
    (tmp_path / "script").write_text('#!/bin/bash\n[[ $_ == "$0" ]]\n')
    (tmp_path / "script").chmod(0o755)
    handed_over(["bash", "-c", "./script"], tmp_path, home)
