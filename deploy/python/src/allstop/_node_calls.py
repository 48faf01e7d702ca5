from collections.abc import Iterable

from allstop import v1
from allstop._arguments import Names, chosen, names
from allstop._errors import NotFree, is_free
from allstop._job_calls import LADDER_TIMEOUT, JobCalls
from allstop._session import pages
from allstop._times import Seconds


class NodeCalls(JobCalls):
    """The methods that look at nodes and clear them."""

    def list_nodes(self, *, node_set: str = "") -> list[v1.Node]:
        """Returns the nodes of one set or of all, and remembers where their agents are."""
        request = v1.ListNodesRequest(node_set=node_set)
        found = pages(self.stub(v1.NodeServiceStub).ListNodes, request)
        nodes = [node for page in found for node in page.nodes]
        addresses: dict[str, list[str]] = {}
        for node in sorted(nodes, key=lambda node: not node.connected):
            addresses.setdefault(node.node_set, []).append(node.agent_address)
        self._book.remember(addresses, all_sets=not node_set)
        return nodes

    def list_holders(
        self, *, nodes: Names | None = None, node_set: str = "", devices: Names | None = None
    ) -> v1.ListHoldersResponse:
        """Returns the processes that hold GPUs, or the files in `devices`.

        A node that is among the answer's `errors` may have more, and must not be taken for free.
        """
        request = v1.ListHoldersRequest(
            nodes=chosen("nodes", nodes), node_set=node_set, device_paths=chosen("devices", devices)
        )
        whole = v1.ListHoldersResponse()
        for page in pages(self.stub(v1.NodeServiceStub).ListHolders, request):
            whole.holders.extend(page.holders)
            whole.errors.update(page.errors)
        return whole

    def free_gpus(
        self,
        nodes: Names,
        *,
        gpu_ids: Names | None = None,
        only: Iterable[v1.Holder] | None = None,
        dry_run: bool = False,
        reason: str = "",
        stop_policy: v1.StopPolicy | None = None,
        timeout: Seconds = LADDER_TIMEOUT,
    ) -> list[v1.FreeGpusResponse.Result]:
        """Ends the processes that hold GPUs and belong to no job, and returns each node's result.

        Raises NotFree unless every node is FREE, except in a `dry_run`, which only looks. `only`
        limits it to these strays of a dry run.
        """
        strays = None if only is None else list(only)
        request = v1.FreeGpusRequest(
            nodes=names(nodes),
            gpu_ids=chosen("gpu_ids", gpu_ids),
            only=strays,
            # The API would take an empty list for all strays, even those that have come since.
            dry_run=dry_run or strays == [],
            reason=reason,
            stop_policy=stop_policy,
        )
        results = list(self.stub(v1.NodeServiceStub).FreeGpus(request, timeout).results)
        if dry_run or (results and all(map(is_free, results))):
            return results
        raise NotFree(results)

    def drain(
        self,
        nodes: Names,
        reason: str,
        *,
        cancel: bool = False,
        grace: Seconds | None = None,
        timeout: Seconds = LADDER_TIMEOUT,
    ) -> list[v1.Node]:
        """Keeps new jobs off nodes until `resume`, and returns the nodes as they were just then.

        With `cancel`, it goes on to cancel the jobs that have a part there, on all of their nodes.
        `grace`, `timeout` and NotGone are those of that cancel.
        """
        request = v1.DrainNodesRequest(nodes=names(nodes), reason=reason)
        drained = list(self.stub(v1.NodeServiceStub).DrainNodes(request).nodes)
        if cancel:
            self.cancel(nodes=request.nodes, reason=reason, grace=grace, timeout=timeout)
        return drained

    def resume(self, nodes: Names, reason: str = "") -> list[v1.Node]:
        """Lets drained nodes take jobs again."""
        request = v1.ResumeNodesRequest(nodes=names(nodes), reason=reason)
        return list(self.stub(v1.NodeServiceStub).ResumeNodes(request).nodes)

    def confirm_off(self, node: str, reason: str) -> v1.Node:
        """Records your word that a silent node no longer exists. `reason` says how you know."""
        request = v1.ConfirmNodeOffRequest(node=node, reason=reason)
        return self.stub(v1.NodeServiceStub).ConfirmNodeOff(request).node

    def take_over(self, nodes: Names, reason: str = "") -> None:
        """Lets agents of a head with another store follow this one, which adopts their jobs."""
        request = v1.TakeOverNodesRequest(nodes=names(nodes), reason=reason)
        self.stub(v1.NodeServiceStub).TakeOverNodes(request)
