#include "head/core/jobs/orders.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "common/base/find.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/second_look.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// An agent takes messages of up to 64 MiB, and one that cannot be welcomed loses all of its jobs.
constexpr size_t kWelcomeBytes = size_t{16} << 20;

// The head has learnt of the part from an agent, and so must not order its start.
bool IsRecovered(const Job& job, const Part& part) {
  return job.record->recovered() ||
         (part.record->generation() > 0 && part.record->admission_id().empty());
}

// Until it is asked for, a part is only reserved, and its agent knows nothing of it.
bool IsAskedFor(const Job& job, const Part& part) {
  if (IsRecovered(job, part)) return true;
  return job.record->admitted() ? !part.record->admission_id().empty()
                                : job.record->job().has_command();
}

// An agent that has lost its record of a part knows no more of the job than its id.
bool IsForgotten(const JobState& state, const Part& part) {
  const std::string& given_to = part.record->incarnation().state_id();
  return (!given_to.empty() &&
          given_to != state.nodes.at(part.node()).record->incarnation().state_id()) ||
         HasBootCheck(part.status().receipt());
}

bool IsKnownToAgents(const JobState& state, const Job& job) {
  return std::ranges::any_of(job.parts, [&](const auto& named) {
    const Part& part = named.second;
    return !IsGone(part.status().outcome()) && IsAskedFor(job, part) && !IsForgotten(state, part) &&
           !AwaitsSecondLook(part.status());
  });
}

// No agent has an open part that could take a new header, and yet the job may go on. So only the
// set's roster can tell agents of what is attached to it.
bool IsOnlyOnRoster(const JobState& state, const Job& job) {
  const auto is_of_a_node = [](const v1::OffNodePart& part) { return !part.former_node().empty(); };
  return !IsKnownToAgents(state, job) &&
         (AwaitsNodes(job.spec(), job.parts.size()) ||
          std::ranges::any_of(job.record->job().off_node_parts(), is_of_a_node));
}

bool HeaderHasGrown(const Job& job) {
  return job.spec().num_nodes() > 1 || !job.record->job().off_node_parts().empty();
}

// A node's name need not resolve, but its agent's address is one that its peers use.
std::string HostOfFirstNode(const JobState& state, const Job& job) {
  const Node* node = Find(state.nodes, job.first_node);
  if (node == nullptr) return job.first_node;
  const absl::StatusOr<Address> address = Address::Parse(node->record->address());
  if (!address.ok()) return job.first_node;
  return std::string(absl::StripSuffix(absl::StripPrefix(address->host, "["), "]"));
}

wire::PartStart MakeStart(const JobState& state, const Job& job, const Part& part) {
  wire::PartStart start;
  *start.mutable_job() = HeaderOf(job);
  // What the command names, and its secrets, are not for a part with only remote commands.
  if (part.record->generation() == 0) *start.mutable_command() = job.record->job().command();
  start.set_rank(part.status().rank());
  start.set_rank0_host(HostOfFirstNode(state, job));
  start.set_num_nodes(NumNodesOf(job));
  start.set_admission_id(part.record->admission_id());
  return start;
}

}  // namespace

std::optional<wire::Cancel> CancelFor(const Job& job, const Part& part) {
  wire::Cancel cancel;
  if (job.record->job().has_cancel_policy()) {
    *cancel.mutable_cause() = job.record->job().cause();
    *cancel.mutable_policy() = job.record->job().cancel_policy();
  } else if (part.status().has_lost()) {
    *cancel.mutable_cause() = part.status().lost();
    *cancel.mutable_policy() = job.spec().stop_policy();
  } else if (job.record->job().has_cause() &&
             (part.record->has_remote_commands() || AwaitsSecondLook(part.status()))) {
    // Remote commands last until the job's own have all ended.
    *cancel.mutable_cause() = job.record->job().cause();
    *cancel.mutable_policy() = job.spec().stop_policy();
  } else {
    return std::nullopt;
  }
  return cancel;
}

std::optional<wire::PartOrder> OrderFor(const JobState& state, const Job& job, const Part& part) {
  wire::PartOrder order;
  order.set_job_id(job.id());
  if (part.record->has_incarnation()) {
    *order.mutable_incarnation() = part.record->incarnation();
  } else if (const Node& node = state.nodes.at(part.node());
             WouldRemember(node, FromProto(job.record->job().create_time()))) {
    *order.mutable_incarnation() = node.record->incarnation();
  }
  if (HeaderHasGrown(job)) *order.mutable_job() = HeaderOf(job);
  order.set_started(part.status().receipt().has_start_time());
  order.set_second_look(AwaitsSecondLook(part.status()));
  order.set_generation(part.record->generation());
  order.set_beyond_cgroup(job.record->admitted() || part.record->has_remote_commands() ||
                          job.spec().num_nodes() > 0 ||
                          !part.status().receipt().resources().empty());
  if (const std::optional<wire::Cancel> cancel = CancelFor(job, part)) {
    *order.mutable_cancel() = *cancel;
  } else if (!IsRecovered(job, part) && !part.status().receipt().has_start_time()) {
    if (!IsAskedFor(job, part) || !state.journal.Stored(job.start_revision)) return std::nullopt;
    *order.mutable_start() = MakeStart(state, job, part);
  }
  return order;
}

