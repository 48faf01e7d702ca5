#include "agent/daemon/core/keepers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/strays.h"
#include "agent/daemon/core/views.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"

namespace allstop::agent {
namespace {

using Kind = KeeperCommand::Kind;

// Replacing a keeper loses the command's exit status, so the agent is patient unless it matters.
constexpr absl::Duration kAnswerWhileRunning = absl::Seconds(30);
constexpr absl::Duration kAnswerWhileStopping = absl::Seconds(5);
constexpr absl::Duration kPingWhileStopping = absl::Seconds(1);
constexpr absl::Duration kLongestAttachBackoff = absl::Seconds(2);

wire::KeeperOrder MakeOrder(const State& state, const Part& part) {
  wire::KeeperOrder order;
  if (state.lease.lease()) *order.mutable_lease() = *state.lease.lease();
  // Only an orphan gets a keeper before it has a record. Without one, the next agent would not find
  // that keeper to renew its lease, so it must not be able to power the node off.
  const bool unrecorded = !part.report().has_job() && !state.journal.Stored(part.record.revision());
  if (unrecorded && order.has_lease()) order.mutable_lease()->set_armed(false);
  if (part.report().has_cancel()) {
    *order.mutable_stop() = StopPolicyOf(part);
    *order.mutable_cause() = part.report().cancel().cause();
  }
  order.set_off_node_noted(part.off_node_noted);
  order.set_has_workloads(!part.report().job().head_resources().empty());
  order.set_turn(part.keeper->turn);
  if (!state.lease.may_power_off()) return order;
  absl::Duration others_grace;
  for (const std::string& id : state.active) {
    const Part& other = state.parts.at(id);
    if (&other == &part || other.gone()) continue;
    others_grace = std::max(others_grace, FromProto(StopPolicyOf(other).grace()));
  }
  *order.mutable_others_grace() = ToProto(others_grace);
  return order;
}

wire::KeeperSetup& Command(State& state, const Part& part, Kind kind) {
  KeeperCommand& command = state.effects.keeper_commands.emplace_back();
  command.kind = kind;
  command.job_id = part.id();
  command.setup.set_rebooted(part.record->boot_id() != state.settings.boot_id);
  if (!command.setup.rebooted()) command.setup.set_cgroup(part.record->cgroup());
  if (part.record->uncontained()) command.subreaper = part.record->subreaper();
  return command.setup;
}

// Whether the part has resources, and all are beyond its node. A keeper that has lost the record
// lists them as blanks, and its check then says so.
bool HoldsNothingLocal(const v1::Receipt& receipt) {
  const auto says_so = [](const v1::Check& check) {
    return check.resource() == kResourcesCheck && check.never_seen();
  };
  const auto is_off_node = [](const v1::Resource& resource) {
    return resource.kind_case() != v1::Resource::KIND_NOT_SET && IsOffNode(resource);
  };
  return std::ranges::any_of(receipt.checks(), says_so) ||
         (!receipt.resources().empty() && std::ranges::all_of(receipt.resources(), is_off_node));
}

// A command that carries an order, and so has to be answered.
wire::KeeperSetup& Ask(State& state, Part& part, Kind kind) {
  KeeperWatch& keeper = *part.keeper;
  keeper.attached = true;
  keeper.order_owed = false;
  keeper.last_order = state.clock.now();
  keeper.turn = TurnOf(state, part);
  if (!keeper.asked_at) keeper.asked_at = state.clock.now();
  wire::KeeperSetup& setup = Command(state, part, kind);
  *setup.mutable_order() = MakeOrder(state, part);
  if (kind == Kind::kOrder) return setup;
  *setup.mutable_stop_policy() = StopPolicyOf(part);
  *setup.mutable_no_follow() = part.report().job().spec().no_follow();
  setup.set_gpu_watcher(GpuWatcherName(state));
  setup.set_store_id(state.record->store_id());
  setup.set_node_set(part.report().job().node_set());
  setup.set_only_remote_commands(part.report().generation() > 0);
  setup.set_has_remote_commands(part.report().has_remote_commands());
  setup.set_remote_cgroups(!CgroupRoot(state).empty());
  setup.set_was_ending(!setup.rebooted() && HasBegunToEnd(part.report().receipt()));
  setup.set_resource_count(part.report().receipt().resources_size());
  setup.set_resources_never_seen(part.record->resources_never_seen() ||
                                 HoldsNothingLocal(part.report().receipt()));
  (*setup.mutable_job_environment())["ALLSTOP_JOB_ID"] = part.id();
  (*setup.mutable_job_environment())["ALLSTOP_NODE"] = state.settings.node;
  return setup;
}

// Linux starts no program with a variable above 128 KiB, so a longer list stays in host ranges.
std::string ListOfNodes(const v1::JobSpec& spec) {
  constexpr size_t kLongestList = 64 << 10;
  const std::string list =
      absl::StrJoin(ExpandHosts(spec.nodes()).value_or(std::vector<std::string>()), ",");
  if (list.size() <= kLongestList) return list;
  const std::string ranges = absl::StrJoin(spec.nodes(), ",");
  return ranges.size() <= kLongestList ? ranges : "";
}

// While the head is lost, the keeper of a part that is gone stays, so that it can power the node
// off if the agent dies.
void DismissIfDone(State& state, Part& part) {
  const bool stands_in = state.lease.may_power_off() && state.now.boot >= state.lease.deadline();
  if (part.keeper->attached && (stands_in || !state.journal.Stored(part.record.revision()))) return;
  if (part.keeper->released) Edit(state, part).set_released(true);
  DismissKeeper(state, part);
}

}  // namespace

void Launch(State& state, Part& part, const wire::PartStart& start) {
  Keep(state, part);
  wire::KeeperSetup& setup = Ask(state, part, Kind::kLaunch);
  *setup.mutable_command() = start.command();
  if (!start.admission_id().empty()) setup.MergeFrom(state.admissions.at(part.id()).setup);
  if (!setup.only_remote_commands()) {
    StringMap& environment = *setup.mutable_job_environment();
    environment["ALLSTOP_NODE_RANK"] = absl::StrCat(start.rank());
    environment["ALLSTOP_NUM_NODES"] = absl::StrCat(start.num_nodes());
    const v1::JobSpec& spec = start.job().spec();
    if (spec.has_time_limit()) *setup.mutable_time_limit() = spec.time_limit();
  }
  // The nodes of `allstop exec` are not known yet.
  if (start.admission_id().empty()) {
    StringMap& environment = *setup.mutable_command()->mutable_environment();
    environment["ALLSTOP_NODES"] = ListOfNodes(start.job().spec());
    environment["ALLSTOP_RANK0_HOST"] = start.rank0_host();
  }
  state.effects.log_lines.push_back({"starting the job", part.id()});
  ForwardLease(state);  // The other keepers have this part's grace to allow for.
}

void Keep(State& state, Part& part) {
  part.keeper.emplace();
  state.active.insert(part.id());
  if (part.report().has_cancel()) OrderStop(state, part);
}

void FindKeeper(State& state, Part& part) {
  Keep(state, part);
  Ask(state, part, Kind::kFind);
}

void DismissKeeper(State& state, Part& part) {
  if (part.keeper && part.keeper->attached) {
    Command(state, part, Kind::kDismiss).mutable_order()->set_dismissed(true);
  }
  part.keeper.reset();
}

void OrderStop(State& state, Part& part) {
  KeeperWatch& keeper = *part.keeper;
  keeper.order_owed = true;
  keeper.backstop_at = std::min(
      keeper.backstop_at, state.now.boot + FromProto(StopPolicyOf(part).grace()) + kBackstopDelay);
}

void ForwardLease(State& state) {
  for (const std::string& id : state.active) {
    if (std::optional<KeeperWatch>& keeper = state.parts.at(id).keeper) keeper->order_owed = true;
  }
}

void OnKeeperLost(State& state, const std::string& job_id) {
  Part* part = Find(state.parts, job_id);
  if (part == nullptr || !part->keeper) return;
  KeeperWatch& keeper = *part->keeper;
  keeper.attached = false;
  keeper.asked_at.reset();
  keeper.attach_at = state.clock.now() + keeper.attach_backoff;
  keeper.attach_backoff =
      std::clamp(2 * keeper.attach_backoff, AwakeClock::kTick / 2, kLongestAttachBackoff);
}

void OnOffNodeNoted(State& state, const std::string& job_id) {
  Part* part = Find(state.parts, job_id);
  if (part == nullptr || std::exchange(part->off_node_noted, true)) return;
  if (part->keeper) part->keeper->order_owed = true;
}

void Supervise(State& state, Part& part) {
  if (part.gone()) DismissIfDone(state, part);
  if (!part.keeper) return;
  KeeperWatch& keeper = *part.keeper;
  const AwakeTime now = state.clock.now();
  const bool stopping = part.report().has_cancel() && !part.gone();
  if (!part.gone() && TurnOf(state, part) != keeper.turn) keeper.order_owed = true;

  if (stopping && state.now.boot >= keeper.backstop_at) {
    Command(state, part, Kind::kKillGroup);
    keeper.backstop_at = state.now.boot + kBackstopDelay;
  }
  if (!keeper.attached) {
    if (now >= keeper.attach_at) Ask(state, part, Kind::kAttach);
  } else if (keeper.asked_at &&
             now - *keeper.asked_at >= (stopping ? kAnswerWhileStopping : kAnswerWhileRunning)) {
    state.effects.log_lines.push_back({"the keeper does not answer", part.id()});
    Command(state, part, Kind::kEvict);
    keeper.asked_at = now;
  } else if (keeper.order_owed || (stopping && now - keeper.last_order >= kPingWhileStopping)) {
    Ask(state, part, Kind::kOrder);
  }
}

}  // namespace allstop::agent
