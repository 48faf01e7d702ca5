#include "head/core/messages.h"

#include "common/model/outcome.h"
#include "common/tls/principal.h"
#include "head/core/epochs.h"

namespace allstop::head {
namespace {

// Rosters cost the square of a set's size.
constexpr size_t kLargestRoster = 2000;

// Until then the part is only reserved, and its agent knows nothing of it.
bool IsAskedFor(const Job& job, const Part& part) {
  if (job.record.adopted()) return true;
  return job.record.admitted() ? !part.record.admission_id().empty()
                               : job.record.job().has_command();
}

// An agent that has lost its record of a part knows no more of the job than its id.
bool IsForgotten(const State& state, const Part& part) {
  const std::string& given_to = part.record.incarnation().state_id();
  const auto& checks = part.record.part().receipt().checks();
  return (!given_to.empty() &&
          given_to != state.nodes.at(part.node()).record.incarnation().state_id()) ||
         std::ranges::any_of(checks, [](const auto& check) { return check.resource() == "boot"; });
}

// Whether the agent would have a record, had the job ever reached its node.
bool WouldRemember(const Node& node, const Job& job) {
  if (node.newcomer) return false;
  return !node.record.has_first_welcome_time() ||
         FromProto(node.record.first_welcome_time()) < FromProto(job.record.job().create_time());
}

bool IsKnownToAgents(const State& state, const Job& job) {
  return std::ranges::any_of(job.parts, [&](const auto& named) {
    const Part& part = named.second;
    return !IsGone(part.record.part().outcome()) && IsAskedFor(job, part) &&
           !IsForgotten(state, part);
  });
}

wire::Roster MakeRoster(const State& state, const NodeSet& set) {
  wire::Roster roster;
  roster.set_node_set(set.name());
  roster.set_withheld(set.nodes.size() > kLargestRoster);
  for (auto keys = state.keys.lower_bound("client/");
       keys != state.keys.end() && keys->first.starts_with("client/"); ++keys) {
    if (RevokesAny(keys->second)) *roster.add_revocations() = keys->second;
  }
  if (roster.withheld()) return roster;
  roster.mutable_left_behind()->Add(set.left_behind.begin(), set.left_behind.end());
  for (const std::string& name : set.nodes) {
    (*roster.mutable_addresses())[name] = state.nodes.at(name).record.address();
    const wire::KeyRecord* keys = Find(state.keys, "node/" + name);
    if (keys != nullptr && RevokesAny(*keys)) *roster.add_revocations() = *keys;
  }
  return roster;
}

int CountSetsWithAgents(const State& state) {
  const auto has_called = [&](const std::string& name) {
    return !state.nodes.at(name).record.address().empty();
  };
  return static_cast<int>(std::ranges::count_if(state.sets, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.nodes, has_called);
  }));
}

bool HeaderHasGrown(const Job& job) {
  return job.spec().num_nodes() > 1 || !job.record.job().off_node_parts().empty();
}

wire::PartStart MakeStart(const Job& job, const Part& part) {
  wire::PartStart start;
  *start.mutable_job() = HeaderOf(job);
  *start.mutable_command() = job.record.job().command();
  start.set_rank(part.record.part().rank());
  start.set_num_nodes(std::max(job.spec().num_nodes(), static_cast<int>(job.parts.size())));
  start.set_admission_id(part.record.admission_id());
  return start;
}

}  // namespace

wire::LinkResponse& Send(State& state, LinkId link) {
  return state.effects.sends.emplace_back(link, wire::LinkResponse()).second;
}

void CloseLink(State& state, Node& node, const absl::Status& why) {
  if (node.link == 0) return;
  state.effects.closes.emplace_back(node.link, why);
  state.links.erase(std::exchange(node.link, 0));
}

void Dismiss(State& state, LinkId link, const std::string& node) {
  wire::Dismissal& dismissal = *Send(state, link).mutable_dismissal();
  dismissal.set_store_id(state.record.store_id());
  dismissal.set_epoch(ShownEpoch(state));
  state.effects.closes.emplace_back(
      link, Refused(node, " is in no node set; add it with `allstop set create` or `set update`"));
  state.links.erase(link);
}

