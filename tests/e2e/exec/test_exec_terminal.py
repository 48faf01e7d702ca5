"""`allstop exec` under an interactive shell on a real terminal."""

import os
import pty
import select

import pytest
from support.harness import BIN, PATIENCE, kill

EXEC = f"{BIN}/allstop exec --standalone --"
# What it prints never appears in the echo of what is typed.
ASK = """sh -c 'echo asking$((1+1)); read word </dev/tty; echo "got:$word:"'"""


class Shell:
    def __init__(self):
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            env = {"PS1": "prompt> ", "TERM": "dumb", "PATH": os.environ["PATH"]}
            os.execvpe("bash", ["bash", "--norc", "--noediting", "-i"], env)
        self.unread = ""
        self.expect("prompt> ")

    def type(self, text):
        os.write(self.terminal, text.encode())

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.terminal], [], [], PATIENCE)[0], (text, self.unread)
            self.unread += os.read(self.terminal, 4096).decode()
        self.unread = self.unread.split(text, 1)[1]

    def expect_status(self, code):
        self.expect("prompt> ")
        self.type("echo status=$?.\n")
        self.expect(f"status={code}.")


@pytest.fixture
def shell(confined_root):
    shell = Shell()
    yield shell
    kill(shell.pid)
    os.waitpid(shell.pid, 0)
    os.close(shell.terminal)


@pytest.mark.parametrize("rest", ["", " | cat", " </dev/null"])
def test_the_command_can_read_the_terminal(shell, rest):
    shell.type(f"{EXEC} {ASK}{rest}\n")
    shell.expect("asking2")
    shell.type("hello\n")
    shell.expect("got:hello:")
    shell.expect_status(0)


def test_a_script_gets_the_terminal_back(shell, tmp_path):
    (tmp_path / "script").write_text(f"{EXEC} true\n{ASK}\n")
    shell.type(f"sh {tmp_path}/script\n")
    shell.expect("asking2")
    shell.type("hello\n")
    shell.expect("got:hello:")


def test_ctrl_c_is_the_commands_to_handle(shell):
    script = 'trap "echo caught\\$((1+1))" INT; echo ready$((1+1)); read a; read b; exit 3'
    shell.type(f"{EXEC} sh -c '{script}'\n")
    shell.expect("ready2")
    shell.type("\x03")
    shell.expect("caught2")
    shell.type("one\ntwo\n")
    shell.expect("prompt> ")
    assert "cancelled" not in shell.unread


@pytest.mark.parametrize("rest", ["", " | cat"])
def test_ctrl_z_stops_the_job_and_fg_resumes_it(shell, rest):
    shell.type(f"{EXEC} sh -c 'read a; echo ready$((1+1)); read b; echo got:$b:'{rest}\n")
    shell.type("first\n")
    shell.expect("ready2")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.expect("prompt> ")
    shell.type("fg\nhello\n")
    shell.expect("got:hello:")
    shell.expect_status(0)


def test_a_background_job_that_reads_waits_for_fg(shell):
    shell.type(f"set -b; {EXEC} {ASK} &\n")
    shell.expect("Stopped")
    shell.type("fg\nhello\n")
    shell.expect("got:hello:")
