"""Host ranges, as common/model/host_range.h defines them."""

import re
from collections.abc import Iterator


def expand(hosts: str) -> Iterator[str]:
    """Yields the names in a list such as "gpu[01-16,20],login", which a server has accepted."""
    for item in re.findall(r"(?:[^\s,\[]|\[[^\]]*\])+", hosts):
        if not (match := re.fullmatch(r"([^\[]*)\[([^\]]*)\](.*)", item)):
            yield item
            continue
        prefix, spans, rest = match.groups()
        for first, last in re.findall(r"(\d+)(?:\s*-\s*(\d+))?", spans):
            for number in range(int(first), int(last or first) + 1):
                yield from expand(f"{prefix}{number:0{len(first)}}{rest}")
