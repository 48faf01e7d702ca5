"""Cancel, get and wait: through the head, or through the agents when the head does not answer."""

import queue
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import grpc
from google.protobuf.duration_pb2 import Duration

from allstop import v1
from allstop._errors import (
    SEARCH_INCOMPLETE,
    CallError,
    is_final,
    is_not_found,
    is_passing,
    is_unreachable,
)
from allstop._heads import Heads
from allstop._hosts import expand
from allstop._interrupt import spawn
from allstop._times import to_duration
from allstop._transport import CONNECT_TIME, LAST_CHANCE, Connections, Patience

T = TypeVar("T")

# How long one call waits for jobs. It is short so that a server that hangs is noticed, but an agent
# needs this long to tell a silent peer from a slow one.
SLICE = 3.0
# Beyond that wait. It covers a head whose disk hangs, and an agent's search.
ANSWER_TIME = 6.0

# Makes one call, given how long the server is to wait and the call's time limit.
Ask = Callable[[v1.JobServiceStub, Duration, float], T]


@dataclass
class Answers(Generic[T]):
    # Empty only if the jobs are known not to exist.
    responses: list[T]
    # The addresses of agents whose sets have not been searched in full.
    unheard: list[str]
    # A server's NOT_FOUND, if there was one.
    not_found: CallError | None = None
    # The nodes that the agents know of. None if the head answered.
    roster: list[v1.Node] | None = None


class Route:
    """Serves one operation on one thread. No method retries.

    Not finding a job while some agent is unheard is the error SEARCH_INCOMPLETE, never NOT_FOUND.
    """

    def __init__(
        self,
        heads: Heads,
        connections: Connections,
        known_agents: Callable[[], set[str]],
        patience: Patience,
    ) -> None:
        self._heads = heads
        self._connections = connections
        self._known_agents = known_agents
        self._patience = patience
        self._head_failure = ""
        self._head_retry_at = 0.0

    def get(self, job_id: str) -> v1.Job:
        request = v1.GetJobRequest(job_id=job_id)
        return self._ask_about(job_id, lambda stub, _, limit: stub.GetJob(request, limit).job, 0)

    def wait(self, job_id: str) -> v1.Job:
        def ask(stub: v1.JobServiceStub, wait: Duration, limit: float) -> v1.Job:
            return stub.WaitJobs(v1.WaitJobsRequest(job_ids=[job_id], timeout=wait), limit).jobs[0]

        return self._ask_about(job_id, ask, SLICE)

    def cancel(self, request: v1.CancelJobsRequest, wait: float) -> v1.CancelJobsResponse:
        """Ids that were not found are in the response. They may be on its unsearched nodes."""

        def ask(stub: v1.JobServiceStub, wait: Duration, limit: float) -> v1.CancelJobsResponse:
            timed = v1.CancelJobsRequest(timeout=wait)
            timed.MergeFrom(request)
            return stub.CancelJobs(timed, limit)

        answers = self._ask(ask, wait)
        if answers.not_found and not answers.responses and not request.job_ids:
            # The filter names an unknown node or set, so nothing was searched.
            raise answers.not_found
        jobs: dict[str, v1.Job] = {}
        unsearched = set(answers.unheard)
        if answers.roster is not None:
            unsearched.update(_not_on(answers.roster, request.filter))
        merged = v1.CancelJobsResponse()
        for response in answers.responses:
            for job in response.jobs:
                keep_best(jobs, job)
            unsearched.update(response.unsearched_nodes)
            merged.store_error = response.store_error or merged.store_error
            merged.relay_node = response.relay_node
        merged.jobs.extend(jobs.values())
        merged.not_found_job_ids.extend(id for id in request.job_ids if id not in jobs)
        if not request.job_ids or merged.not_found_job_ids:
            merged.unsearched_nodes.extend(sorted(unsearched))
        return merged

    def _ask_about(self, job_id: str, ask: Ask[v1.Job], wait: float) -> v1.Job:
        if views := self._ask(ask, wait).responses:
            return max(views, key=is_final)
        raise no_such_jobs([job_id])

    def _ask(self, ask: Ask[T], wait: float) -> Answers[T]:
        start = time.monotonic()
        if start >= self._head_retry_at:
            left = self._patience.left()
            # A head that hangs must leave time for the agents.
            wait_here = min(wait, left / 3 if left > LAST_CHANCE else left)
            limit = wait_here + _clamp(left / 3, LAST_CHANCE, ANSWER_TIME)
            try:
                head = v1.JobServiceStub(self._heads)
                return Answers([ask(head, to_duration(wait_here), limit)], [])
            except CallError as error:
                if is_not_found(error):
                    return Answers([], [], error)
                if not is_unreachable(error):
                    raise
                self._head_failure = error.message
            # One that refuses is cheap to ask again. One that hangs must not take most of the time.
            self._head_retry_at = time.monotonic() + 2 * (time.monotonic() - start)
        return self._ask_agents(ask, wait)

    def _ask_agents(self, ask: Ask[T], wait: float) -> Answers[T]:
        chosen, unheard, roster = self._find_agents()
        left = self._patience.left()
        wait = min(wait, left)
        limit = min(wait + ANSWER_TIME, left + LAST_CHANCE)

        def ask_one(address: str) -> T:
            return ask(
                v1.JobServiceStub(self._connections.agent(address)), to_duration(wait), limit
            )

        responses: list[T] = []
        doubts = [f"{address} could not be asked" for address in unheard]
        heard = False
        not_found = None
        for address, result in list(_all_at_once(chosen, ask_one)):
            if not isinstance(result, CallError):
                responses.append(result)
            elif is_passing(result):
                unheard.append(address)
                doubts.append(result.message)
            elif is_not_found(result):
                not_found = result
            else:
                raise result
            heard = heard or not (isinstance(result, CallError) and is_unreachable(result))
        if not heard:
            self._head_retry_at = 0
            agents = "nor does any agent" if unheard else "no agent's address is known either"
            raise CallError(grpc.StatusCode.UNAVAILABLE, f"{self._head_failure}; {agents}")
        if unheard and not responses:
            message = f"nothing was found, but the search is incomplete: {'; '.join(doubts)}"
            raise CallError(grpc.StatusCode.UNAVAILABLE, message, SEARCH_INCOMPLETE)
        return Answers(responses, unheard, not_found, roster)

    def _find_agents(self) -> tuple[list[str], list[str], list[v1.Node]]:
        """Agents that together reach every node, addresses that none speaks for, and the nodes."""
        limit = _clamp(self._patience.left() / 3, LAST_CHANCE, CONNECT_TIME)

        def roster_of(address: str) -> v1.ListNodesResponse:
            stub = v1.NodeServiceStub(self._connections.agent(address))
            return stub.ListNodes(v1.ListNodesRequest(), limit)

        known = self._known_agents()
        unheard = set(known)
        chosen: list[str] = []
        nodes: dict[str, v1.Node] = {}
        sets: set[str] = set()
        set_count = 0
        refusal = None
        for address, roster in _all_at_once(known, roster_of):
            if isinstance(roster, CallError):
                refusal = refusal if is_passing(roster) else roster
                continue
            unheard -= {address, *(node.agent_address for node in roster.nodes)}
            sets |= {node.node_set for node in roster.nodes}
            set_count = max(set_count, roster.node_set_count)
            # Rosters differ in age, so whoever knows of more nodes or addresses is asked too.
            if more := {
                node.name: node
                for node in roster.nodes
                if node.name not in nodes
                or (node.agent_address and not nodes[node.name].agent_address)
            }:
                nodes |= more
                chosen.append(address)
            if not unheard:
                break
        if refusal and not chosen and not is_not_found(refusal):
            raise refusal
        if not unheard and len(sets) < set_count:
            unheard.add("other node sets")
        return chosen, sorted(unheard), list(nodes.values())


