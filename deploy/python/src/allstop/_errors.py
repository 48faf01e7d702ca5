from collections.abc import Sequence

import grpc

from allstop import v1

EARLIER_ATTEMPT = "EARLIER_ATTEMPT"
NOT_LEADING = "NOT_LEADING"
SEARCH_INCOMPLETE = "SEARCH_INCOMPLETE"


class Error(Exception):
    """The base of this package's exceptions."""


class ConfigError(Error):
    """The config file, or a file that it names, is missing or wrong."""


class CallError(Error):
    """A call was refused, or went unanswered until its timeout.

    `reason` is the API's stable word for the cause, or empty.
    """

    def __init__(self, code: grpc.StatusCode, message: str, reason: str = "") -> None:
        super().__init__(code, message, reason)
        self.code = code
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"


class NotGone(Error):
    """The time ran out without proof that everything is gone. A cancel stands all the same.

    `jobs` has the latest word on each job that was found, final or not. `unsearched_nodes` may hold
    others; it has an agent's address where the names of its nodes are not known. `store_error` is
    set if a cancel went out but could not be stored.
    """

    def __init__(
        self, jobs: Sequence[v1.Job], unsearched_nodes: Sequence[str] = (), store_error: str = ""
    ) -> None:
        self.jobs = list(jobs)
        self.unsearched_nodes = list(unsearched_nodes)
        self.store_error = store_error
        super().__init__(self.jobs, self.unsearched_nodes, store_error)

    def __str__(self) -> str:
        clauses = [_describe(job) for job in self.jobs if not is_final(job)]
        if self.unsearched_nodes:
            clauses.append(f"{_few(self.unsearched_nodes)} could not be searched")
        if self.store_error:
            clauses.append(f"the cancel could not be stored: {self.store_error}")
        return _few(clauses, "; ")


class WaitTimeout(Error, TimeoutError):
    """A wait has ended while its job ran on, with nothing wrong. `jobs` has the latest word."""

    def __init__(self, jobs: Sequence[v1.Job]) -> None:
        self.jobs = list(jobs)
        super().__init__(self.jobs)

    def __str__(self) -> str:
        return _few([f"{job.id} is still running" for job in self.jobs], "; ")


class NotFree(Error):
    """Some node's GPUs are held, or are not known to be free. `results` has every node's."""

    def __init__(self, results: Sequence[v1.FreeGpusResponse.Result]) -> None:
        self.results = list(results)
        super().__init__(self.results)

    def __str__(self) -> str:
        clauses = []
        for result in self.results:
            if not is_free(result):
                strays = [f"pid {stray.pid} on {stray.device}" for stray in result.strays]
                why = _few([*strays, *result.errors])
                clauses.append(f"{result.node} is {result.verdict} ({why})")
        return _few(clauses, "; ") or "no node was checked"


def _describe(job: v1.Job) -> str:
    gone = (v1.Part.VERIFIED, v1.Part.FENCED, v1.Part.ATTESTED)
    places = [part.node for part in job.parts if part.outcome not in gone]
    return f"{job.id} is not known to be gone" + (f" on {_few(places)}" if places else "")


def _few(items: Sequence[str], separator: str = ", ") -> str:
    return separator.join(items[:8]) + (f" and {len(items) - 8} more" if len(items) > 8 else "")


def is_final(job: v1.Job) -> bool:
    return job.state in (v1.Job.CANCELLED, v1.Job.SUCCEEDED, v1.Job.FAILED)


def is_healthy(job: v1.Job) -> bool:
    outcomes = {part.outcome for part in job.parts} | {part.outcome for part in job.off_node_parts}
    return job.state == v1.Job.RUNNING and not outcomes & {v1.Part.UNREACHABLE, v1.Part.STUCK}


def is_free(result: v1.FreeGpusResponse.Result) -> bool:
    return result.verdict == v1.FreeGpusResponse.Result.FREE


def is_unreachable(error: CallError) -> bool:
    """A server gives a reason with these codes. Without one, they come from gRPC itself.

    A head that does not lead is as good as absent.
    """
    codes = grpc.StatusCode
    silent = (codes.UNAVAILABLE, codes.DEADLINE_EXCEEDED, codes.CANCELLED)
    return error.code in silent and error.reason in ("", NOT_LEADING)


def is_passing(error: CallError) -> bool:
    """Whether trying again may cure it."""
    busy = error.code == grpc.StatusCode.RESOURCE_EXHAUSTED
    return busy or is_unreachable(error) or error.reason in (SEARCH_INCOMPLETE, EARLIER_ATTEMPT)


def is_not_found(error: CallError) -> bool:
    return bool(error.code == grpc.StatusCode.NOT_FOUND)
