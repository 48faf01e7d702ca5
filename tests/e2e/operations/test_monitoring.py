"""Metrics, alert rules and log formats."""

import contextlib
import ctypes
import json
import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support.clouds.metadata import Metadata
from support.clouds.probe import need, toml_table
from support.faults import StalledMount, small_disk
from support.harness import BIN, PATIENCE, ROOT, outcomes, pause, until
from support.monitoring import METRICS_PORTS, RULES, get, monitor

PORTS = {daemon: METRICS_PORTS[daemon] for daemon in ("head", "node1")}
LOCAL = '{node_set="local"}'


def page(daemon):
    status, text = get(PORTS[daemon], "/metrics")
    assert status == 200
    return text


def scrape(daemon):
    """Values by name and labels, without the daemon's prefix."""
    samples = re.findall(r"^allstop_(?:head|agent)_(\S+) (\S+)$", page(daemon), re.M)
    return {name: float(value) for name, value in samples}


def nonzero(samples, name):
    """Values by that of their only label."""
    return {k.split('"')[1]: v for k, v in samples.items() if k.startswith(name + "{") and v}


def connect(daemon, request=b""):
    connection = socket.create_connection(("127.0.0.1", PORTS[daemon]), timeout=PATIENCE)
    connection.sendall(request)
    return connection


def answer(connection):
    with connection, connection.makefile("rb") as file:
        try:
            return file.read()
        except ConnectionResetError:
            return b""