void SendOrder(JobState& state, const Job& job, const Part& part) {
  if (IsGone(part.status().outcome())) return;
  const LinkId link = state.nodes.at(part.node()).link;
  if (link == 0) return;
  if (std::optional<wire::PartOrder> order = OrderFor(state, job, part)) {
    *Send(state, link).mutable_order() = *std::move(order);
  }
}

void OrderLeftoverStopped(JobState& state, const Node& node, const std::string& job_id,
                          const std::string& why) {
  wire::PartOrder& order = *Send(state, node.link).mutable_order();
  order.set_job_id(job_id);
  *order.mutable_cancel()->mutable_cause() =
      MakeCause(v1::Cause::NODE_LOST, node.name(), "it is a part " + why, state.wall);
}

wire::JobHeader HeaderOf(const Job& job) {
  const v1::Job& stored = job.record->job();
  wire::JobHeader header;
  *header.mutable_spec() = stored.spec();
  header.set_owner(stored.owner());
  header.set_node_set(stored.node_set());
  *header.mutable_create_time() = stored.create_time();
  for (const v1::OffNodePart& part : stored.off_node_parts()) {
    if (part.former_node().empty()) *header.add_head_resources() = part.resource();
  }
  return header;
}

void SendHeaders(JobState& state, const Job& job) {
  for (const auto& [node, part] : job.parts) SendOrder(state, job, part);
}

std::vector<std::string> WitnessesOf(const JobState& state, const Job& job) {
  std::vector<std::string> nodes;
  const NodeSet* set = Find(state.sets, job.record->job().node_set());
  if (set != nullptr && IsOnlyOnRoster(state, job)) {
    for (const std::string& name : set->nodes) {
      if (state.nodes.at(name).record->has_incarnation()) nodes.push_back(name);
    }
    return nodes;
  }
  for (const auto& [name, part] : job.parts) {
    if (!IsGone(part.status().outcome()) && IsAskedFor(job, part)) nodes.push_back(name);
  }
  return nodes;
}

// A welcome has to name every part that may have started in an earlier life of the agent. But
// commands and headers can follow it, since the agent starts nothing until a later renewal.
void SendWelcome(JobState& state, const Node& node, wire::Welcome welcome) {
  std::vector<wire::PartOrder> following;
  size_t bytes = 0;
  for (const std::string& id : node.open_jobs) {
    const Job& job = state.jobs.at(id);
    std::optional<wire::PartOrder> order = OrderFor(state, job, job.parts.at(node.name()));
    if (!order) continue;
    bytes += order->ByteSizeLong();
    if (bytes > kWelcomeBytes) {
      if (order->has_start() || order->has_job()) following.push_back(*order);
      if (order->has_start() && SameLife(order->incarnation(), node.record->incarnation()))
        continue;
      order->clear_start();
      order->clear_job();
      if (order->has_cancel()) order->mutable_cancel()->mutable_cause()->clear_reason();
    }
    *welcome.add_orders() = *std::move(order);
  }
  *Send(state, node.link).mutable_welcome() = std::move(welcome);
  for (wire::PartOrder& order : following)
    *Send(state, node.link).mutable_order() = std::move(order);
}

void NoteJobsBeyondAgents(JobState& state) {
  std::map<std::string, std::vector<std::string>> left_behind;
  std::set<std::string> with_unknown_job;
  for (const auto& [id, job] : state.jobs.open()) {
    const v1::Job& stored = job.record->job();
    if (IsFinal(stored.state())) continue;
    if (!IsKnownToAgents(state, job)) with_unknown_job.insert(stored.node_set());
    const bool only_on_roster = !stored.off_node_parts().empty() && IsOnlyOnRoster(state, job);
    const auto is_left_behind = [&](const v1::OffNodePart& part) {
      return !IsGone(part.outcome()) && (only_on_roster || !part.former_node().empty());
    };
    if (std::ranges::any_of(stored.off_node_parts(), is_left_behind)) {
      left_behind[stored.node_set()].push_back(id);
    }
  }
  for (auto& [name, set] : state.sets) {
    set.has_job_unknown_to_agents = with_unknown_job.contains(name);
    if (set.left_behind != left_behind[name]) ++set.roster_version;
    set.left_behind = std::move(left_behind[name]);
  }
}

}  // namespace allstop::head
