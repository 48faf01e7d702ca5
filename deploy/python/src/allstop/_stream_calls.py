from collections.abc import Iterable, Iterator
from datetime import datetime

from google.protobuf.timestamp_pb2 import Timestamp

from allstop import v1
from allstop._arguments import Names, chosen
from allstop._session import Session


class StreamCalls(Session):
    """The methods that stream. Each goes on where it was if the connection or the head is lost."""

    def events(
        self,
        *,
        after_sequence: int = 0,
        since: datetime | Timestamp | None = None,
        job_id: str = "",
        node_set: str = "",
        follow: bool = False,
    ) -> Iterator[v1.Event]:
        """Yields events in order, each once. With `follow` it outwaits any absence of the head.

        Raises OUT_OF_RANGE rather than skip events that the head no longer keeps.
        """
        request = v1.StreamEventsRequest(
            after_sequence=after_sequence,
            since_time=since,
            job_id=job_id,
            node_set=node_set,
            follow=follow,
        )

        def attempt(limit: float) -> Iterator[v1.Event]:
            for response in self.stub(v1.EventServiceStub).StreamEvents(request, limit):
                request.after_sequence = response.event.sequence
                yield response.event

        return self._resume(attempt, follow)

    def logs(
        self,
        job_id: str,
        *,
        nodes: Names | None = None,
        follow: bool = False,
        tail: int | None = None,
        since: datetime | Timestamp | None = None,
        timestamps: bool = False,
        start_positions: Iterable[v1.LogPosition] = (),
    ) -> Iterator[v1.StreamLogsResponse]:
        """Yields a job's output in chunks, each byte once. With `follow`, until the job is gone.

        A chunk with an `error` says that one stream of one node cannot be read further. `tail`
        keeps each node's last lines. With it or `since`, chunks without data say where each stream
        starts. With `timestamps`, a chunk's `time` holds for all of its data.
        """
        request = v1.StreamLogsRequest(
            job_id=job_id,
            nodes=chosen("nodes", nodes),
            follow=follow,
            tail_lines=tail,
            since_time=since,
            timestamps=timestamps,
        )
        offsets = {(start.node, start.stream): start.offset for start in start_positions}
        begun = {node for node, _ in offsets}

        def attempt(limit: float) -> Iterator[v1.StreamLogsResponse]:
            del request.start_positions[:]
            for (node, stream), offset in offsets.items():
                # A position turns `tail` and `since` off for both of a node's streams. So it is not
                # given before the node's first data, which comes after both of their starts.
                if node in begun or all((node, kind) in offsets for kind in _STREAMS):
                    request.start_positions.add(node=node, stream=stream, offset=offset)
            for chunk in self.stub(v1.JobServiceStub).StreamLogs(request, limit):
                place = chunk.position
                if not chunk.error:
                    offsets[place.node, place.stream] = place.offset + len(chunk.data)
                if chunk.data:
                    begun.add(place.node)
                yield chunk

        return self._resume(attempt, follow)


_STREAMS = (v1.LogPosition.STDOUT, v1.LogPosition.STDERR)
