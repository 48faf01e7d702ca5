"""The packages and `cmake --install`. Nothing is installed on the machine itself.

Nothing here runs under systemd, as tests/vm does, or on another distribution. The libraries and
symbol versions are held to tables of what the supported releases have.
"""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.harness import ROOT, STUBBORN, Device, allstop, until
from support.overlay import Overlay, run

PROGRAMS = ["allstop", "allstop-agent", "allstop-head", "allstop-helper", "allstop-keeper"]
UNITS = ["allstop-agent", "allstop-head"]
# The newest version of each family of symbols that Enterprise Linux 9, Amazon Linux 2023 and Ubuntu
# 22.04 all have.
NEWEST_SYMBOLS = {"GLIBC": "2.34", "OPENSSL": "3.0.0", "ZLIB": "1.2.9"}
SYSTEM_LIBRARIES = {
    *("libc.so.6", "libm.so.6", "libz.so.1", "libssl.so.3", "libcrypto.so.3", "libsqlite3.so.0"),
}
# The upstream versions that each system was released with.
RELEASES = {
    "Ubuntu 22.04": "libc6=2.35 zlib1g=1:1.2.11.dfsg libssl3=3.0.2 "
    "libcurl4=7.81.0 libsqlite3-0=3.37.2",
    "Ubuntu 24.04": "libc6=2.39 zlib1g=1:1.3.dfsg libssl3t64=3.0.13 "
    "libcurl4t64=8.5.0 libsqlite3-0=3.45.1",
}

FOR_THE_FLEET = pytest.mark.skipif(
    platform.libc_ver()[1] != "2.36", reason="packages for other systems are built on Debian 12"
)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packages")
    run(ROOT / "deploy/package", ROOT / "build", directory)
    return directory


@pytest.fixture(scope="module")
def deb(packages):
    [path] = packages.glob("*.deb")
    return path


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", ROOT / "build", "--prefix", directory.name, cwd=directory.parent)
    return directory


def exec_start(prefix, unit):
    text = (prefix / f"lib/systemd/system/{unit}.service").read_text()
    return re.search(r"^ExecStart=(\S+)", text, re.MULTILINE)[1]


@FOR_THE_FLEET
def test_the_programs_need_nothing_that_a_supported_system_lacks(deb, tmp_path):
    run("dpkg-deb", "--extract", deb, tmp_path)
    programs = sorted((tmp_path / "usr/bin").iterdir())
    assert [program.name for program in programs] == PROGRAMS
    for program in programs:
        headers = run("objdump", "--private-headers", "--section-headers", program).stdout
        assert ".symtab" not in headers and "PATH" not in headers, program
        needed = set(re.findall(r"NEEDED +(lib\S+)", headers))
        assert "libc.so.6" in needed and needed <= SYSTEM_LIBRARIES, program
        versions = re.findall(r"^ +0x\w+ 0x\w+ \d+ (\w+)_(\S+)$", headers, re.MULTILINE)
        assert versions, program
        for family, version in versions:
            newest = NEWEST_SYMBOLS[family]
            assert [*map(int, version.split("."))] <= [*map(int, newest.split("."))], program


@FOR_THE_FLEET
@pytest.mark.parametrize("release", RELEASES)
def test_the_dependencies_can_be_met(deb, release):
    available = dict(entry.split("=") for entry in RELEASES[release].split())

    def met(alternative):
        name, least = re.fullmatch(r"(\S+) \(>= (\S+)\)", alternative).groups()
        compare = ["dpkg", "--compare-versions", available.get(name, ""), "ge", least]
        return subprocess.run(compare).returncode == 0

    for dependency in run("dpkg-deb", "--field", deb, "Depends").stdout.strip().split(", "):
        assert any(map(met, dependency.split(" | "))), dependency


def test_the_alert_rules_and_the_dashboard_are_packaged(deb, tmp_path):
    run("dpkg-deb", "--extract", deb, tmp_path)
    for name in ("alerts.yml", "dashboard.json"):
        packaged = tmp_path / "usr/share/allstop/prometheus" / name
        assert packaged.read_text() == (ROOT / "deploy/prometheus" / name).read_text()


def test_the_tarball_works_wherever_it_is_unpacked(confined_root, packages, tmp_path):
    [tarball] = packages.glob("*.tar.gz")
    run("tar", "-xf", tarball, "-C", tmp_path, "--strip-components=1")
    assert [exec_start(tmp_path, unit) for unit in UNITS] == [f"/usr/local/bin/{u}" for u in UNITS]
    assert "gone on 2 of 2 nodes" in run(ROOT / "tests/smoke", tmp_path / "bin").stdout


