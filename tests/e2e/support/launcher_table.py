"""Makes the manual's table of launchers from the marks on their tests.

PYTHONPATH=tests/e2e python3 -m support.launcher_table    rewrites it
"""

import contextlib
import io
import re
import sys

import pytest

from support.harness import ROOT

PAGE = ROOT / "docs/reference/launchers.md"
HEADER = "| The job runs | What a cancel does |\n|---|---|\n"


class Marks:
    def __init__(self):
        self.effects = {}

    def pytest_collection_finish(self, session):
        for item in session.items:
            self.effects.update(mark.args for mark in item.iter_markers("launcher"))


def page_with_table():
    marks = Marks()
    with contextlib.redirect_stdout(io.StringIO()) as said:
        code = pytest.main(["--collect-only", str(ROOT / "tests/e2e/launchers")], plugins=[marks])
    assert code == 0, said.getvalue()
    rows = "".join(f"| {line} | {effect} |\n" for line, effect in marks.effects.items())
    return re.sub(re.escape(HEADER) + r"(\|.*\n)*", lambda _: HEADER + rows, PAGE.read_text())


if __name__ == "__main__":
    page = page_with_table()
    if sys.argv[1:] == ["--check"]:
        sys.exit(None if page == PAGE.read_text() else f"{PAGE} is out of date\n{__doc__}")
    PAGE.write_text(page)