std::optional<wire::Cancel> CancelFor(const Job& job, const Part& part) {
  wire::Cancel cancel;
  if (job.record.job().has_cancel_policy()) {
    *cancel.mutable_cause() = job.record.job().cause();
    *cancel.mutable_policy() = job.record.job().cancel_policy();
  } else if (part.record.part().has_lost()) {
    *cancel.mutable_cause() = part.record.part().lost();
    *cancel.mutable_policy() = job.spec().stop_policy();
  } else {
    return std::nullopt;
  }
  return cancel;
}

std::optional<wire::PartOrder> OrderFor(const State& state, const Job& job, const Part& part) {
  wire::PartOrder order;
  order.set_job_id(job.id());
  if (part.record.has_incarnation()) {
    *order.mutable_incarnation() = part.record.incarnation();
  } else if (const Node& node = state.nodes.at(part.node()); WouldRemember(node, job)) {
    *order.mutable_incarnation() = node.record.incarnation();
  }
  if (HeaderHasGrown(job)) *order.mutable_job() = HeaderOf(job);
  order.set_started(part.record.part().receipt().has_start_time());
  order.set_beyond_cgroup(job.record.admitted() || job.spec().num_nodes() > 0 ||
                          !part.record.part().receipt().resources().empty());
  if (const std::optional<wire::Cancel> cancel = CancelFor(job, part)) {
    *order.mutable_cancel() = *cancel;
  } else if (!job.record.adopted() && !part.record.part().receipt().has_start_time()) {
    if (!IsAskedFor(job, part) || !state.journal.Stored(job.start_revision)) return std::nullopt;
    *order.mutable_start() = MakeStart(job, part);
  }
  return order;
}

void SendOrder(State& state, const Job& job, const Part& part) {
  if (IsGone(part.record.part().outcome())) return;
  const LinkId link = state.nodes.at(part.node()).link;
  if (link == 0) return;
  if (std::optional<wire::PartOrder> order = OrderFor(state, job, part)) {
    *Send(state, link).mutable_order() = *std::move(order);
  }
}

wire::JobHeader HeaderOf(const Job& job) {
  const v1::Job& stored = job.record.job();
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

void SendHeaders(State& state, const Job& job) {
  for (const auto& [node, part] : job.parts) SendOrder(state, job, part);
}

void NoteJobsBeyondAgents(State& state) {
  std::map<std::string, std::vector<std::string>> left_behind;
  std::set<std::string> with_unknown_job;
  for (const auto& [id, job] : state.jobs.at_hand()) {
    const v1::Job& stored = job.record.job();
    if (IsFinal(stored.state())) continue;
    const bool known = IsKnownToAgents(state, job);
    if (!known) with_unknown_job.insert(stored.node_set());
    // Until its next node joins, no agent hears of what is attached to such a job.
    const bool between_parts = !known && AwaitsNodes(job.spec(), job.parts.size());
    const auto is_left_behind = [&](const v1::OffNodePart& part) {
      return !IsGone(part.outcome()) && (between_parts || !part.former_node().empty());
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

wire::Renewal MakeRenewal(const State& state, const NodeSet& set, Node& node) {
  wire::Renewal renewal;
  *renewal.mutable_echo() = node.heartbeat.sent_at();
  *renewal.mutable_policy() = set.policy();
  renewal.set_armed(set.armed());
  renewal.set_instance_id(node.record.instance_id());
  if (set.hold_end > state.boot) *renewal.mutable_hold() = ToProto(set.hold_end - state.boot);
  renewal.set_terms_version(set.record.terms_version());
  renewal.set_node_set_count(CountSetsWithAgents(state));
  renewal.set_head_holds_work(!state.settings.clusters.empty() || set.has_job_unknown_to_agents ||
                              !set.left_behind.empty());
  if (std::exchange(node.roster_sent, set.roster_version) != set.roster_version) {
    *renewal.mutable_roster() = MakeRoster(state, set);
  }
  return renewal;
}

void SendRenewals(State& state, const NodeSet& set) {
  for (const std::string& name : set.nodes) {
    Node& node = state.nodes.at(name);
    if (node.link != 0) *Send(state, node.link).mutable_renewal() = MakeRenewal(state, set, node);
  }
}

}  // namespace allstop::head
