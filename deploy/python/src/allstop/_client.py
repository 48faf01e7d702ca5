import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from allstop import v1
from allstop._agent_book import AgentBook
from allstop._cancel import Cancel
from allstop._config import is_address, load_config
from allstop._errors import CallError, NotGone, is_final, is_passing
from allstop._heads import Heads
from allstop._route import Route
from allstop._transport import LAST_CHANCE, Connections, Patience, Retrying

Stub = TypeVar("Stub")

PAGE_SIZE = 1000


class Client:
    """Calls one cluster. Threads may share a client, but it does not survive a fork.

    `config` is the CLI's client.toml, and by default is found as the CLI finds it. `agents` are
    addresses to turn to beside those in that file and those remembered. `timeout` is how long a
    call is retried, unless it has a timeout of its own. All times are in seconds.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        agents: Iterable[str] = (),
        timeout: float = 30,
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

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections. Calls that other threads have under way fail."""
        self._connections.close()

    def run(self, job_id: str, spec: v1.JobSpec, command: v1.Command) -> v1.Job:
        """Starts a job at most once, and returns when the head has stored it.

        If the head never answers, the job may still have started: cancel its id to be sure.
        """
        request = v1.RunJobRequest(job_id=job_id, spec=spec, command=command)
        return self._remember(self.stub(v1.JobServiceStub).RunJob(request).job)

    def cancel(
        self,
        *job_ids: str,
        labels: Mapping[str, str] | None = None,
        reason: str = "",
        stop_policy: v1.StopPolicy | None = None,
        timeout: float = 120,
    ) -> v1.CancelJobsResponse:
        """Cancels jobs by id, or the unfinished ones with all of `labels`.

        Returns only when all of them are proven gone, and raises NotGone at the timeout. If an id
        does not exist, raises NOT_FOUND once the others are gone.
        """
        if bool(job_ids) == bool(labels):
            raise ValueError("give either job ids or labels")
        request = v1.CancelJobsRequest(
            job_ids=job_ids, label_selector=labels, reason=reason, stop_policy=stop_policy
        )
        patience = Patience(timeout)
        return Cancel(self._route(patience), request).carry_out(patience)

    def signal(self, job_id: str, signal: str) -> v1.SignalJobResponse:
        """Sends a signal such as "USR1", once, to the job's processes that handle it.

        The job goes on. Each of the `results` has a node's count, and its error if there was one.
        """
        request = v1.SignalJobRequest(job_id=job_id, signal=signal)
        return self.stub(v1.JobServiceStub).SignalJob(request)

    def wait(self, job_id: str, *, timeout: float) -> v1.Job:
        """Returns the job in its final state, or raises NotGone. `timeout` may be math.inf."""
        patience = Patience(timeout)
        route = self._route(patience)
        job = self._remember(patience.retry(lambda: route.get(job_id)))
        while not is_final(job):
            if not patience.left():
                raise NotGone([job])
            start = time.monotonic()
            try:
                job = route.wait(job_id)
            except CallError as error:
                if not is_passing(error):
                    raise
                for part in job.parts:
                    part.reusable = False
            if not is_final(job):
                patience.pause(spent=time.monotonic() - start)
        return job

    def get(self, job_id: str) -> v1.Job:
        """Returns the job as it is now, with its receipts."""
        patience = Patience(self._timeout)
        route = self._route(patience)
        return self._remember(patience.retry(lambda: route.get(job_id)))

    def list_jobs(
        self,
        *,
        states: Iterable[v1.Job.State] = (),
        labels: Mapping[str, str] | None = None,
        node_set: str = "",
        node: str = "",
    ) -> list[v1.Job]:
        """Returns the jobs that match every filter, without their parts."""
        request = v1.ListJobsRequest(
            states=states, label_selector=labels, node_set=node_set, node=node
        )
        pages = _pages(self.stub(v1.JobServiceStub).ListJobs, request)
        return [job for page in pages for job in page.jobs]

    def list_nodes(self, *, node_set: str = "") -> list[v1.Node]:
        """Returns the nodes of one set or of all, and remembers where their agents are."""
        request = v1.ListNodesRequest(node_set=node_set)
        pages = _pages(self.stub(v1.NodeServiceStub).ListNodes, request)
        nodes = [node for page in pages for node in page.nodes]
        addresses: dict[str, list[str]] = {}
        for node in sorted(nodes, key=lambda node: not node.connected):
            addresses.setdefault(node.node_set, []).append(node.agent_address)
        self._book.remember(addresses, all_sets=not node_set)
        return nodes

    def events(
        self, *, after_sequence: int = 0, job_id: str = "", node_set: str = "", follow: bool = False
    ) -> Iterator[v1.Event]:
        """Yields events in order, each once. With `follow` it outwaits any absence of the head.

        Raises OUT_OF_RANGE rather than skip events that the head no longer keeps.
        """
        request = v1.StreamEventsRequest(
            after_sequence=after_sequence, job_id=job_id, node_set=node_set, follow=follow
        )
        stream = self.stub(v1.EventServiceStub).StreamEvents
        timeout = math.inf if follow else self._timeout
        patience = Patience(timeout)
        while True:
            try:
                for response in stream(request, max(patience.left(), LAST_CHANCE)):
                    request.after_sequence = response.event.sequence
                    yield response.event
                    patience = Patience(timeout)
                return
            except CallError as error:
                if not is_passing(error) or not patience.pause():
                    raise

    def stub(self, kind: Callable[[Any], Stub]) -> Stub:
        """Connects a stub such as v1.NodeServiceStub to the head, for the rest of the API.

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


Request = TypeVar("Request", v1.ListJobsRequest, v1.ListNodesRequest)
Page = TypeVar("Page", v1.ListJobsResponse, v1.ListNodesResponse)


def _pages(method: Callable[[Request], Page], request: Request) -> Iterator[Page]:
    request.page_size = PAGE_SIZE
    while True:
        page = method(request)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token
