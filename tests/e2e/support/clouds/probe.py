"""Runs build/tests/provider_probe."""

import json
import os
import shutil
import subprocess

import pytest

from support.harness import BUILD

PROGRAM = BUILD / "tests/provider_probe"


def need(program):
    """The path of a program. Skips the test if there is none."""
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None:
        pytest.skip(f"{program} is not installed")
    return path


def toml_table(name, keys):
    """`keys` as the TOML table [name]. A dict among the values becomes a table below it."""
    plain = [f"{key} = {json.dumps(v)}\n" for key, v in keys.items() if not isinstance(v, dict)]
    below = [toml_table(f"{name}.{key}", v) for key, v in keys.items() if isinstance(v, dict)]
    return "".join([f"[{name}]\n", *plain, *below])


class Probe:
    def __init__(self, directory, keys, table="provider", environment=None):
        self._config = directory / "probe.toml"
        self._text = toml_table(table, keys)
        self._environment = os.environ | (environment or {})

    def __call__(self, verb, *ids):
        """One answer for each id: "ok", "error ...", or a description such as "on launch=..."."""
        lines = [line.split(" ", 1) for line in self._lines(verb, *ids)]
        assert [name for name, _ in lines] == [id.replace("\n", "\\n") for id in ids]
        return [answer for _, answer in lines]

    def words(self, verb, *ids):
        """The first word of each answer."""
        return [answer.split()[0] for answer in self(verb, *ids)]

    def poll(self):
        [line] = self._lines("poll")
        return line

    def config_error(self, verb="describe"):
        result = self._run(verb)
        assert result.returncode == 1, result
        return result.stderr

    def _lines(self, *arguments):
        result = self._run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def _run(self, *arguments):
        self._config.write_text(self._text)
        return subprocess.run(
            [need(str(PROGRAM)), self._config, *arguments],
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
