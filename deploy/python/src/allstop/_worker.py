import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from allstop._interrupt import CURRENT, Interrupt

T = TypeVar("T")


class Worker:
    """A thread for the blocking steps of one operation. Leaving the `with` interrupts them.

    It is not from a pool, which waits and streams could fill so that a cancel would have to queue.
    """

    def __init__(self) -> None:
        self._interrupt = Interrupt()
        self._steps: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._steps = queue.SimpleQueue()

    def __enter__(self) -> "Worker":
        threading.Thread(target=self._work, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._interrupt.fire()
        self._steps.put(None)

    def submit(self, step: Callable[[], T]) -> Future[T]:
        """The step runs after the earlier ones, even if its result is no longer wanted."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._steps.put((step, future))
        return future

    async def run(self, step: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.submit(step))

    def _work(self) -> None:
        CURRENT.set(self._interrupt)
        for step, future in iter(self._steps.get, None):
            try:
                future.set_result(step())
            except BaseException as error:
                future.set_exception(error)