@FOR_THE_FLEET
def test_the_programs_run_on_the_c_library_of_enterprise_linux_9(confined_root, packages, tmp_path):
    libraries = list((ROOT / ".tools/glibc-2.34").glob("*/sysroot/lib64"))
    if not libraries:
        pytest.skip("needs conda-forge's sysroot_linux-64")
    [tarball] = packages.glob("*.tar.gz")
    run("tar", "-xf", tarball, "-C", tmp_path, "--strip-components=1")
    loader = libraries[0] / "ld-linux-x86-64.so.2"
    search = f"{libraries[0]}:/usr/lib/x86_64-linux-gnu"
    for program in (tmp_path / "bin").iterdir():
        run("patchelf", "--force-rpath", "--set-rpath", search, program)
        run("patchelf", "--set-interpreter", loader, program)
        assert f"=> {libraries[0]}/libc.so.6" in run(loader, "--list", program).stdout
    assert "gone on 2 of 2 nodes" in run(ROOT / "tests/smoke", tmp_path / "bin").stdout
    # A mistake on the command line unwinds the stack.
    assert "--grease" in allstop("cancel", "--grease", programs=tmp_path / "bin", code=2).stderr


@pytest.fixture
def overlay(confined_root):
    system = Overlay()
    yield system
    system.close()


def test_an_upgrade_restarts_the_daemons_and_harms_no_job(overlay, deb, tmp_path):
    def local(verb, *arguments):
        return overlay("/usr/bin/allstop", "local", verb, "--dir", tmp_path / "cluster", *arguments)

    def client(*arguments):
        config = tmp_path / "cluster/client.toml"
        return overlay("/usr/bin/allstop", "--config", config, *arguments)

    assert overlay.dpkg("--install", deb) == ["--system daemon-reload"]
    assert [exec_start(overlay.root / "usr", u) for u in UNITS] == [f"/usr/bin/{u}" for u in UNITS]
    device = Device(tmp_path / "device")
    local("up", "--nodes", 1)
    try:
        client("run", "--job=j", "--nodes=node1", "--detach", "--", STUBBORN, "deaf", device.path)
        until(lambda: device.lines("ready"))

        assert overlay.dpkg("--install", deb) == [
            "--system daemon-reload",
            "try-restart allstop-head.service allstop-agent.service",
        ]
        # What systemd then does, given KillMode=process.
        status = json.loads(local("status", "-o", "json"))
        pids = {"head": status["head"]["pid"], "node1": status["nodes"][0]["agentPid"]}
        for daemon, pid in pids.items():
            program = Path(f"/proc/{pid}/exe")
            assert os.readlink(program).endswith(" (deleted)")
            os.kill(pid, signal.SIGTERM)
            until(lambda program=program: not program.exists())
            local("restart", daemon)

        assert device.held()
        assert json.loads(client("status", "j", "-o", "json"))["job"]["state"] == "RUNNING"
        assert "gone on 1 of 1" in client("cancel", "j", "--grace=0")
        assert not device.held()
    finally:
        local("down")

    assert overlay.dpkg("--remove", "allstop") == [
        "stop allstop-agent.service allstop-head.service",
        "--system disable allstop-agent.service allstop-head.service",
        "--system daemon-reload",
    ]
    assert not list(overlay.root.glob("usr/bin/allstop*"))


def test_the_rpm_installs_upgrades_and_goes_as_the_deb_does(overlay, packages):
    [package] = packages.glob("*.rpm")
    needs = run("rpm", "--query", "--requires", "--package", package).stdout
    assert set(re.findall(r"^lib[^(]+", needs, re.MULTILINE)) == SYSTEM_LIBRARIES | {"libcurl.so.4"}

    def rpm(*arguments):
        (overlay.root / "run/asked").write_text("")
        overlay("rpm", "--dbpath=/var/lib/rpm", "--nodeps", *arguments)
        return (overlay.root / "run/asked").read_text().splitlines()

    assert rpm("--install", package) == ["--system daemon-reload"]
    assert "gone on 2 of 2 nodes" in overlay(ROOT / "tests/smoke", "/usr/bin")
    newer = rpm("--install", "--replacepkgs", "--replacefiles", package)
    assert "try-restart allstop-head.service allstop-agent.service" in newer
    assert "disable --now allstop-agent.service" in rpm("--erase", "--allmatches", "allstop")[0]
    assert not list(overlay.root.glob("usr/bin/allstop*"))


@pytest.mark.parametrize("unit", UNITS)
def test_systemd_accepts_the_unit(prefix, unit):
    assert exec_start(prefix, unit) == str(prefix / "bin" / unit)
    path = prefix / f"lib/systemd/system/{unit}.service"
    env = os.environ | {"MANPATH": str(prefix / "share/man")}
    # A key that it does not know is only a warning.
    assert unit not in run("systemd-analyze", "verify", path, env=env).stderr


