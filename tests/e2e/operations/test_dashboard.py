"""The Grafana dashboard's queries, against a real Prometheus that scrapes a real cluster."""

import contextlib
import itertools
import json
import math
import re
import time

import pytest
from support.faults import StalledMount
from support.harness import PATIENCE, outcomes, pause, until
from support.monitoring import RULES, Prometheus, address_of, metrics_table, monitor

DASHBOARD = json.loads((RULES / "dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
TILES = [title for title, panel in PANELS.items() if panel["type"] == "stat"]
CALM = dict.fromkeys(TILES, 0) | {"Heads leading": 1, "Lease used": pytest.approx(0, abs=0.5)}


def becomes(look, wanted):
    """Unlike until(), it fails with the difference."""
    deadline = time.monotonic() + PATIENCE
    until(lambda: look() == wanted or time.monotonic() > deadline, 2 * PATIENCE, interval=0.1)
    if time.monotonic() > deadline:
        assert look() == wanted


class Viewer:
    """Asks Prometheus what Grafana would, for a time range that covers the whole test."""

    def __init__(self, prometheus):
        self._prometheus = prometheus
        self._start = time.time()
        self.chosen = {"__range": "1h", "__rate_interval": "1h"}
        for name, variable in VARIABLES.items():
            if variable["type"] == "query":
                value = variable["current"]["value"]
                self.chosen[name] = variable["allValue"] if value == "$__all" else value

    def _expand(self, query):
        return re.sub(r"\$([a-z_]+)", lambda match: self.chosen[match[1]], query)

    def choices(self, variable):
        query = self._expand(VARIABLES[variable]["query"])
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return self._prometheus.ask(f"label/{label}/values", {"match[]": selector})

    def series(self, target):
        """Labels and the latest value. A graph's line that has ended does not count."""
        query, now = {"query": self._expand(target["expr"])}, round(time.time(), 3)
        if target["instant"]:
            found = self._prometheus.ask("query", query | {"time": now})["result"]
        else:
            span = {"start": now - math.ceil(now - self._start), "end": now, "step": 1}
            found = self._prometheus.ask("query_range", query | span)["result"]
        latest = [(one["metric"], *(one.get("value") or one["values"][-1])) for one in found]
        return [(labels, float(v)) for labels, at, v in latest if at > now - 0.5 and v != "NaN"]

    def read(self, title):
        """A tile's number or None, a table's alerts, or else the values by their legend."""
        panel = PANELS[title]
        found = [
            (target.get("legendFormat", "").replace("{{", "{").replace("}}", "}"), *one)
            for target in panel["targets"]
            for one in self.series(target)
        ]
        if panel["type"] == "table":
            return {labels["alertname"] for _, labels, _ in found}
        values = {legend.format_map(labels): value for legend, labels, value in found}
        assert len(values) == len(found), f"series of {title} share a legend"
        return values.get("") if panel["type"] == "stat" else values

    def shows(self, wanted):
        """Waits until the panels show this. Series that are left out have to be zero."""

        def shown(title):
            values = self.read(title)
            if isinstance(values, dict):
                return {name: v for name, v in values.items() if v or name in wanted[title]}
            return values

        becomes(lambda: {title: shown(title) for title in wanted}, wanted)


@pytest.fixture
def prometheus(confined_root, tmp_path):
    jobs = {"allstop-head": ["head", "head2"], "workers": ["node1"]}
    with contextlib.closing(Prometheus(tmp_path / "prometheus", jobs)) as server:
        until(server.is_ready)
        yield server


def test_panels_are_distinct_do_not_overlap_and_use_the_chosen_data_source():
    panels = DASHBOARD["panels"]
    assert len({p["id"] for p in panels}) == len({p["title"] for p in panels}) == len(panels)
    cells = [
        cell
        for at in (panel["gridPos"] for panel in panels)
        for cell in itertools.product(
            range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])
        )
    ]
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) < 24
    [source] = [name for name, variable in VARIABLES.items() if variable["type"] == "datasource"]
    for user in (*PANELS.values(), *(v for name, v in VARIABLES.items() if name != source)):
        assert user["datasource"] == {"type": "prometheus", "uid": f"${{{source}}}"}


