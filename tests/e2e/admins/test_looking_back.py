"""The logs and the events of a time that is past."""

import json
import os
import re
import select
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from support.harness import PATIENCE, until


def wait_for(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def merged(cluster, *arguments):
    """Both streams, as a terminal would get them."""
    return cluster.spawn("logs", *arguments, stderr=subprocess.STDOUT).stdout.read()


# Each line is written once the node has taken the one before, so that their order is certain.
TAKING_TURNS = """
import array, fcntl, os, termios, time
for i in range({count}):
    fd = 2 if i % 3 == 1 else 1
    os.write(fd, b"%d %s\\n" % (i, b"x" * {width}))
    while fcntl.ioctl(fd, termios.FIONREAD, unread := array.array("i", [0])) or unread[0]:
        time.sleep(0.0001)
"""


@pytest.mark.parametrize("count, width", [(3000, 0), (300, 3000)])
def test_the_two_streams_keep_their_order_and_tail_counts_both(up, count, width):
    cluster = up(1)
    script = TAKING_TURNS.format(count=count, width=width)
    lines = [f"{i} {'x' * width}\n" for i in range(count)]
    run = ["run", "--job", "job", "--nodes", "node1", "--", "python3", "-c", script]
    assert cluster.spawn(*run, stderr=subprocess.STDOUT).stdout.read() == "".join(lines)
    assert merged(cluster, "job") == "".join(lines)
    assert cluster("logs", "job").stderr == "".join(lines[1::3])
    for tail in (0, 1, 5, count - 1, count, count + 1):
        assert merged(cluster, "job", "--tail", tail) == "".join(lines[max(count - tail, 0) :])


def test_tail_is_for_each_node_and_follows_across_a_restart_of_the_head(up, tmp_path):
    cluster = up(2)
    cluster.shell("job", f"seq 5; printf six; {wait_for('go')}; echo; echo seven", "node[1-2]")
    until(lambda: cluster("logs", "job").stdout.count("six") == 2)
    assert sorted(cluster("logs", "job", "--tail", 2).stdout.splitlines()) == [
        f"{node}: {line}" for node in cluster.nodes for line in ("5", "six")
    ]
    follower = cluster.spawn("logs", "job", "--tail", 2, "--follow", "--nodes", "node1")
    assert follower.stdout.readline() == "5\n"
    cluster.kill("head")
    (tmp_path / "go").touch()
    cluster.restart("head")
    assert (follower.stdout.read(), follower.stderr.read()) == ("six\nseven\n", "")


def test_since_and_timestamps_go_by_when_a_line_was_written(up, tmp_path):
    cluster = up(1)
    before = datetime.now(UTC)
    cluster.shell("job", f"echo early; {wait_for('go')}; echo late >&2")
    until(lambda: cluster("logs", "job").stdout)
    between = datetime.now(UTC)
    (tmp_path / "go").touch()
    cluster.ended("job")
    after = datetime.now(UTC)

    assert merged(cluster, "job", "--since", between.isoformat()) == "late\n"
    for since in ("1h", "yesterday", before.astimezone().strftime("%Y-%m-%d %H:%M")):
        assert merged(cluster, "job", "--since", since) == "early\nlate\n"
    assert merged(cluster, "job", "--since", "0") == ""
    stamped = re.findall(r"(\S+ \S+) (\w+)\n", merged(cluster, "job", "--timestamps"))
    assert [text for _, text in stamped] == ["early", "late"]
    early, late = (datetime.fromisoformat(time).astimezone(UTC) for time, _ in stamped)
    assert before < early <= between < late + timedelta(milliseconds=1) and late < after
    assert "is not a time" in cluster("logs", "job", "--since", "last night", code=2).stderr

    def kinds(since):
        lines = cluster("-o", "json", "events", "--since", since).stdout.splitlines()
        return [json.loads(line)["event"]["kind"] for line in lines]

    assert kinds(between.isoformat()) == ["JOB_ENDED"]
    assert kinds("1h")[-2:] == ["JOB_CREATED", "JOB_ENDED"]


def test_output_that_was_stored_without_times_is_still_read(up):
    cluster = up(1)
    cluster("run", "--job", "job", "--nodes", "node1", "--", "seq", "3")
    [times] = cluster.home("node1").rglob("*.times")
    times.unlink()
    assert merged(cluster, "job", "--tail", 2, "--since", "1h", "--timestamps") == "- 2\n- 3\n"


BAR = rf"echo start; printf '\r10%%' >&2; {wait_for('go')}; printf '\r50%%' >&2; {wait_for('end')}"


def test_a_progress_bar_comes_through_a_pipe_before_its_line_ends(up, tmp_path):
    cluster = up(2)
    cluster.shell("job", BAR, "node[1-2]")
    follower, seen = cluster.spawn("logs", "job", "--follow"), b""
    for state, step in ((b"10%", "go"), (b"50%", "end")):
        while not all(b"\r%s: %s" % (node.encode(), state) in seen for node in cluster.nodes):
            assert select.select([follower.stderr], [], [], PATIENCE)[0], seen
            seen += os.read(follower.stderr.fileno(), 4096)
        (tmp_path / step).touch()
    assert follower.wait(PATIENCE) == 0


def test_each_nodes_progress_bar_moves_on_its_own_line_of_a_terminal(up, terminal, tmp_path):
    cluster = up(2)
    cluster.shell("job", BAR + r"; printf '\r100%%\n' >&2", "node[1-2]")
    shell = terminal(cluster.env)
    shell.type("allstop logs job -f; echo code=$?")
    shell.shows("node1: start", "node2: start", "node1: 10%\nnode2: 10%\n")
    (tmp_path / "go").touch()
    assert "10%" not in shell.shows("node1: 50%\nnode2: 50%\n")
    (tmp_path / "end").touch()
    assert "50%" not in shell.shows("node1: 100%\n", "node2: 100%\n", "code=0")
