"""Wrong input gets an error that names it, and changes nothing."""

import subprocess

import pytest
from support.harness import BIN, allstop

RUN = ["--", "true"]
COMMAND_LINES = [
    (["run", "--nodes", "node[1-", *RUN], 125, "'node[1-'"),
    (["run", "--nodes", "node[2-1]", *RUN], 125, "'2-1' runs backwards"),
    (["run", "--nodes", "node1,node1", *RUN], 125, "node1 appears twice"),
    (["run", "--nodes", "n[1-999999999]", *RUN], 125, "more than"),
    (["run", "--nodes", "node[1-3]", *RUN], 125, "no node set has node[2-3]"),
    (["run", "--nodes", "../node1", *RUN], 125, "'../node1'"),
    (["run", "--nodes", "", *RUN], 125, "''"),
    (["run", "--nodes", "node1", "--job", "../../x", *RUN], 125, "'../../x'"),
    (["run", "--nodes", "node1", "--job", "", *RUN], 125, "--job"),
    (["run", "--nodes", "node1", "--job", "a\x1b[2J", *RUN], 125, "'a\\x1b[2J'"),
    (["run", "--nodes", "node1", "--label", "novalue", *RUN], 125, "'novalue'"),
    (["run", "--nodes", "node1", "--label", "a b=c", *RUN], 125, "'a b'"),
    (["run", "--nodes", "node1", "--env", "\udcff=1", *RUN], 125, "not UTF-8"),
    (["run", "--nodes", "node1", "--label", "a=\udcff", *RUN], 125, "not UTF-8"),
    (["run", "--nodes", "node1", "true"], 125, "'true'"),
    (["run", "--nodes", "node1"], 125, "after --"),
    (["cancel"], 2, "job ids"),
    (["cancel", "job", "-l", "a=b"], 2, "either"),
    (["cancel", "job", "a/b"], 2, "'a/b'"),
    (["cancel", "job", ""], 2, "''"),
    (["cancel", "job", "--grace", "soon"], 2, "'soon'"),
    (["cancel", "job", "--grace=-1s"], 2, "'-1s'"),
    (["cancel", "job", "--grace", "25h"], 2, "25h"),
    (["cancel", "job", "--timeout", "inf"], 2, "'inf'"),
    (["cancel", "job", "--signal", "PLEASE"], 2, "'PLEASE'"),
    (["cancel", "job", "--signal", "STOP"], 2, "'STOP'"),
    (["cancel", "job", "--signal-to", "some"], 2, "'some'"),
    (["cancel", "job", "--reason", "x" * 2000], 2, "reason"),
    (["cancel", "job", "--detatch"], 2, "did you mean '--detach'?"),
    (["cancel", "job", "-o", "yaml"], 2, "'yaml'"),
    (["cancle", "job"], 2, "did you mean 'cancel'?"),
    (["status", ".."], 2, "'..'"),
    (["status", "missing"], 3, "missing"),
    (["logs", "missing"], 3, "missing"),
    (["logs", "job", "--nodes", "node9"], 2, "node9"),
    (["nodes", "--set", "missing"], 1, "missing"),
    (["set", "create", "a/b"], 2, "'a/b'"),
    (["set", "create", "s", "--fallback", "halt"], 2, "'halt'"),
    (["set", "create", "s", "--provider", "local"], 2, "choose its fallback"),
    (["set", "create", "s", "--provider", "nope", "--fallback", "stop"], 2, "'nope'"),
    (["set", "create", "s", "--nodes", "a=--force"], 2, "'--force'"),
    (
        ["set", "create", "s", "--nodes", "a=node1", "--provider", "local", "--fallback", "stop"],
        1,
        "cannot both",
    ),
    (["set", "update", "local", "--lease", "0"], 2, "lease"),
    (["set", "update", "local", "--add-nodes", "node1=other"], 1, "unfinished job"),
    (["set", "update", "local"], 2, "one thing"),
    (["set", "fence", "local", "--nodes", "node9", "--action", "stop", "-y"], 1, "node9"),
    (["set", "fence", "local", "--nodes", "", "--action", "stop", "-y"], 2, "''"),
    (["set", "hold", "local", "--for", "48h"], 2, "48h"),
    (["node", "confirm-off", "node9", "--reason", "x"], 1, "node9"),
]


