import pytest
from support.terminal import Terminal


@pytest.fixture
def terminal(confined_root, tmp_path):
    """terminal(env, **size) opens one, once in a test."""
    opened = []

    def start(env, **size):
        opened.append(Terminal(tmp_path, env, **size))
        return opened[-1]

    yield start
    for one in opened:
        one.close()
