"""The types of a stub's methods."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

from allstop._times import Seconds

Request = TypeVar("Request", contravariant=True)
Response = TypeVar("Response", covariant=True)


class Unary(Protocol[Request, Response]):
    def __call__(self, request: Request, timeout: Seconds | None = None) -> Response: ...


class Stream(Protocol[Request, Response]):
    def __call__(self, request: Request, timeout: Seconds | None = None) -> Iterator[Response]: ...
