"""Reads a head's SQLite store, and makes a long history there without running it."""

import contextlib
import shutil
import sqlite3
import zlib


def records(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        return dict(database.execute("SELECT key, value FROM records"))


def replace_record(store, key, value):
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        checksum = zlib.crc32(key.encode() + value)
        database.execute("REPLACE INTO records VALUES (?, ?, ?)", [key, value, checksum])


def multiply_job(store, id, copies):
    """Copies a job's records under other ids of the same length."""
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        rows = database.execute(
            "SELECT key, value FROM records WHERE key LIKE ?", [f"%/{id}%"]
        ).fetchall()
        for copy in (f"{number:0{len(id)}}" for number in range(copies)):
            for key, value in rows:
                key, value = key.replace(id, copy), value.replace(id.encode(), copy.encode())
                checksum = zlib.crc32(key.encode() + value)
                database.execute("INSERT INTO records VALUES (?, ?, ?)", [key, value, checksum])


def replace_store(cluster, daemon, source):
    state = cluster.home(daemon) / "state"
    shutil.rmtree(state)
    state.mkdir()
    shutil.copy(source, state / ("head.db" if daemon == "head" else "agent.db"))
