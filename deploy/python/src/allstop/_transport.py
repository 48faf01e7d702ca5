"""Connections and retries. Server and Retrying each stand in for a gRPC channel under a stub."""

import contextlib
import copy
import random
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import grpc

from allstop._config import Config, Tls
from allstop._errors import NOT_LEADING, CallError, is_passing, is_unreachable
from allstop._interrupt import CURRENT
from allstop._methods import Stream, Unary
from allstop._times import Seconds, to_seconds

T = TypeVar("T")

CONNECT_TIME = 3.0
# What a call gets even if the time is up.
LAST_CHANCE = 1.0
FIRST_DELAY = 0.1
LONGEST_DELAY = 2.0

OPTIONS = {
    "grpc.max_receive_message_length": 64 << 20,
    # A shared pool would hand a new channel an earlier one's connection, along with its backoff.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    # Despite their names, the longer of these two is the time that one attempt to connect is given.
    "grpc.min_reconnect_backoff_ms": int(CONNECT_TIME * 1000),
    "grpc.initial_reconnect_backoff_ms": int(CONNECT_TIME * 1000),
    # Ends a quiet stream whose server has vanished. Servers allow one ping in five minutes.
    "grpc.keepalive_time_ms": 310_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
}


class Callee(Protocol):
    """What a stub needs of a channel."""

    def unary_unary(self, *method: Any) -> Unary[Any, Any]: ...

    def unary_stream(self, *method: Any) -> Stream[Any, Any]: ...


class Patience:
    """A deadline, and the backoff between attempts before it."""

    def __init__(self, timeout: Seconds) -> None:
        if not (seconds := to_seconds(timeout)) >= 0:
            raise ValueError(f"a timeout is zero or more seconds, not {seconds}")
        self._deadline = time.monotonic() + seconds
        self._delay = FIRST_DELAY

    def left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def pause(self, spent: float = 0) -> bool:
        """Sleeps before another attempt, less the time `spent` on the last. False if time is up."""
        if not (left := self.left()):
            return False
        delay = random.uniform(self._delay / 2, self._delay) - spent
        CURRENT.get().sleep(min(max(delay, 0), left))
        self._delay = min(2 * self._delay, LONGEST_DELAY)
        return True

    def retry(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except CallError as error:
                if not is_passing(error) or not self.pause():
                    raise


class Connections:
    """A client's channels. One is replaced once it has failed, or the certificates have changed."""

    def __init__(self, config: Config) -> None:
        self._config = config
        # Reentrant, as the collector can end an abandoned stream at any moment.
        self._lock = threading.RLock()
        self._current: dict[Server, tuple[Tls, grpc.Channel]] = {}
        # A channel has a user for each call, and one for being current. The last one closes it.
        self._users: Counter[grpc.Channel] = Counter()
        self._closed = False

    def heads(self) -> list["Server"]:
        return [Server(self, "head", address) for address in self._config.heads]

    def agent(self, address: str) -> "Server":
        return Server(self, "agent", address)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._current.clear()
            channels = list(self._users)
            self._users.clear()
        for channel in channels:
            channel.close()

    @contextlib.contextmanager
    def use(self, server: "Server") -> Iterator[grpc.Channel]:
        """Lends a channel for one call, and turns gRPC's errors into CallError."""
        channel = self._acquire(server)
        try:
            CURRENT.get().check()
            yield channel
        except grpc.RpcError as failure:
            trailers: dict[str, Any] = dict(failure.trailing_metadata() or ())
            if "allstop-not-leading" in trailers:
                why = f"the head at {server.address} does not lead: {failure.details()}"
                raise CallError(failure.code(), why, NOT_LEADING) from None
            reason = trailers.get("allstop-reason", "")
            error = CallError(failure.code(), failure.details() or "", reason)
            if not is_unreachable(error):
                raise error from None
            with self._lock:
                if server in self._current and self._current[server][1] is channel:
                    self._release(self._current.pop(server)[1])
            silence = f"the {server.role} at {server.address} does not answer: {error.message}"
            raise CallError(error.code, silence) from None
        finally:
            with self._lock:
                self._release(channel)

    def _acquire(self, server: "Server") -> grpc.Channel:
        # gRPC reconnects unasked with the certificate that it has, so each call reads the files.
        tls = self._config.read_tls()
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            if server in self._current and self._current[server][0] != tls:
                self._release(self._current.pop(server)[1])
            if server not in self._current:
                name = {"grpc.ssl_target_name_override": f"{server.role}.allstop.internal"}
                channel = grpc.secure_channel(
                    f"dns:///{server.address}",
                    grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert),
                    list((OPTIONS | name).items()),
                )
                self._current[server] = (tls, channel)
                self._users[channel] = 1
            channel = self._current[server][1]
            self._users[channel] += 1
            return channel

    def _release(self, channel: grpc.Channel) -> None:
        self._users[channel] -= 1
        if self._users[channel] <= 0:
            del self._users[channel]
            channel.close()


@dataclass(frozen=True)
class Server:
    """The head or an agent. Each call is one attempt."""

    connections: Connections
    role: str
    address: str

    def unary_unary(self, *method: Any) -> Unary[Any, Any]:
        def call(request: Any, timeout: Seconds | None = None) -> Any:
            with self.connections.use(self) as channel:
                answer = channel.unary_unary(*method).future(request, timeout=_for_grpc(timeout))
                with CURRENT.get().guard(answer.cancel):
                    return answer.result()

        return call

    def unary_stream(self, *method: Any) -> Stream[Any, Any]:
        def call(request: Any, timeout: Seconds | None = None) -> Iterator[Any]:
            with self.open_stream(method, request, timeout) as responses:
                yield from responses

        return call

    @contextlib.contextmanager
    def open_stream(self, method: Any, request: Any, timeout: Seconds | None) -> Iterator[Any]:
        """Gives gRPC's iterator of responses, which another thread may cancel."""
        with self.connections.use(self) as channel:
            responses = channel.unary_stream(*method)(request, timeout=_for_grpc(timeout))
            with CURRENT.get().guard(responses.cancel):
                yield responses


def _for_grpc(timeout: Seconds | None) -> float | None:
    """gRPC overflows on a deadline that is centuries away, and takes it for one that has passed."""
    return None if timeout is None or to_seconds(timeout) > 1e9 else to_seconds(timeout)


@dataclass(frozen=True)
class Retrying:
    """Repeats unary calls, which the API allows for all of them. Streams get one attempt."""

    server: Callee
    timeout: Seconds

    def unary_unary(self, *method: Any) -> Unary[Any, Any]:
        attempt = self.server.unary_unary(*method)

        def call(request: Any, timeout: Seconds | None = None) -> Any:
            if getattr(request, "request_id", None) == "":
                request = copy.deepcopy(request)
                request.request_id = secrets.token_hex(16)
            patience = Patience(self.timeout if timeout is None else timeout)
            return patience.retry(lambda: attempt(request, max(patience.left(), LAST_CHANCE)))

        return call

    def unary_stream(self, *method: Any) -> Stream[Any, Any]:
        return self.server.unary_stream(*method)
