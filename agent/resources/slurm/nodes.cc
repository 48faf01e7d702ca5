#include "agent/resources/slurm/nodes.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "agent/resources/shared/stamps.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

using Allocation = wire::StepsMemory::Allocation;

// MUNGE refuses the messages of a machine whose clock is further off than this.
constexpr absl::Duration kLargestSkew = absl::Minutes(5);

// The reason's date is that of the node's first such task, so it cannot rule out a later one.
bool HasUnkillableTask(const SlurmNode& node) {
  return absl::StrContains(node.reason, "Kill task failed");
}

bool IsLost(const SlurmNode& node) { return node.lost || HasUnkillableTask(node); }

// A node's failure ends or requeues the job. One with --no-kill runs on without that node.
bool MayHaveLostNode(const SlurmJob& job, const std::string& first_nodes) {
  return job.state == "NODE_FAIL" || job.state == "COMPLETING" || job.state == "PENDING" ||
         (!first_nodes.empty() && job.nodes != first_nodes);
}

}  // namespace

void SlurmNodes::Remember(const std::string& ranges) {
  if (!ranges.empty() && std::ranges::count(memory_.nodes(), ranges) == 0) {
    memory_.add_nodes(Printable(ranges));
  }
}

absl::Status SlurmNodes::RememberThoseLostWithin(absl::Duration time) {
  const auto nodes = slurm_.NodesOutSince(absl::Now() - time - kLargestSkew);
  if (absl::IsPermissionDenied(nodes.status())) {
    memory_.set_doubt("Slurm may have purged a job before Allstop saw it");
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(nodes.status());
  for (const SlurmNode& node : *nodes) {
    if (IsLost(node)) Remember(node.name);
  }
  return absl::OkStatus();
}

bool SlurmNodes::EndedWell(const SlurmJob& job) const {
  const auto known = std::ranges::find(memory_.allocations(), job.id, &Allocation::job_id);
  return known != memory_.allocations().end() && known->ended_well();
}

std::string SlurmNodes::FirstNodesOf(const SlurmJob& job, const std::string& otherwise) const {
  const auto known = std::ranges::find(memory_.allocations(), job.id, &Allocation::job_id);
  return known == memory_.allocations().end() ? otherwise : known->nodes();
}

void SlurmNodes::FollowOwnJobs(const std::vector<SlurmJob>& jobs, bool judge) {
  for (const SlurmJob& job : jobs) {
    // A job that is completing lists only the nodes that it still waits for.
    if (job.nodes.empty() || job.state == "COMPLETING") continue;
    if (const std::string first = FirstNodesOf(job); !first.empty()) {
      if (first != job.nodes) Remember(job.nodes);  // It has been requeued, or has shrunk.
      continue;
    }
    Allocation& added = *memory_.add_allocations();
    added.set_job_id(Printable(job.id));
    added.set_nodes(Printable(job.nodes));
  }
  Repeated<Allocation> listed;
  std::vector<Allocation*> over;
  std::vector<SlurmJob> unjudged;
  for (const Allocation& known : memory_.allocations()) {
    const auto job = std::ranges::find(jobs, known.job_id(), &SlurmJob::id);
    if (job != jobs.end()) {
      Allocation& kept = *listed.Add() = known;
      if (!job->IsOver() || known.ended_well() || MayHaveLostNode(*job, known.nodes())) continue;
      over.push_back(&kept);
      unjudged.push_back(*job);
    } else if (!known.ended_well()) {
      Remember(known.nodes());
      memory_.set_doubt("job " + known.job_id() + " was not seen to end with all of its nodes");
    }
  }
  if (judge) {
    absl::Status status = CheckWholeJobs(unjudged);
    if (absl::IsPermissionDenied(status)) status = CheckInService(unjudged);
    for (Allocation* one : over) one->set_ended_well(status.ok());
  }
  memory_.mutable_allocations()->Swap(&listed);
}

absl::Status SlurmNodes::Check(const std::vector<SlurmJob>& jobs, const std::string& allocated) {
  absl::Status unnamed;
  const bool purged = jobs.empty() && !allocated.empty();
  if (purged) Remember(allocated);
  std::vector<SlurmJob> whole;
  for (const SlurmJob& job : jobs) {
    const std::string first = FirstNodesOf(job, allocated);
    if (job.state == "COMPLETING" && job.reason == "NodeDown" && first.empty()) {
      unnamed = Refused("job ", job.alias, " has lost a node, and Slurm has yet to say which");
    }
    if (MayHaveLostNode(job, first)) {
      Remember(job.nodes);
      Remember(first);
    } else if (!job.nodes.empty() && std::ranges::count(memory_.nodes(), job.nodes) == 0) {
      whole.push_back(job);
    }
  }
  absl::Status status = CheckNoneIs(IsLost, {memory_.nodes().begin(), memory_.nodes().end()});
  if (status.ok()) status = CheckWholeJobs(whole);
  // A doubt that names no node at all can only have come from sinfo's refusal.
  if (absl::IsPermissionDenied(status) || (memory_.nodes().empty() && !memory_.doubt().empty())) {
    return CheckPrivateNodes(jobs, purged);
  }
  return status.ok() ? unnamed : status;
}

// Slurm may have given up on a task or a node of a job that it lists with all of its nodes.
absl::Status SlurmNodes::CheckWholeJobs(const std::vector<SlurmJob>& jobs) const {
  Argv cut_short;
  Argv others;
  for (const SlurmJob& job : jobs) {
    // A job that ends before its tasks stays whole even if a node fails to answer, and is marked
    // down.
    const bool waited = made_by_srun_ && job.state == "COMPLETED";
    (job.IsOver() && !waited && !EndedWell(job) ? cut_short : others).push_back(job.nodes);
  }
  RETURN_IF_ERROR(CheckNoneIs(IsLost, cut_short));
  return CheckNoneIs(HasUnkillableTask, others);
}

absl::Status SlurmNodes::CheckInService(const std::vector<SlurmJob>& jobs) const {
  std::set<std::string> asked;
  for (const SlurmJob& job : jobs) {
    if (job.nodes.empty() || EndedWell(job) || !asked.insert(job.nodes).second) continue;
    RETURN_IF_ERROR(slurm_.CheckInService(job));
  }
  return absl::OkStatus();
}

absl::Status SlurmNodes::CheckNoneIs(bool (*given_up)(const SlurmNode&), const Argv& ranges) const {
  if (ranges.empty()) return absl::OkStatus();
  const std::set<std::string> distinct(ranges.begin(), ranges.end());
  const std::string asked = absl::StrJoin(distinct, ",");
  ASSIGN_OR_RETURN(const std::vector<SlurmNode> nodes, slurm_.Nodes(asked));
  std::set<std::string> listed;
  for (const SlurmNode& node : nodes) {
    if (given_up(node)) {
      return Refused("Slurm has given up on ", node.name, ", where tasks may still run: it is ",
                     node.state, " (", node.reason, ")");
    }
    listed.insert(node.name);
  }
  // Only nodes that may have been lost have to show that they are not. sinfo leaves out those that
  // are in no partition.
  if (given_up != IsLost) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Argv names, slurm_.HostNames(asked));
  for (const std::string& name : names) {
    if (!listed.contains(name)) {
      return Refused("Slurm no longer lists ", name, ", where tasks may still run");
    }
  }
  return absl::OkStatus();
}

