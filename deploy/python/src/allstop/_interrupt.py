"""Stopping a blocking operation from another thread, as when its asyncio task is cancelled."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator


class Interrupted(Exception):
    """Unwinds an operation that nobody waits for any more. It never reaches the user."""


class Interrupt:
    """Ends the sleeps and calls of one operation, on all of its threads."""

    def __init__(self) -> None:
        self._fired = threading.Event()
        self._cancels: set[Callable[[], object]] = set()

    def fire(self) -> None:
        self._fired.set()
        for cancel in self._cancels.copy():
            cancel()

    def check(self) -> None:
        if self._fired.is_set():
            raise Interrupted

    def sleep(self, seconds: float) -> None:
        self._fired.wait(seconds)
        self.check()

    @contextlib.contextmanager
    def guard(self, cancel: Callable[[], object]) -> Iterator[None]:
        """Cancels a gRPC call on the interrupt, and in any case when the block is left."""
        self._cancels.add(cancel)
        try:
            self.check()
            yield
        except Exception:
            # The failure of a call that was cancelled here says nothing about its server.
            self.check()
            raise
        finally:
            self._cancels.discard(cancel)
            cancel()


_NEVER = Interrupt()
# That of the operation which this thread serves.
CURRENT = contextvars.ContextVar("interrupt", default=_NEVER)


def spawn(work: Callable[..., object], *arguments: object) -> None:
    """Starts a thread that shares the caller's interrupt."""
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[work, *arguments], daemon=True).start()
