"""The commands that the manual gives."""

import re

from support.harness import ROOT


def commands_under(heading):
    """Those of a section of the install guide."""
    section = (ROOT / "docs/guides/install.md").read_text().split(f"\n## {heading}\n")[1]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