def test_command_lines(up):
    cluster = up(1)
    devices = cluster.start("job", "plain")
    before = cluster("events").stdout
    for words, code, message in COMMAND_LINES:
        assert message in cluster(*words, code=code).stderr, words
    assert cluster("events").stdout == before
    assert devices.all_held()


@pytest.mark.parametrize(
    "words",
    [["--nodes", "0"], ["--nodes", "2", "--head-on", "node3"], ["--nodes", "1", "--lease", "1ms"]],
)
def test_local_up(tmp_path, words):
    assert words[-1] in allstop("local", "up", "--dir", tmp_path / "c", *words, code=2).stderr
    assert not (tmp_path / "c").exists()


@pytest.fixture
def files(site):
    made = site()
    made.join("a")
    return {"head": made.config("head"), "agent": made.config("a")}


def check(daemon, path):
    command = [BIN / f"allstop-{daemon}", "--config", path, "--check-config"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("daemon", "old", "new", "message"),
    [
        ("head", "listen", "lisen", ":1: unknown key 'lisen'; did you mean 'listen'?"),
        ("head", "state_dir", "statedir", ":2: unknown key 'statedir'"),
        ("head", "cert =", "certificate =", "unknown key 'tls.certificate'"),
        ("head", ":7420", ":70000", ":1: listen: '0.0.0.0:70000' is not an address"),
        ("head", '"0.0.0.0:7420"', "7420", ":1: listen: expected text"),
        ("head", "[tls]", "[tls", "head.toml:4:"),
        ("head", '"cert.pem"', '"missing.pem"', "missing.pem: No such file"),
        ("head", '"key.pem"', '"../admin/key.pem"', "key belongs to another certificate"),
        ("head", "[tls]", "provider_check_interval = 'often'\n[tls]", "'often' is not a duration"),
        ("head", "[tls]", "[providers.p]\ntype = 'magic'\n[tls]", "'magic' is not one of"),
        (
            "head",
            "[tls]",
            "[providers.p]\ntype = 'command'\noff = 'x {instance}'\n[tls]",
            "expected a list",
        ),
        (
            "head",
            "[tls]",
            "[providers.p]\ntype = 'command'\noff = ['poweroff']\n[tls]",
            "{instance}",
        ),
        ("agent", 'name = "a"', 'name = "b"', "is for the node a, not for the node b"),
        ("agent", 'name = "a"', 'name = "../a"', "'../a' is not a valid node name"),
        ("agent", "head =", "# head =", "the key 'head' is missing"),
        ("agent", "[tls]", "[power_off]\ncommand = []\n[tls]", "expected a program"),
        ("agent", "[tls]", "[poweroff]\n[tls]", "did you mean 'power_off'?"),
    ],
)
def test_config_files(files, daemon, old, new, message):
    path = files[daemon]
    assert check(daemon, path).returncode == 0
    path.write_text(path.read_text().replace(old, new, 1))
    result = check(daemon, path)
    assert result.returncode == 1
    assert message in result.stderr


def test_a_config_file_as_windows_saves_it_reads_the_same(files):
    text = files["head"].read_text() + '[providers.p]\ntype = " Local "\ndir = "."\n'
    files["head"].write_bytes(b"\xef\xbb\xbf" + text.replace("\n", " \r\n\r\n").encode())
    assert check("head", files["head"]).returncode == 0


def test_a_missing_or_wrong_client_config_is_an_error_not_a_usage_error(tmp_path):
    path = tmp_path / "client.toml"
    assert str(path) in allstop("cancel", "job", "--config", path, code=1).stderr
    path.write_text("haed = 'x:1'")
    assert "unknown key 'haed'" in allstop("cancel", "job", "--config", path, code=1).stderr
