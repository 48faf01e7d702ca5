"""The head's memory and its start beside a long history, which is written straight to its store."""

import base64
import contextlib
import itertools
import json
import random
import re
import sqlite3
import tempfile
import time
import urllib.request
import zlib
from pathlib import Path

from support.etcd import Etcd
from support.harness import until
from support.stores import records

from .instruments import local_cluster, memory, now

SQLITE_JOBS = 1_000_000
ETCD_JOBS = 100_000
STARTS = 5

# The nodes, the bytes of environment and the exit code of each model job, and its share.
MODELS = [(1, 20, 0, 50), (1, 100, 1, 25), (2, 50, 0, 15), (4, 500, 0, 8), (1, 4000, 0, 2)]
# Each copy has random text in place of a run of this letter.
FILLER = "Z"


def job_id(number):
    return f"job{number:08}"


def run_models(cluster):
    """Returns the id and the record of each, once all are in the history."""
    ids = [f"model{number:06}" for number in range(len(MODELS))]
    for id, (nodes, environment, code, _) in zip(ids, MODELS, strict=True):
        flags = ["--label", f"run={FILLER * 16}", "--env", f"SETTINGS={FILLER * environment}"]
        command = ["sh", "-c", f"exit {code}", FILLER * 24]
        cluster(
            "run", "--job", id, "--nodes", f"node[1-{nodes}]", *flags, "--", *command, code=code
        )

    def in_history():
        with tempfile.TemporaryDirectory() as directory:
            cluster("backup", Path(directory) / "head.db")
            stored = records(Path(directory) / "head.db")
        models = [(id, stored.get(f"history/id/{id}")) for id in ids]
        return all(value for _, value in models) and models

    return until(in_history)


def history_of(models, jobs):
    """Yields keys and values, in the order of the keys, since stores take that quickest."""
    began = time.time_ns() // 1000 - jobs
    for number in range(jobs):
        yield f"history/end/{began + number:020}/{job_id(number)}", b""
    chance = random.Random(1)
    filler = re.compile(f"{FILLER}{{16,}}".encode())

    def noise(match):
        return chance.randbytes(len(match[0]) // 2).hex().encode()

    chosen = chance.choices(models, [model[-1] for model in MODELS], k=jobs)
    for number, (id, value) in enumerate(chosen):
        value = filler.sub(noise, value.replace(id.encode(), job_id(number).encode()))
        yield f"history/id/{job_id(number)}", value


def fill_sqlite(store, history):
    rows = ((key, value, zlib.crc32(key.encode() + value)) for key, value in history)
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA journal_mode = OFF")
        with database:
            database.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
        database.execute("PRAGMA journal_mode = WAL")


def fill_etcd(url, prefix, history):
    def put(key, value):
        fields = {"key": f"{prefix}records/{key}".encode(), "value": value}
        return {"requestPut": {k: base64.b64encode(v).decode() for k, v in fields.items()}}

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while batch := [put(*record) for record in itertools.islice(history, 128)]:
        opener.open(f"{url}/v3/kv/txn", json.dumps({"success": batch}).encode()).close()


def measure(figures, name, cluster, replace_head, ids):
    """`replace_head` returns when it began, and the head that is to serve next."""
    for _ in range(STARTS):
        began, head = replace_head()
        until(lambda: cluster("status", ids[0], code=None).returncode == 0)
        figures[f"{name}: until the head answers"].append(now() - began)
        for id in ids:
            assert cluster.job(id)["id"] == id
        time.sleep(2)
        figures[f"{name}: head's RSS"].append(memory(cluster.pid(head), "Rss"))


def some_of(jobs):
    return [job_id(number) for number in range(0, jobs, jobs // len(MODELS))]


def history_sqlite(figures):
    with local_cluster(4) as cluster:

        def restart():
            cluster.stop("head")
            began = now()
            cluster.restart("head")
            return began, "head"

        models = run_models(cluster)
        measure(figures, "SQLite, new", cluster, restart, [id for id, _ in models])
        cluster.stop("head")
        fill_sqlite(cluster.home("head") / "state/head.db", history_of(models, SQLITE_JOBS))
        cluster.restart("head")
        measure(figures, f"SQLite, {SQLITE_JOBS} jobs", cluster, restart, some_of(SQLITE_JOBS))


def history_etcd(figures):
    with (
        tempfile.TemporaryDirectory(prefix="allstop-bench-") as directory,
        contextlib.closing(Etcd(Path(directory)).start()) as etcd,
        local_cluster(4, heads=2, **etcd.options) as cluster,
    ):
        stopped = []

        def hand_over():
            cluster.restart(*stopped)
            stopped[:] = [cluster.leader()]
            [standby] = set(cluster.heads) - set(stopped)
            began = now()
            cluster.stop(*stopped)
            return began, standby

        models = run_models(cluster)
        measure(figures, "etcd, new", cluster, hand_over, [id for id, _ in models])
        prefix = re.search(r'prefix = "(.*)"', cluster.config("head").read_text())[1]
        fill_etcd(etcd.urls["etcd1"], prefix, history_of(models, ETCD_JOBS))
        measure(figures, f"etcd, {ETCD_JOBS} jobs", cluster, hand_over, some_of(ETCD_JOBS))
