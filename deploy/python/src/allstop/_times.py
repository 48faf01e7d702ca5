"""Python's durations and times, and protobuf's."""

import math
from datetime import datetime, timedelta, timezone
from typing import TypeAlias

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

Seconds: TypeAlias = float | timedelta


def to_seconds(span: Seconds) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else span


def to_duration(span: Seconds) -> Duration:
    if not 0 <= (seconds := to_seconds(span)) < math.inf:
        raise ValueError(f"a duration is finite and not negative, unlike {span!r}")
    whole, nanos = divmod(round(seconds * 10**9), 10**9)
    return Duration(seconds=whole, nanos=nanos)


def to_timestamp(time: datetime) -> Timestamp:
    """A time without a zone is local, as it is for `datetime` itself."""
    since = time.astimezone() - datetime.fromtimestamp(0, timezone.utc)
    return Timestamp(seconds=since // timedelta(seconds=1), nanos=since.microseconds * 1000)
