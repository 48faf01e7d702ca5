import copy
import time

import grpc

from allstop import v1
from allstop._errors import SEARCH_INCOMPLETE, CallError, NotGone, is_final, is_passing
from allstop._route import SLICE, Route, keep_best, no_such_jobs
from allstop._transport import Patience

MAX_JOB_IDS = 10_000


class Cancel:
    """Follows a cancel by repeating it, which also carries it to nodes that were away before."""

    def __init__(self, route: Route, request: v1.CancelJobsRequest) -> None:
        self._route = route
        self._request = request
        self._jobs: dict[str, v1.Job] = {}
        # The latest answer to the request as it was given. None until there is one.
        self._search: v1.CancelJobsResponse | None = None
        self._latest = v1.CancelJobsResponse()

    def carry_out(self, patience: Patience) -> v1.CancelJobsResponse:
        while True:
            start = time.monotonic()
            try:
                self._attempt(patience)
            except CallError as error:
                if not is_passing(error) or (self._search is None and not patience.left()):
                    raise
                # What an earlier answer said of a node may have ceased to hold.
                self._forget_reusable()
            if self._search is None:
                patience.pause()
            elif self._is_done() or not patience.pause(spent=time.monotonic() - start):
                return self._conclude(self._search)

    def _attempt(self, patience: Patience) -> None:
        if self._search is None or self._search.unsearched_nodes:
            if self._request.filter.states:
                # A cancel changes the state. If its answer is lost, a repeat matches nothing, which
                # would pass for proof. So the jobs are learnt first.
                look = copy.deepcopy(self._request)
                look.dry_run = True
                self._send(look, wait=0)
            self._search = self._send(self._request, wait=0)
            if not patience.left():
                return
        if not all(map(is_final, self._jobs.values())):
            # By id, since conditions do not match a job that has ended. Final ones are included so
            # that all that is said of the nodes is of the same age.
            ids = sorted(self._jobs, key=lambda id: is_final(self._jobs[id]))[:MAX_JOB_IDS]
            given = self._request
            again = v1.CancelJobsRequest(
                job_ids=ids, stop_policy=given.stop_policy, reason=given.reason
            )
            self._send(again, wait=SLICE)

    def _send(self, request: v1.CancelJobsRequest, wait: float) -> v1.CancelJobsResponse:
        self._latest = self._route.cancel(request, wait)
        self._forget_reusable()
        for job in self._latest.jobs:
            keep_best(self._jobs, job)
        return self._latest

    def _forget_reusable(self) -> None:
        for job in self._jobs.values():
            for part in job.parts:
                part.reusable = False

    def _is_done(self) -> bool:
        searched = self._search is not None and not self._search.unsearched_nodes
        return searched and all(map(is_final, self._jobs.values()))

    def _conclude(self, search: v1.CancelJobsResponse) -> v1.CancelJobsResponse:
        jobs = list(self._jobs.values())
        if not self._is_done():
            raise NotGone(jobs, search.unsearched_nodes, self._latest.store_error)
        if unknown := [id for id in search.not_found_job_ids if id not in self._jobs]:
            if search.store_error:
                why = f"{', '.join(unknown)} may still start: {search.store_error}"
                raise CallError(grpc.StatusCode.UNAVAILABLE, why, "STORE_FAILED")
            raise no_such_jobs(unknown)
        return v1.CancelJobsResponse(
            jobs=jobs, store_error=self._latest.store_error, relay_node=self._latest.relay_node
        )


def preview(route: Route, request: v1.CancelJobsRequest) -> v1.CancelJobsResponse:
    """Makes one attempt at a dry run, which fails unless its list is complete."""
    response = route.cancel(request, wait=0)
    if response.unsearched_nodes:
        why = f"the search is incomplete without {', '.join(response.unsearched_nodes)}"
        raise CallError(grpc.StatusCode.UNAVAILABLE, why, SEARCH_INCOMPLETE)
    if response.not_found_job_ids:
        raise no_such_jobs(response.not_found_job_ids)
    return response