// A user who may not see the nodes can still see what giving up on one does. A node that goes down
// fails its jobs, requeues them, or is taken out of them. A task that outlives SIGKILL keeps its
// step listed for the whole of UnkillableStepTimeout. Either may also have happened where nobody
// saw it, but then the node is out of service.
absl::Status SlurmNodes::CheckPrivateNodes(const std::vector<SlurmJob>& jobs, bool purged) {
  if (!memory_.doubt().empty()) return Doubt(memory_.doubt());
  if (purged) return Doubt("Slurm has forgotten how the allocation ended");
  Argv kept;
  for (const SlurmJob& job : jobs) {
    const std::string first = FirstNodesOf(job, job.nodes);
    if (job.state == "NODE_FAIL" || job.reason == "NodeDown" ||
        (job.IsOver() && job.nodes != first)) {
      return Doubt("job " + job.alias + " has lost a node");
    }
    if (job.state == "PENDING" || (job.state == "COMPLETING" && job.reason == "BeginTime")) {
      return Doubt("job " + job.alias + " has been requeued");
    }
    if (!job.IsOver() && job.state != "COMPLETING") kept.push_back(job.nodes);
  }
  if (!kept.empty()) {
    ASSIGN_OR_RETURN(const Argv has, slurm_.HostNames(absl::StrJoin(kept, ",")));
    ASSIGN_OR_RETURN(const Argv had, slurm_.HostNames(absl::StrJoin(memory_.nodes(), ",")));
    for (const std::string& node : had) {
      if (std::ranges::count(has, node) == 0) return Doubt("the allocation has lost " + node);
    }
  }
  if (memory_.dying_time() != 0) {
    ASSIGN_OR_RETURN(const absl::Duration patience, slurm_.Setting("UnkillableStepTimeout"));
    // The node's clock started a little before the look that set `dying_time`.
    if (Since(memory_.dying_time()) >= patience * 0.8) {
      return Doubt("the step took so long to end that Slurm may have given up on a task");
    }
  }
  const absl::Status status = CheckInService(jobs);
  return absl::IsDataLoss(status) ? Doubt(MessageOf(status)) : status;
}

absl::Status SlurmNodes::Doubt(const std::string& why) {
  memory_.set_doubt(Printable(why));
  return absl::DataLossError(why +
                             ", so tasks may still run, and this user may not see Slurm's nodes");
}

}  // namespace allstop::resources
