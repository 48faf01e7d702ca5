"""Finding the one of several heads that leads."""

import math
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from allstop import v1
from allstop._errors import NOT_LEADING, CallError, Error, is_unreachable
from allstop._interrupt import spawn
from allstop._methods import Stream, Unary
from allstop._times import Seconds
from allstop._transport import CONNECT_TIME, LAST_CHANCE, Patience, Server

T = TypeVar("T")

# How long the last leader has a call to itself, and the pause before a head is asked again.
HEAD_START = 0.25
# How often a stream checks that its head, which may hang, has not been succeeded.
PROBE_INTERVAL = 2.0


class Heads:
    """Stands in for a gRPC channel. A call goes to all heads, and stays with the one that takes it.

    It fails once each has failed, so while one hangs, another has time to be elected.
    """

    def __init__(self, servers: list[Server]) -> None:
        self._servers = servers
        self._leader = servers[0]

    def unary_unary(self, *method: Any) -> Unary[Any, Any]:
        def call(request: Any, timeout: Seconds | None = None) -> Any:
            return self._race(
                lambda head, limit: head.unary_unary(*method)(request, limit), timeout
            )

        return self._leader.unary_unary(*method) if len(self._servers) == 1 else call

    def unary_stream(self, *method: Any) -> Stream[Any, Any]:
        def call(request: Any, timeout: Seconds | None = None) -> Iterator[Any]:
            head = self._find_leader()
            ended = threading.Event()
            with head.open_stream(method, request, timeout) as responses:
                watch = (head, ended, responses.cancel)
                threading.Thread(target=self._watch, args=watch, daemon=True).start()
                try:
                    yield from responses
                finally:
                    ended.set()

        return self._leader.unary_stream(*method) if len(self._servers) == 1 else call

    def _find_leader(self) -> Server:
        def probe(head: Server, limit: float) -> Server:
            v1.NodeServiceStub(head).ListNodeSets(v1.ListNodeSetsRequest(page_size=1), limit)
            return head

        return self._race(probe, CONNECT_TIME)

    def _watch(self, head: Server, ended: threading.Event, cancel: Callable[[], object]) -> None:
        while not ended.wait(PROBE_INTERVAL):
            try:
                if self._find_leader() != head:
                    cancel()
            except Error:
                continue
            except ValueError:  # The client is closed.
                return

    def _race(self, attempt: Callable[[Server, float], T], timeout: Seconds | None) -> T:
        """Attempts that nobody waits for end at their own time limit."""
        patience = Patience(math.inf if timeout is None else timeout)
        results: queue.SimpleQueue[tuple[Server, T | Exception]] = queue.SimpleQueue()
        decided = threading.Event()

        def work(head: Server, delay: float) -> None:
            if decided.wait(delay):
                return
            try:
                results.put((head, attempt(head, max(patience.left(), LAST_CHANCE))))
            except Exception as error:
                results.put((head, error))

        for head in self._servers:
            spawn(work, head, 0 if head == self._leader else HEAD_START)
        failures: dict[Server, CallError] = {}
        try:
            pending = len(self._servers)
            while pending:
                head, result = results.get()
                if not isinstance(result, Exception):
                    self._leader = head
                    return result
                if not isinstance(result, CallError) or not is_unreachable(result):
                    raise result
                failures[head] = result
                if len(failures) < len(self._servers) and patience.left():
                    spawn(work, head, HEAD_START)
                else:
                    pending -= 1
        finally:
            decided.set()
        raise _summary(list(failures.values()))


def _summary(failures: list[CallError]) -> CallError:
    """Heads that stand by all say much the same, so one speaks for them, last."""
    shown = [failure for failure in failures if failure.reason != NOT_LEADING]
    shown += [failure for failure in failures if failure.reason == NOT_LEADING][:1]
    message = "; ".join(failure.message for failure in shown)
    return CallError(shown[-1].code, message, shown[-1].reason)
