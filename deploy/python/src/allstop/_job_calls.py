import time
from collections.abc import Iterable, Mapping

from allstop import v1
from allstop._arguments import Names, chosen, not_empty
from allstop._cancel import Cancel, preview
from allstop._errors import CallError, NotGone, WaitTimeout, is_final, is_healthy, is_passing
from allstop._session import Session, pages
from allstop._times import Seconds, to_duration
from allstop._transport import Patience

# Longer than the default grace and kill timeout together.
LADDER_TIMEOUT = 120


class JobCalls(Session):
    """The methods that start, end and look at jobs."""

    def create(self, job_id: str, spec: v1.JobSpec, *, timeout: Seconds | None = None) -> v1.Job:
        """Reserves an id and nodes for a later `run`, and starts nothing. `timeout` is as there."""
        request = v1.CreateJobRequest(job_id=job_id, spec=spec)
        limit = _start_timeout(spec, timeout)
        return self._remember(self.stub(v1.JobServiceStub).CreateJob(request, limit).job)

    def run(
        self,
        job_id: str,
        spec: v1.JobSpec | None,
        command: v1.Command,
        *,
        timeout: Seconds | None = None,
    ) -> v1.Job:
        """Starts a job at most once, and returns when the head has stored it.

        `spec` is None for a job made by `create`. If it names an attempt, the call cancels an
        earlier one and waits until that is gone, by default for 120 s, and else raises
        EARLIER_ATTEMPT. If the head never answers, the job may still have started: cancel its id to
        be sure.
        """
        request = v1.RunJobRequest(job_id=job_id, spec=spec, command=command)
        limit = _start_timeout(spec, timeout)
        return self._remember(self.stub(v1.JobServiceStub).RunJob(request, limit).job)

    def adopt(
        self, job_id: str, spec: v1.JobSpec, pid: int, *, timeout: Seconds | None = None
    ) -> v1.Job:
        """Makes a job of a process on the spec's one node, with all of its descendants."""
        request = v1.AdoptProcessRequest(job_id=job_id, spec=spec, pid=pid)
        limit = _start_timeout(spec, timeout)
        return self._remember(self.stub(v1.JobServiceStub).AdoptProcess(request, limit).job)

    def attach(
        self,
        job_id: str,
        *resources: v1.Resource,
        nodes: Names | None = None,
        create: bool = False,
        labels: Mapping[str, str] | None = None,
        stop_policy: v1.StopPolicy | None = None,
    ) -> v1.Job:
        """Adds resources to the job's parts on `nodes`, or to all of them.

        With `create`, an unknown id becomes a job without nodes, with `labels` and `stop_policy`.
        """
        request = v1.AttachResourcesRequest(
            job_id=job_id,
            resources=resources,
            nodes=chosen("nodes", nodes),
            create=create,
            labels=labels,
            stop_policy=stop_policy,
        )
        return self.stub(v1.JobServiceStub).AttachResources(request).job

    def cancel(
        self,
        *job_ids: str,
        labels: Mapping[str, str] | None = None,
        owners: Names | None = None,
        nodes: Names | None = None,
        node_set: str | None = None,
        older_than: Seconds | None = None,
        states: Iterable[v1.Job.State] | None = None,
        all: bool = False,
        dry_run: bool = False,
        reason: str = "",
        stop_policy: v1.StopPolicy | None = None,
        grace: Seconds | None = None,
        timeout: Seconds = LADDER_TIMEOUT,
    ) -> v1.CancelJobsResponse:
        """Cancels jobs by id, or the unfinished ones that meet every condition, or `all`.

        Returns only when all of them are proven gone, and raises NotGone at the timeout. If an id
        does not exist, raises NOT_FOUND once the others are gone. `grace` overrides that of
        `stop_policy`. With `dry_run`, it cancels nothing and returns the jobs that it would.
        """
        conditions = v1.JobFilter(
            labels=labels if job_ids else not_empty("labels", labels),
            owners=chosen("owners", owners),
            nodes=chosen("nodes", nodes),
            node_set=not_empty("node_set", node_set),
            older_than=older_than,
            states=None if states is None else not_empty("states", list(states)),
            all=all,
        )
        if bool(job_ids) == bool(conditions.ListFields()):
            raise ValueError("give either job ids, or conditions such as labels, or all=True")
        request = v1.CancelJobsRequest(
            job_ids=job_ids, reason=reason, stop_policy=stop_policy, dry_run=dry_run
        )
        # An older server ignores a filter, and would cancel all that matches a selector beside it.
        if conditions == v1.JobFilter(labels=labels):
            request.label_selector.update(conditions.labels)
        else:
            request.filter.CopyFrom(conditions)
        if grace is not None:
            request.stop_policy.grace.CopyFrom(to_duration(grace))
        patience = Patience(timeout)
        route = self._route(patience)
        if dry_run:
            return patience.retry(lambda: preview(route, request))
        return Cancel(route, request).carry_out(patience)

    def confirm_gone(self, job_id: str, reason: str, *, overrule_hooks: bool = False) -> v1.Job:
        """Records your word that what cannot be checked is gone. `reason` says how you know."""
        request = v1.ConfirmGoneRequest(job_id=job_id, reason=reason, overrule_hooks=overrule_hooks)
        return self.stub(v1.JobServiceStub).ConfirmGone(request).job

    def signal(self, job_id: str, signal: str) -> v1.SignalJobResponse:
        """Sends a signal such as "USR1", once, to the job's processes that handle it.

        The job goes on. Each of the `results` has a node's count, and its error if there was one.
        """
        request = v1.SignalJobRequest(job_id=job_id, signal=signal)
        return self.stub(v1.JobServiceStub).SignalJob(request)

    def wait(self, job_id: str, *, timeout: Seconds) -> v1.Job:
        """Returns the job in its final state. `timeout` may be math.inf.

        At the timeout it raises WaitTimeout if the job simply runs on, and NotGone if the job is
        being cancelled or has a part that is unreachable or stuck.
        """
        patience = Patience(timeout)
        route = self._route(patience)
        job = self._remember(patience.retry(lambda: route.get(job_id)))
        while not is_final(job):
            if not patience.left():
                raise WaitTimeout([job]) if is_healthy(job) else NotGone([job])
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
        nodes: Names | None = None,
        owners: Names | None = None,
        older_than: Seconds | None = None,
    ) -> list[v1.Job]:
        """Returns the jobs that meet every condition, without their parts."""
        request = v1.ListJobsRequest(
            states=states, label_selector=labels, node_set=node_set, node=node
        )
        more = v1.JobFilter(
            nodes=chosen("nodes", nodes), owners=chosen("owners", owners), older_than=older_than
        )
        if more.ListFields():
            request.filter.CopyFrom(more)
        found = pages(self.stub(v1.JobServiceStub).ListJobs, request)
        return [job for page in found for job in page.jobs]


def _start_timeout(spec: v1.JobSpec | None, given: Seconds | None) -> Seconds | None:
    """An attempt may have to outwait the ladder of the one before it. None is the client's own."""
    is_attempt = spec is not None and spec.HasField("attempt")
    return LADDER_TIMEOUT if given is None and is_attempt else given
