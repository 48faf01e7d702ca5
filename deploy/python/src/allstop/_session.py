"""What a client's methods share: its config, connections and memory of the agents."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from allstop import v1
from allstop._agent_book import AgentBook
from allstop._config import is_address, load_config
from allstop._errors import CallError, is_passing
from allstop._heads import Heads
from allstop._route import Route
from allstop._times import Seconds
from allstop._transport import LAST_CHANCE, Connections, Patience, Retrying

PAGE_SIZE = 1000


class PageRequest(Protocol):
    page_size: int
    page_token: str


class PageResponse(Protocol):
    next_page_token: str


T = TypeVar("T")
Request = TypeVar("Request", bound=PageRequest)
Page = TypeVar("Page", bound=PageResponse)


class Session:
    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        agents: Iterable[str] = (),
        timeout: Seconds = 30,
    ) -> None:
        self._agents = set(agents)
        if not all(map(is_address, self._agents)):
            raise ValueError(f"agents must be a list of host:port, not {agents!r}")
        loaded = load_config(config)
        self._agents.update(loaded.agents)
        self._timeout = timeout
        self._book = AgentBook(loaded.cache_dir, loaded.read_tls().ca)
        self._connections = Connections(loaded)
        self._heads = Heads(self._connections.heads())

    def close(self) -> None:
        """Closes the connections. Calls that are under way fail."""
        self._connections.close()

    def stub(self, kind: Callable[[Any], T]) -> T:
        """Connects a stub such as v1.NodeServiceStub to the head, for requests of your own making.

        Its unary calls are retried, under a random request_id if they have that field and leave it
        empty. Its streams are not. Failures are CallError.
        """
        return kind(Retrying(self._heads, self._timeout))

    def _route(self, patience: Patience) -> Route:
        return Route(
            self._heads, self._connections, lambda: self._agents | self._book.addresses(), patience
        )

    def _remember(self, job: v1.Job) -> v1.Job:
        self._book.remember({job.node_set: [part.agent_address for part in job.parts]})
        return job

    def _resume(self, attempt: Callable[[float], Iterator[T]], follow: bool) -> Iterator[T]:
        """Repeats a stream that breaks. `attempt` gets a time limit, and goes on where it was."""
        timeout = math.inf if follow else self._timeout
        patience = Patience(timeout)
        while True:
            try:
                for item in attempt(max(patience.left(), LAST_CHANCE)):
                    yield item
                    patience = Patience(timeout)
                return
            except CallError as error:
                if not is_passing(error) or not patience.pause():
                    raise


def pages(method: Callable[[Request], Page], request: Request) -> Iterator[Page]:
    request.page_size = PAGE_SIZE
    while True:
        page = method(request)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
