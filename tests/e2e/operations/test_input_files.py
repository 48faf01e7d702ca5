"""Hostfiles and config files, as people write them."""

import resource
import subprocess

import pytest
from support.harness import BIN, BUILD, PATIENCE

RANKS = ["--", "sh", "-c", "echo rank $ALLSTOP_NODE_RANK on $ALLSTOP_NODE."]


def test_run_takes_its_nodes_and_their_order_from_a_hostfile(up, tmp_path):
    cluster = up(3)
    hosts = tmp_path / "hosts"
    hosts.write_bytes(b"\xef\xbb\xbf# rack 1\r\nnode3 slots=8\r\n\r\n node1:4 \r\nnode3\r\n")
    lines = cluster("run", "--hostfile", hosts, *RANKS).stdout.splitlines()
    assert sorted(line[line.index("rank") :] for line in lines) == [
        "rank 0 on node3.",
        "rank 1 on node1.",
    ]

    piped = cluster("run", "--nodes", "node1", "--hostfile", "-", *RANKS, input="node2", stdin=None)
    assert "rank 0 on node1." in piped.stdout
    assert "rank 1 on node2." in piped.stdout


@pytest.mark.parametrize(
    "line",
    [
        "{0} 40 all.q@{0} UNDEFINED",
        "{0}.cluster.example 40 all.q@{0}.cluster.example <NULL>",
        "{0}.a-rather-long-name-of-a-job.machine-learning.svc.cluster.local slots=8",
    ],
)
def test_the_hostfiles_of_grid_engine_and_mpi_operator_name_the_nodes(up, line):
    hosts = "".join(line.format(node) + "\n" for node in ("node2", "node1"))
    said = up(2)("run", "--hostfile", "-", *RANKS, input=hosts, stdin=None).stdout
    assert "rank 0 on node2." in said and "rank 1 on node1." in said


def test_sets_take_nodes_from_a_hostfile(up):
    cluster = up(1)

    def members(*words, hosts):
        answer = cluster.json("set", *words, "--hostfile", "-", input=hosts, stdin=None)
        return {m["name"]: m["instanceId"] for m in answer["nodeSet"]["members"]}

    created = members("create", "s", "--nodes", "a = i-1", hosts="gpu[01-02] slots=8\ngpu01\n")
    assert created == {"a": "i-1", "gpu01": "gpu01", "gpu02": "gpu02"}
    assert members("update", "s", hosts="b:2\n") == created | {"b": "b"}


def test_a_bad_hostfile_changes_nothing(up, tmp_path):
    cluster = up(1)
    hosts = tmp_path / "hosts"
    before = cluster("events").stdout, cluster("set", "list").stdout
    assert "No such file" in cluster("run", "--hostfile", hosts, *RANKS, code=125).stderr
    hosts.write_text("node1\nnode2 node3\n")
    assert f"{hosts}:2: 'node3'" in cluster("run", "--hostfile", hosts, *RANKS, code=125).stderr
    assert f"{hosts}:2: " in cluster("set", "create", "s", "--hostfile", hosts, code=2).stderr
    assert "names no nodes" in cluster("set", "create", "s", "--hostfile", "-", code=2).stderr
    both = ["--nodes", "node1", "--hostfile", "-"]
    piped = {"input": "node1", "stdin": None}
    assert "twice" in cluster("run", *both, *RANKS, code=125, **piped).stderr
    assert (
        "twice"
        in cluster("set", "update", "local", "--add-nodes", *both[1:], code=2, **piped).stderr
    )
    assert "--nodes or --hostfile" in cluster("run", *RANKS, code=125).stderr
    assert (cluster("events").stdout, cluster("set", "list").stdout) == before
    assert cluster.json("list")["jobs"] == []


PROVIDER = '[providers.p]\ntype = " AWS "\n'
NODE_SET = '[node_sets.s]\nprovider = "p "\nnodes = [" a = i-1 "]\nfallback = "Kill_Jobs"\n'
FILES = {
    "head": (["allstop-head", "--check-config"], "head/head.toml", PROVIDER),
    "agent": (["allstop-agent", "--check-config"], "a/agent.toml", ""),
    "client": (["allstop", "check-config"], "client.toml", PROVIDER + NODE_SET),
}


@pytest.mark.parametrize("kind", FILES)
def test_each_config_file_can_be_checked_as_windows_saves_it(site, kind):
    made = site()
    made.join("a")
    (program, verb), name, more = FILES[kind]
    path = made.dir / name
    text = path.read_text() + more

    def check(text):
        path.write_bytes(text.replace("\n", " \r\n\r\n\t").encode("utf-8-sig"))
        command = [BIN / program, verb, "--config", path]
        return subprocess.run(command, capture_output=True, text=True)

    good = check(text)
    assert (good.returncode, good.stderr) == (0, "")
    assert "is valid" in good.stdout

    line = 2 * text[: text.index("cert =")].count("\n") + 1
    bad = check(text.replace("cert =", "Cert ="))
    assert bad.returncode == 1
    assert f"{path}:{line}: unknown key 'tls.Cert'; did you mean 'cert'?" in bad.stderr

    assert "gone.pem: No such file" in check(text.replace("cert.pem", "gone.pem")).stderr


def refusal(program, *arguments, **options):
    """With little memory, so that a read without a limit harms only the program."""

    def confine():
        if not BUILD.name.endswith("san"):
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    command = [BIN / program, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, preexec_fn=confine, **options
    )
    assert done.returncode in (1, 2), done.stderr[:1000]
    return done.stderr


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_too_deep_or_too_large_is_refused(site, kind):
    made = site()
    made.join("a")
    (program, verb), name, _ = FILES[kind]
    path = made.dir / name
    good = path.read_text()

    def check(text):
        path.write_text(text)
        return refusal(program, verb, "--config", path)

    dots = "a." * 500_000 + "a"
    for deep in (f"{dots} = 1", f"[{dots}]", f"x = {{{dots} = 1}}", "x = " + "[" * 500_000):
        assert f"{path}:2: this is nested deeper than the limit of 32" in check(f"\n{deep}\n")

    endless = "/dev/zero: the file is larger than the limit of 1 MiB"
    assert endless in refusal(program, verb, "--config", "/dev/zero")
    named = [word for word in good.split('"') if word.endswith(".pem")]
    assert len(named) >= 3
    for file in named:
        assert endless in check(good.replace(f'"{file}"', '"/dev/zero"'))
    if kind != "client":
        path.write_text('boot_id_file = "/dev/zero"\n' + good)
        assert endless in refusal(program, "--config", path)


def test_a_hostfile_that_is_too_large_is_refused(tmp_path):
    create = ["allstop", "set", "create", "s", "--hostfile"]
    assert "larger than the limit of 16 MiB" in refusal(*create, "/dev/zero")
    with open("/dev/zero") as zeros:
        assert "standard input: the file is larger" in refusal(*create, "-", stdin=zeros)
    (tmp_path / "hosts").write_text("n[1-99999]\n" * 100_000)
    assert "counting repeats" in refusal(*create, tmp_path / "hosts")