def promtool(*arguments, **options):
    done = subprocess.run([need("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def listening_ports():
    lines = subprocess.check_output(["ss", "-Hltn"], text=True).splitlines()
    return {int(line.split()[3].rsplit(":", 1)[1]) for line in lines}


def test_the_alert_rules_pass_their_own_tests():
    promtool("check", "rules", RULES / "alerts.yml")
    promtool("test", "rules", RULES / "alerts_test.yml")


def test_metrics_are_off_until_configured_and_agree_with_the_docs_and_rules(up):
    before = listening_ports()
    cluster = up(1)
    own = listening_ports() - before
    assert len(own) == 3  # The head has two.
    with Metadata("gcp") as metadata:
        monitor(cluster, "head")
        monitor(cluster, "node1", toml_table("preemption", metadata.table()))
        until(lambda: scrape("node1").get("preemption_watch_healthy"))
    until(lambda: scrape("node1")["preemption_watch_healthy"] == 0)
    assert listening_ports() - before == own | set(PORTS.values())

    served = {}
    for daemon in PORTS:
        promtool("check", "metrics", input=page(daemon))
        served |= dict(re.findall(r"^# TYPE (allstop_\w+) (\w+)$", page(daemon), re.M))
    documented = {}
    rows = re.findall(
        r"^\| `(\w+)` \| (\w+) \|", (ROOT / "docs/guides/monitoring.md").read_text(), re.M
    )
    for name, kind in rows:
        if kind == "Type":
            prefix = name
        elif kind in ("gauge", "counter", "histogram"):
            documented[prefix + name] = kind
    assert served == documented
    rules = (RULES / "alerts.yml").read_text()
    assert set(re.findall(r"allstop_\w+", rules)) <= set(served)
    alerts = [name for name, _ in rows if name.startswith("Allstop")]
    assert re.findall(r"alert: (\w+)", rules) == alerts


def test_jobs_are_counted_and_add_no_series(up):
    cluster = up(2)
    cluster("run", "--job", "before", "--nodes", "node1", "--", "true")
    for daemon in PORTS:
        monitor(cluster, daemon)
    series = {daemon: set(scrape(daemon)) for daemon in PORTS}
    cluster("run", "--nodes", "node1", "--", "true")
    cluster("run", "--nodes", "node1", "--", "false", code=1)
    cluster.start("deaf", grace="300ms", label="team=x")
    cluster.start("polite", mode="plain", grace=PATIENCE)
    assert nonzero(scrape("head"), "jobs") == nonzero(scrape("node1"), "parts") == {"running": 2}
    cluster("cancel", "deaf", "polite", "--reason", "why")

    head, agent = scrape("head"), scrape("node1")
    assert nonzero(head, "jobs") == nonzero(agent, "parts") == {}
    assert nonzero(head, "jobs_ended_total") == {"cancelled": 2, "succeeded": 1, "failed": 1}
    assert nonzero(head, "job_causes_total") == {"requested": 2, "completed": 1, "part_failed": 1}
    assert nonzero(head, "parts_ended_total") == {"verified": 6}
    assert nonzero(agent, "parts_ended_total") == {"none": 2, "signal": 1, "kill": 1}
    for samples, name in ((head, "cancel_duration_seconds"), (agent, "ladder_duration_seconds")):
        assert samples[f"{name}_count"] == samples[name + '_bucket{le="75"}'] == 2
        assert samples[name + '_bucket{le="0.25"}'] <= 1
        assert 0.3 <= samples[f"{name}_sum"] < PATIENCE
    assert {"head": set(head), "node1": set(agent)} == series


def test_a_stuck_part_shows_until_it_is_gone(up, tmp_path):
    cluster = up(1, kill_timeout="300ms")
    for daemon in PORTS:
        monitor(cluster, daemon)
    stalled = StalledMount(tmp_path / "stalled")
    try:
        cluster.shell("job", "exec cat stalled/file", grace=PATIENCE)
        stalled.catch()
        cluster("cancel", "job", "--detach")
        head = scrape("head")
        assert nonzero(head, "parts_unconfirmed") == {"pending": 1}
        assert head["cancel_overdue_seconds"] == 0
        cluster("cancel", "job", "--grace", 0, code=5)
        head = scrape("head")
        assert nonzero(head, "jobs") == {"cancelling": 1}
        assert nonzero(head, "parts_unconfirmed") == {"stuck": 1}
        assert nonzero(scrape("node1"), "parts") == {"stuck": 1}
        assert head["nodes_quarantined" + LOCAL] == 1
        assert head["cancel_overdue_seconds"] >= 0.3
    finally:
        stalled.release()
    cluster.ended("job")
    head = scrape("head")
    assert head["nodes_quarantined" + LOCAL] == head["cancel_overdue_seconds"] == 0


def test_a_fence_shows_and_so_does_a_provider_that_fails(up):
    cluster = up(2, fallback="stop", scope="failed-nodes", ack_timeout=1, fence_delay=0)
    monitor(cluster, "head")
    assert nonzero(scrape("head"), "provider_healthy") == {"local": 1}
    cluster.start("job")
    switch = cluster.home("node2") / "power"
    pause(cluster.pid("node2"))
    switch.write_text("garbage")
    cluster("cancel", "job", "--detach")
    until(lambda: scrape("head")["nodes_fencing" + LOCAL] == 1)
    head = scrape("head")
    assert nonzero(head, "provider_healthy") == {}
    assert nonzero(head, "parts_unconfirmed") == {"unreachable": 1}
    assert 1 <= head["lease_age_seconds" + LOCAL] < head["lease_duration_seconds" + LOCAL] == 60

    switch.write_text("on")
    assert outcomes(cluster.ended("job")) == {"node1": "VERIFIED", "node2": "FENCED"}
    head = scrape("head")
    assert nonzero(head, "parts_ended_total") == {"verified": 1, "fenced": 1}
    assert nonzero(head, "events_total")["fence_started"] == 1
    assert nonzero(head, "provider_healthy") == {"local": 1}
    counts = [head[f"nodes{which}{LOCAL}"] for which in ("", "_connected", "_off", "_fencing")]
    assert counts == [2, 1, 1, 0]


def test_an_agent_shows_its_lease_running_out(up):
    cluster = up(1, lease=1)
    monitor(cluster, "node1")
    until(lambda: scrape("node1")["lease_remaining_seconds"] > 0)
    expirations = scrape("node1")["lease_expirations_total"]
    cluster.kill("head")
    until(lambda: scrape("node1")["lease_expirations_total"] > expirations)
    agent = scrape("node1")
    assert agent["connected"] == agent["lease_remaining_seconds"] == 0
    assert agent["lease_age_seconds"] > 1
    assert agent["lease_expirations_total"] == expirations + 1
    cluster.restart("head")
    until(lambda: scrape("node1")["lease_age_seconds"] < 1)
    assert scrape("node1")["connected"] == 1


@pytest.mark.parametrize("daemon", PORTS)
def test_a_full_disk_shows(up, daemon):
    cluster = up(1)
    monitor(cluster, daemon)
    with small_disk(cluster, daemon) as fill:
        cluster.start("job")
        assert scrape(daemon)["store_healthy"] == 1
        filler = fill()
        cluster("cancel", "job")
        until(lambda: scrape(daemon)["store_healthy"] == 0)
        filler.unlink()
        until(lambda: scrape(daemon)["store_healthy"] == 1)


def test_label_values_are_escaped_and_a_long_page_reaches_a_slow_reader(up):
    cluster = up(1)
    name = 'a"b\\c'
    monitor(cluster, "head", toml_table(f"providers.'{name}'", {"type": "local", "dir": ".."}))
    for i in range(40):
        set = f"{i:063}"
        cluster("set", "create", set, "--nodes", f"n{i}", "--provider", name, "--fallback", "stop")
    text = page("head")
    assert text.count(r'provider="a\"b\\c"}') == 40
    promtool("check", "metrics", input=text)

    sizes = Path("/proc/sys/net/ipv4/tcp_wmem")  # Of the tests' own network namespace.
    usual = sizes.read_text()
    sizes.write_text("4096 4096 4096")
    try:
        cluster.kill("head")
        cluster.restart("head")
        reader = socket.socket()
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        reader.connect(("127.0.0.1", PORTS["head"]))
        reader.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        reader.recv(1, socket.MSG_PEEK)
        assert scrape("head")["store_healthy"] == 1
        headers, body = answer(reader).split(b"\r\n\r\n")
    finally:
        sizes.write_text(usual)
    assert f"Content-Length: {len(body)}\r\n".encode() in headers
    assert len(body) > 30000


def test_bad_requests_are_refused(up):
    monitor(up(1), "head")
    for request, status in {
        b"GET /metrics?x=1 HTTP/1.0\n\n": b"200",
        b"GET / HTTP/1.1\r\n\r\n": b"404",
        b"POST /metrics HTTP/1.1\r\n\r\n": b"405",
        b"\xff\x00\r\n\r\n": b"400",
        b"\r\n\r\n": b"400",
        b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 9000 + b"\r\n\r\n": b"",
    }.items():
        assert answer(connect("head", request))[9:12] == status


def test_rude_scrapers_delay_no_cancel_and_lock_nobody_out(up):
    cluster = up(1, lease=2)
    for daemon in PORTS:
        monitor(cluster, daemon)
    devices = cluster.start("job")
    idlers = [connect(daemon, b"GET /met") for daemon in PORTS for _ in range(50)]
    assert [scrape(daemon)["store_healthy"] for daemon in PORTS] == [1, 1]
    assert answer(idlers[0]) == b""

    done = threading.Event()

    def ask_and_hang_up(daemon):
        while not done.wait(0.002):
            connect(daemon, b"GET /metrics HTTP/1.1\r\n\r\n").close()

    threads = [threading.Thread(target=ask_and_hang_up, args=[daemon]) for daemon in PORTS]
    for thread in threads:
        thread.start()
    try:
        start = time.monotonic()
        job = cluster.cancel("job")
        assert time.monotonic() - start < 5  # Half as long as a connection may idle.
    finally:
        done.set()
        for thread in threads:
            thread.join()
        for idler in idlers:
            idler.close()
    assert (job["cause"]["kind"], devices.held()) == ("REQUESTED", [])


@contextlib.contextmanager
def main_thread_stopped(pid):
    """Unlike a signal, ptrace stops one thread and leaves the others running."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    epoll_wait = {"x86_64": "232", "aarch64": "22"}[os.uname().machine]
    ptrace = ctypes.CDLL(None).ptrace

    def stop_while_idle():
        """Anywhere else, it might have a lock that the other threads need."""
        assert ptrace(seize, pid, None, None) == ptrace(interrupt, pid, None, None) == 0
        os.waitpid(pid, any_thread)
        is_idle = Path(f"/proc/{pid}/syscall").read_text().split()[0] == epoll_wait
        if not is_idle:
            ptrace(detach, pid, None, None)
        return is_idle

    until(stop_while_idle)
    try:
        yield
    finally:
        ptrace(detach, pid, None, None)


def test_scrapes_fail_while_the_main_thread_hangs_and_work_again_afterwards(up):
    cluster = up(1)
    monitor(cluster, "head")
    request = b"GET /metrics HTTP/1.1\r\n\r\n"
    with main_thread_stopped(cluster.pid("head")):
        waiting = [connect("head", request) for _ in range(15)]
        assert answer(connect("head", request))[9:12] == b"503"
        idler = connect("head")
        assert {answer(connection) for connection in (*waiting, idler)} == {b""}
    assert scrape("head")["store_healthy"] == 1


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("[metrics]\n", "listen"),
        ('[metrics]\nlisten = "9420"\n', "host:port"),
        ('[metrics]\nlisten = "127.0.0.1:9420"\n', "cannot serve metrics on 127.0.0.1:9420"),
    ],
)
def test_a_daemon_that_cannot_serve_its_metrics_does_not_start(up, keys, complaint):
    cluster = up(1)
    cluster.kill("head")
    config = cluster.config("head")
    config.write_text(config.read_text() + keys)
    with socket.create_server(("127.0.0.1", PORTS["head"])):
        command = [BIN / "allstop-head", "--config", config]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert complaint in done.stderr


REASON = 'a"b\\ \x1b[31m\n","job":"other é'
SPELLED_OUT = 'a"b\\ \\x1b[31m\\n","job":"other é'


def log_of(cluster, daemon):
    return cluster.home(daemon) / ("head.log" if daemon == "head" else "agent.log")


def test_text_logs_carry_job_and_node(up):
    cluster = up(1)
    cluster.start("job")
    cluster("cancel", "job", "--reason", REASON)
    until(lambda: " info job=job node=node1: the job is gone\n" in cluster.logs())
    [line] = re.findall(r"^\S+Z info event=JOB_CANCELLING .*", cluster.logs(), re.M)
    fields, message = line.split(": ", 1)
    assert {"job=job", "node_set=local", "actor=admin"} <= set(fields.split())
    assert message.endswith(SPELLED_OUT)


def test_json_logs_of_head_agent_and_keeper(up):
    cluster = up(1, fallback="stop", lease=2, fence_delay=0)
    for daemon in PORTS:
        cluster.kill(daemon)
        log_of(cluster, daemon).write_text("")
        text = cluster.config(daemon).read_text().split("[power_off")[0]
        cluster.config(daemon).write_text('log_format = "JSON"\n' + text)
    cluster.restart(*PORTS)
    until(lambda: cluster.node("node1")["connected"])

    def lines(daemon, **wanted):
        whole = log_of(cluster, daemon).read_text().split("\n")[:-1]
        return [line for line in map(json.loads, whole) if wanted.items() <= line.items()]

    cluster.start("first")
    cluster("cancel", "first", "--reason", REASON)
    [line] = until(lambda: lines("head", event="JOB_CANCELLING"))
    assert line.pop("message").endswith(SPELLED_OUT)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line.pop("time"))
    about = {"job": "first", "node_set": "local", "actor": "admin"}
    assert line == {"level": "info", "event": "JOB_CANCELLING"} | about
    assert lines("head", node="node1", message="connected from 127.0.0.1")
    until(lambda: lines("node1", job="first", node="node1", message="the job is gone"))

    # Only the keeper is left to find that the node has no way to power itself off.
    cluster.start("second")
    cluster.kill("head", "node1")
    [line, *_] = until(lambda: lines("node1", level="error", job="second", node="node1"))
    assert "has no [power_off]" in line["message"]