def keep_best(jobs: dict[str, v1.Job], job: v1.Job) -> None:
    """Evidence stands, even if a later answer comes from someone who lacks it."""
    if job.id not in jobs or is_final(job) or not is_final(jobs[job.id]):
        jobs[job.id] = job


def no_such_jobs(ids: Collection[str]) -> CallError:
    return CallError(grpc.StatusCode.NOT_FOUND, f"no such job: {', '.join(ids)}")


def _not_on(roster: list[v1.Node], conditions: v1.JobFilter) -> set[str]:
    """What a filter names and no agent knows of. Only the head can tell that it does not exist."""
    missing = {name for hosts in conditions.nodes for name in expand(hosts)}
    missing -= {node.name for node in roster}
    if conditions.node_set and all(node.node_set != conditions.node_set for node in roster):
        missing.add(f"the set {conditions.node_set}")
    return missing


def _all_at_once(
    addresses: Collection[str], call: Callable[[str], T]
) -> Iterator[tuple[str, T | CallError]]:
    """Yields results as they come. Calls that nobody waits for end at their own time limit."""
    results: queue.SimpleQueue[tuple[str, T | Exception]] = queue.SimpleQueue()

    def work(address: str) -> None:
        try:
            results.put((address, call(address)))
        except Exception as error:
            results.put((address, error))

    for address in addresses:
        spawn(work, address)
    for _ in addresses:
        address, result = results.get()
        if isinstance(result, Exception) and not isinstance(result, CallError):
            raise result
        yield address, result


def _clamp(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))
