"""Checks of the arguments that choose what a call acts on."""

from collections.abc import Iterable, Sized
from typing import TypeAlias, TypeVar

# One name, or several. A name of nodes may be a host range.
Names: TypeAlias = str | Iterable[str]

Choice = TypeVar("Choice", bound=Sized)


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def not_empty(argument: str, given: Choice | None) -> Choice | None:
    """The API takes an empty choice for no limit, which a caller's empty list never means."""
    if given is not None and not len(given):
        raise ValueError(f"{argument} is empty; leave it out to mean any")
    return given


def chosen(argument: str, given: Names | None) -> list[str] | None:
    return not_empty(argument, None if given is None else names(given))
