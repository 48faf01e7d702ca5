"""A real terminal, for what a person would see and type."""

import os
import shlex
import subprocess

from support.harness import BIN, until


class Terminal:
    """A shell in tmux, whose screen can be read."""

    def __init__(self, directory, env, rows=24, columns=100):
        self._tmux = ["tmux", "-S", directory / "tmux.sock", "-f", "/dev/null"]
        variables = env | {"PS1": "$ ", "PATH": f"{BIN}:{os.environ['PATH']}"}
        shell = ["env", *(f"{k}={v}" for k, v in variables.items()), "bash", "--norc"]
        self._run("new-session", "-d", "-x", str(columns), "-y", str(rows), shlex.join(shell))
        self.shows("$")

    def _run(self, *arguments):
        done = subprocess.run([*self._tmux, *arguments], capture_output=True, text=True, check=True)
        return done.stdout

    def type(self, line):
        self._run("send-keys", "-l", line + "\n")

    def interrupt(self):
        self._run("send-keys", "C-c")

    def screen(self):
        return self._run("capture-pane", "-p", "-J")

    def shows(self, *texts):
        """Waits until the screen has all of the texts, and returns it."""
        seen = [""]

        def has_all():
            seen[0] = self.screen()
            return all(text in seen[0] for text in texts)

        try:
            until(has_all)
        except AssertionError:
            raise AssertionError(f"{texts} are not all on the screen:\n{seen[0]}") from None
        return seen[0]

    def close(self):
        self._run("kill-server")
