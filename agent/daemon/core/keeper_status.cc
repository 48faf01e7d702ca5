#include "agent/daemon/core/keeper_status.h"

#include <algorithm>
#include <string>

#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/second_looks.h"
#include "agent/daemon/core/strays.h"

namespace allstop::agent {
namespace {

void OnCallerCancel(State& state, Part& part, wire::Cancel cancel) {
  cancel.mutable_cause()->set_node(state.settings.node);
  if (cancel.cause().kind() == v1::Cause::REQUESTED) {
    cancel.mutable_cause()->set_actor(part.record->user());
  }
  CancelPart(state, part, cancel);
  if (part.report().job().spec().num_nodes() != 1 || !part.report().ssh_nodes().empty()) {
    RelayUnlessTheHeadDoes(state, part);
  }
}

// A keeper repeats its status to a restarted agent, so mere progress is not worth a write of its
// own. The start, the resources and the end are, since they have to outlast the keeper.
void UpdateReport(State& state, Part& part, const wire::KeeperStatus& status) {
  if (status.has_subreaper() && !Same(status.subreaper(), part.record->subreaper())) {
    *part.record.EditLazily(state.journal).mutable_subreaper() = status.subreaper();
  }
  const wire::PartReport& known = part.report();
  const bool order_on_its_way =
      status.outcome() == v1::Part::OUTCOME_UNSPECIFIED && known.has_cancel();
  const v1::Part::Outcome outcome = order_on_its_way ? v1::Part::PENDING : status.outcome();
  if (outcome == known.outcome() && Same(status.receipt(), known.receipt())) return;
  const bool began = status.receipt().has_start_time() && !known.receipt().has_start_time();
  const bool grew = status.receipt().resources_size() > known.receipt().resources_size();
  wire::PartReport& report = *part.record.EditLazily(state.journal).mutable_report();
  report.set_outcome(outcome);
  *report.mutable_receipt() = status.receipt();
  state.unreported.insert(part.id());
  if (part.gone() || began || grew) Announce(state, part);
  if (!part.gone()) return;
  NoteSuspectsLeft(state, part);
  OweSecondLook(state, part, status);
  state.effects.log_lines.push_back({"the job is gone", part.id()});
}

}  // namespace

// A keeper that has lost its status knows less than the agent, so both facts only grow.
void NoteRemoteCommands(State& state, Part& part, const wire::KeeperStatus& status) {
  if (status.has_remote_commands() && !part.report().has_remote_commands()) {
    Edit(state, part).mutable_report()->set_has_remote_commands(true);
    Announce(state, part);
  }
  if (std::ranges::equal(status.ssh_nodes(), part.report().ssh_nodes())) return;
  for (const std::string& node : status.ssh_nodes()) {
    if (std::ranges::count(part.report().ssh_nodes(), node) > 0) continue;
    Edit(state, part).mutable_report()->add_ssh_nodes(node);
    Announce(state, part);
  }
}

void OnKeeperStatus(State& state, const std::string& job_id, const wire::KeeperStatus& status) {
  Part* part = Find(state.parts, job_id);
  if (part == nullptr || !part->keeper) return;
  part->keeper->heard = true;
  part->keeper->reached_strays = status.reached_strays();
  part->keeper->passed_strays = status.passed_strays();
  part->keeper->asked_at.reset();
  part->keeper->attach_backoff = {};
  if (status.receipt().has_kill_time()) part->keeper->backstop_at = kNever;
  const std::optional<wire::Lease>& own = state.lease.lease();
  if (status.has_lease() &&
      (!own || FromProto(status.lease().renewed_at()) > FromProto(own->renewed_at()))) {
    state.lease.Renew(status.lease());
  }
  if (part->gone()) return;

  part->keeper->remote_commands = status.remote_commands();
  NoteRemoteCommands(state, *part, status);
  if (status.lease_expired() && !part->report().has_cancel())
    CancelPart(state, *part, HeadLost(state));
  if (status.has_caller_cancel() && !part->report().has_cancel()) {
    OnCallerCancel(state, *part, status.caller_cancel());
  }
  UpdateReport(state, *part, status);
}

}  // namespace allstop::agent
