from collections.abc import Iterable

from allstop import v1
from allstop._arguments import Names, chosen, names
from allstop._session import Session, pages
from allstop._times import Seconds, to_seconds


class SetCalls(Session):
    """The methods that define node sets and operate their fallback."""

    def create_node_set(
        self,
        name: str,
        nodes: str | Iterable[str | v1.Member] = (),
        *,
        provider: str = "",
        policy: v1.FallbackPolicy | None = None,
    ) -> v1.NodeSet:
        """Creates a set. A node whose instance has an id of its own is given as a v1.Member."""
        node_set = v1.NodeSet(name=name, members=_members(nodes), provider=provider, policy=policy)
        request = v1.CreateNodeSetRequest(node_set=node_set)
        return self.stub(v1.NodeServiceStub).CreateNodeSet(request).node_set

    def get_node_set(self, name: str) -> v1.NodeSet:
        """Returns a set, with the defaults of its policy filled in."""
        return self.stub(v1.NodeServiceStub).GetNodeSet(v1.GetNodeSetRequest(name=name)).node_set

    def list_node_sets(self) -> list[v1.NodeSet]:
        """Returns all sets, in order of name."""
        found = pages(self.stub(v1.NodeServiceStub).ListNodeSets, v1.ListNodeSetsRequest())
        return [node_set for page in found for node_set in page.node_sets]

    def update_node_set(
        self, name: str, *, provider: str | None = None, policy: v1.FallbackPolicy | None = None
    ) -> v1.NodeSet:
        """Changes the fields that `policy` sets, and the provider, which "" removes."""
        request = v1.UpdateNodeSetRequest(name=name, provider=provider, policy=policy)
        return self.stub(v1.NodeServiceStub).UpdateNodeSet(request).node_set

    def delete_node_set(self, name: str) -> None:
        """Deletes a set that has no unfinished job and no pending fence."""
        self.stub(v1.NodeServiceStub).DeleteNodeSet(v1.DeleteNodeSetRequest(name=name))

    def add_nodes(self, node_set: str, nodes: str | Iterable[str | v1.Member]) -> v1.NodeSet:
        """Adds nodes to a set, or changes the instance ids of idle members."""
        request = v1.AddNodesRequest(node_set=node_set, members=_members(nodes))
        return self.stub(v1.NodeServiceStub).AddNodes(request).node_set

    def remove_nodes(self, node_set: str, nodes: Names) -> v1.NodeSet:
        """Takes idle nodes out of a set."""
        request = v1.RemoveNodesRequest(node_set=node_set, nodes=names(nodes))
        return self.stub(v1.NodeServiceStub).RemoveNodes(request).node_set

    def hold(self, node_set: str, duration: Seconds, reason: str = "") -> v1.HoldNodeSetResponse:
        """Extends a set's leases for planned downtime. Zero ends a hold.

        The answer's `unconfirmed_nodes` may still have their old lease.
        """
        request = v1.HoldNodeSetRequest(name=node_set, duration=duration, reason=reason)
        return self.stub(v1.NodeServiceStub).HoldNodeSet(request)

    def fence(
        self,
        node_set: str,
        *,
        nodes: Names | None = None,
        action: v1.FallbackPolicy.Action = v1.FallbackPolicy.ACTION_UNSPECIFIED,
        reason: str = "",
        dry_run: bool = False,
        timeout: Seconds = 120,
    ) -> v1.FenceNodeSetResponse:
        """Cancels the jobs on a set's nodes, or on `nodes` of it, and powers those off.

        Returns when the provider confirms that, or at the timeout with the state so far. A node is
        off only if its `power` says so, and the head keeps at those with `fence_pending`.
        """
        request = v1.FenceNodeSetRequest(
            name=node_set,
            nodes=chosen("nodes", nodes),
            action=action,
            reason=reason,
            dry_run=dry_run,
            timeout=timeout,
        )
        limit = to_seconds(timeout) + to_seconds(self._timeout)
        return self.stub(v1.NodeServiceStub).FenceNodeSet(request, limit)

    def resume_fencing(self, reason: str = "") -> list[str]:
        """Lets a head that has reached its limit fence again. Returns the sets that waited."""
        request = v1.ResumeFencingRequest(reason=reason)
        return list(self.stub(v1.NodeServiceStub).ResumeFencing(request).node_sets)

    def diagnose(self, *, node_set: str = "") -> v1.DiagnoseResponse:
        """Checks, without harm, all that the fallback of one set or of every set will need."""
        return self.stub(v1.NodeServiceStub).Diagnose(v1.DiagnoseRequest(node_set=node_set))


def _members(nodes: str | Iterable[str | v1.Member]) -> list[v1.Member]:
    given = [nodes] if isinstance(nodes, str) else nodes
    return [v1.Member(name=node) if isinstance(node, str) else node for node in given]