def test_every_query_has_data_and_panels_follow_the_cluster(prometheus, up, etcd, tmp_path):
    store = etcd()
    cluster = up(2, heads=2, scope="failed-nodes", fence_delay=0, **store.options)
    cluster.stop(*cluster.heads)  # A leader that is killed hands over only after its lease.
    for head in cluster.heads:
        cluster.config(head).write_text(cluster.config(head).read_text() + metrics_table(head))
    cluster.restart("head")
    monitor(cluster, "node1")
    leader = cluster.leader()
    [standby] = set(cluster.heads) - {leader}
    viewer = Viewer(prometheus)

    # Prometheus has to see each counter before it grows.
    roles = {address_of(leader): 1, address_of(standby): 0}
    viewer.shows(CALM | {"Leader": roles, "Store health": {"leader": 1, "agents": 1}})
    viewer.shows({"Nodes by state": {"all": 2, "connected": 2}})

    cluster("set", "create", "spare", "--nodes", "absent1,absent2,absent3")
    cluster("run", "--nodes", "node1", "--", "true")
    cluster.start("deaf", nodes=["node1"], grace="300ms")
    cluster.start("polite", nodes=["node1"], mode="plain", grace=PATIENCE)
    cluster.start("fenced", nodes=["node2"])
    viewer.shows(CALM | {"Open jobs": {"running": 3}, "Nodes without an agent": 3})
    cluster("cancel", "deaf", "polite")

    cluster("set", "update", "local", "--fallback", "stop", "--ack-timeout", 1)
    switch = cluster.home("node2") / "power"
    pause(cluster.pid("node2"))
    switch.write_text("garbage")
    cluster("cancel", "fenced", "--detach")
    viewer.shows(
        {
            "Fences unconfirmed": 1,
            "Nodes being fenced": {"local": 1},
            "Providers failing": 1,
            "Provider health": {"local: local": 0},
            "Parts stuck or unreachable": 1,
            "Parts without evidence": {"unreachable": 1},
            "Open jobs": {"cancelling": 1},
        }
    )
    until(lambda: (viewer.read("Lease used") or 0) >= 1 / 60)
    switch.write_text("on")
    assert outcomes(cluster.ended("fenced")) == {"node2": "FENCED"}
    history = {
        "Jobs ended": {"succeeded": 1, "cancelled": 3},
        "Why jobs ended": {"completed": 1, "requested": 3},
        "Evidence": {"verified": 3, "fenced": 1},
        "Last rung needed": {"none": 1, "signal": 1, "kill": 1},
    }
    viewer.shows(history | {"Fences unconfirmed": 0})
    until(lambda: viewer.read("Fence events").get("fence_started") == 1)
    until(lambda: "AllstopFenceStarted" in viewer.read("Firing alerts"))
    latency = until(lambda: viewer.read("Cancel latency"))
    assert 0.25 < latency["median"] <= latency["99th percentile"]
    assert (0.3 + 1) / 3 < latency["mean"] < PATIENCE

    targets = [target for panel in PANELS.values() for target in panel["targets"]]
    becomes(lambda: [target["expr"] for target in targets if not viewer.series(target)], [])
    assert {name: viewer.choices(name) for name in VARIABLES if name != "datasource"} == {
        "head_job": ["allstop-head"],
        "agent_job": ["workers"],
        "node_set": ["local", "spare"],
    }

    patient = ["--fallback", "kill-jobs", "--ack-timeout", PATIENCE]
    cluster("set", "update", "local", *patient, "--kill-timeout", "300ms")
    stalled = StalledMount(tmp_path / "stalled")
    try:
        cluster.shell("stuck", "exec cat stalled/file", grace=0)
        stalled.catch()
        cluster("cancel", "stuck", code=5)
        local = {"all": 2, "connected": 1, "off": 1, "quarantined": 1}
        trouble = {
            "Providers failing": 0,
            "Nodes quarantined": 1,
            "Parts stuck or unreachable": 1,
            "Parts without evidence": {"stuck": 1},
            "Open jobs": {"cancelling": 1},
        }
        for node_set, nodes, absent in (("spare", {"all": 3}, 3), ("local", local, 0)):
            viewer.chosen["node_set"] = node_set
            viewer.shows({"Nodes by state": nodes, "Nodes without an agent": absent})
        viewer.shows(trouble)
        until(lambda: (viewer.read("Cancel overdue") or 0) >= 0.3)

        # The new leader has the same present, and the past of the old one still counts.
        cluster.stop(leader)
        viewer.shows(trouble | history | {"Heads down": 1, "Leader": {address_of(standby): 1}})
        cluster.restart("head")
        roles = {address_of(leader): 0, address_of(standby): 1}
        viewer.shows(trouble | history | {"Nodes over time": local, "Leader": roles})
    finally:
        stalled.release()

    # A standby that cannot be elected knows of no trouble, which must not look like calm.
    store.kill("etcd1")
    cluster.kill(standby)
    known = {"Heads leading": 0, "Heads down": 1, "Stores failing": 0}
    viewer.shows(dict.fromkeys(TILES) | known | {"Leader": {address_of(leader): 0}})
    assert viewer.read("Open jobs") == viewer.read("Parts without evidence") == {}