def manual(prefix, page):
    env = os.environ | {"MANPATH": str(prefix / "share/man"), "MANWIDTH": "200", "LC_ALL": "C"}
    shown = run("man", "--warnings=w", page, env=env)
    assert shown.stderr == ""
    return shown.stdout


def options_in(help):
    return set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", help, re.MULTILINE))


def commands(*path):
    """Every command's words and options, as its --help has them."""
    help = allstop(*path, "--help").stdout
    yield path, options_in(help) - {"--help"}
    for name in re.findall(r"^  (\S+)", help.partition("Subcommands:")[2], re.MULTILINE):
        yield from commands(*path, name)


def test_the_manual_and_completion_know_every_command_and_option(prefix):
    page = manual(prefix, "allstop")
    sections = {s.split("\n")[0]: s for s in re.split(r"^   (?=allstop)", page, flags=re.MULTILINE)}
    known = dict(commands())
    assert "--grace" in known["cancel",] and "--nodes" in known["local", "up"]
    for path, options in known.items():
        section = sections[" ".join(["allstop", *path])] if path else page
        assert options <= set(re.findall(r"--[\w-]+", section)), path
        assert options <= complete_in_bash(prefix, *path, "--"), path
        assert not path or path[-1] in complete_in_bash(prefix, *path[:-1], "")


@pytest.mark.parametrize("daemon", UNITS)
def test_a_daemon_has_a_manual(prefix, daemon):
    options = options_in(run(prefix / "bin" / daemon, "--help").stdout)
    assert "--check-config" in options
    assert options <= set(re.findall(r"--[\w-]+", manual(prefix, daemon)))


def complete_in_bash(prefix, *words):
    script = """
        source "$0/share/bash-completion/completions/allstop"
        compopt() { echo "$2"; }
        COMP_WORDS=("$0/bin/allstop" "$@") COMP_CWORD=$#
        _allstop "$0/bin/allstop"
        echo "${COMPREPLY[@]}"
    """
    return set(run("bash", "-c", script, prefix, *words).stdout.split())


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["can"], {"cancel"}),
        (["--config", "set", "local", "d"], {"down"}),
        (["cancel", "job", "--dr"], {"--dry-run"}),
        (["cancel", ""], set()),
        (["cancel", "--reason", ""], set()),
        (["cancel", "--signal-to", ""], {"all", "auto", "leader"}),
        (["cancel", "--output", "=", "j"], {"json"}),
        (["local", "up", "--dir", ""], {"dirnames"}),
        (["run", "--", "sha256s"], {"sha256sum"}),
        (["run", "--", "cat", ""], {"default"}),
    ],
)
def test_completion_in_bash(prefix, words, offered):
    assert complete_in_bash(prefix, *words) == offered


def test_completion_in_zsh(prefix, tmp_path):
    (tmp_path / "cluster").mkdir()
    (tmp_path / ".zshrc").write_text(f"""
        path=({prefix}/bin $path) fpath=({prefix}/share/zsh/site-functions $fpath)
        autoload -U compinit && compinit -u -D
        record() {{ print -r -- $BUFFER >>lines; BUFFER= }}
        zle -N record && bindkey -e && bindkey '^T' record
    """)
    typed = {
        "allstop can\t--dr\t--signal-to l\t": "allstop cancel --dry-run --signal-to leader",
        "allstop loc\tdo\t--output=j\t--dir cl\t": "allstop local down --output=json --dir cluster",
        "allstop run -- sha256s\t": "allstop run -- sha256sum",
    }
    ours, theirs = os.openpty()
    env = os.environ | {"ZDOTDIR": str(tmp_path), "TERM": "xterm"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    shell = subprocess.Popen(["setsid", "--ctty", "zsh", "-di"], cwd=tmp_path, env=env, **streams)
    os.close(theirs)
    try:
        shown = b""
        while b"\x1b[?2004h" not in shown:  # The line editor has started.
            shown += os.read(ours, 4096)
        os.write(ours, "".join(f"{keys}\x14" for keys in typed).encode())
        lines = tmp_path / "lines"
        until(lambda: lines.exists() and len(lines.read_text().splitlines()) == len(typed))
        assert [line.rstrip(" /") for line in lines.read_text().splitlines()] == [*typed.values()]
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)


@pytest.mark.alone
def test_a_cmake_project_cancels_a_job_with_the_installed_stubs(up, prefix, tmp_path):
    source = shutil.copytree(ROOT / "tests/consumer", tmp_path / "consumer")
    build = source / "build"
    env = os.environ | {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": str(tmp_path)}
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", env=env)
    run("ninja", "-C", build, "-j2", env=env)

    cluster = up(2)
    devices = cluster.start("train")
    address = cluster.status()["head"]["address"]
    assert (
        run(build / "cancel_job", address, cluster.dir / "admin", "train").stdout == "CANCELLED\n"
    )
    assert devices.held() == []
