"""Client for asyncio. Each method runs Client's own on a thread, and has its signature."""

import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from allstop._client import Client
from allstop._times import Seconds
from allstop._worker import Worker

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with Worker() as worker:
            return await worker.run(lambda: method(self._open(), *args, **kwargs))

    return call


def _iterated(
    method: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate["AsyncClient", P], AsyncGenerator[T, None]]:
    @functools.wraps(method)
    async def call(
        self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        def produce() -> Any:
            yield from method(self._open(), *args, **kwargs)

        items = produce()
        with Worker() as worker:
            try:
                while (item := await worker.run(lambda: next(items, None))) is not None:
                    yield item
            finally:
                worker.submit(items.close)

    return call


class AsyncClient:
    """Has the arguments and methods of Client, to be awaited or, for streams, iterated.

    The config is read at `async with`, or at the first call. Cancelling a task ends its call and
    its retries. What a server has already accepted stands, be it a cancel or a start.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        agents: Iterable[str] = (),
        timeout: Seconds = 30,
    ) -> None:
        make = functools.partial(Client, config, agents=list(agents), timeout=timeout)
        self._make = functools.cache(make)
        self._lock = threading.Lock()

    def _open(self) -> Client:
        with self._lock:
            return self._make()

    async def __aenter__(self) -> "AsyncClient":
        with Worker() as worker:
            await worker.run(self._open)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    close = _awaited(Client.close)

    create = _awaited(Client.create)
    run = _awaited(Client.run)
    adopt = _awaited(Client.adopt)
    attach = _awaited(Client.attach)
    cancel = _awaited(Client.cancel)
    confirm_gone = _awaited(Client.confirm_gone)
    signal = _awaited(Client.signal)
    wait = _awaited(Client.wait)
    get = _awaited(Client.get)
    list_jobs = _awaited(Client.list_jobs)

    events = _iterated(Client.events)
    logs = _iterated(Client.logs)

    list_nodes = _awaited(Client.list_nodes)
    list_holders = _awaited(Client.list_holders)
    free_gpus = _awaited(Client.free_gpus)
    drain = _awaited(Client.drain)
    resume = _awaited(Client.resume)
    confirm_off = _awaited(Client.confirm_off)
    take_over = _awaited(Client.take_over)

    create_node_set = _awaited(Client.create_node_set)
    get_node_set = _awaited(Client.get_node_set)
    list_node_sets = _awaited(Client.list_node_sets)
    update_node_set = _awaited(Client.update_node_set)
    delete_node_set = _awaited(Client.delete_node_set)
    add_nodes = _awaited(Client.add_nodes)
    remove_nodes = _awaited(Client.remove_nodes)
    hold = _awaited(Client.hold)
    fence = _awaited(Client.fence)
    resume_fencing = _awaited(Client.resume_fencing)
    diagnose = _awaited(Client.diagnose)

    create_token = _awaited(Client.create_token)
    list_tokens = _awaited(Client.list_tokens)
    revoke_token = _awaited(Client.revoke_token)
    renew_certificate = _awaited(Client.renew_certificate)
    list_certificates = _awaited(Client.list_certificates)
    revoke_certificates = _awaited(Client.revoke_certificates)
