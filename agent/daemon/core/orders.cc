#include "agent/daemon/core/orders.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "agent/daemon/core/history.h"
#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/label_cancels.h"
#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/recovery.h"
#include "agent/daemon/core/second_looks.h"
#include "agent/daemon/core/unrecorded.h"
#include "agent/daemon/core/views.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "common/model/second_look.h"
#include "common/model/start_check.h"

namespace allstop::agent {
namespace {

// A ladder that the head orders, and that is over within this time, costs one report and one write.
constexpr absl::Duration kQuickLadder = absl::Milliseconds(20);

// Takes an admin's word that a stuck part is gone, unless something of it is known to be alive. The
// keeper stays until this is stored, and is then dismissed like any other.
void AcceptAttestation(State& state, Part& part, const std::string& word) {
  if (part.report().outcome() != v1::Part::STUCK) return;
  for (const v1::Check& check : part.report().receipt().checks()) {
    if (check.result() == v1::Check::ALIVE && !IsOfHooks(check)) return;
  }
  wire::PartReport& report = *Edit(state, part).mutable_report();
  report.set_outcome(v1::Part::VERIFIED);
  *report.mutable_receipt()->mutable_gone_time() = ToProto(state.now.wall);
  AddCheck(*report.mutable_receipt(), kAttestationCheck, v1::Check::GONE, word);
  state.effects.log_lines.push_back({"dropping the job: " + Printable(word), part.id()});
  Announce(state, part);
}

void Prepare(State& state, const wire::PartOrder& order) {
  Part& part = AddPart(state, order.job_id());
  wire::AgentPartRecord& record = Edit(state, part);
  *record.mutable_report()->mutable_job() = order.start().job();
  if (!order.start().admission_id().empty()) {
    const PendingAdmission* admission = Find(state.admissions, part.id());
    if (admission == nullptr || admission->request.admission_id() != order.start().admission_id()) {
      return FailStart(state, part, "its caller has left");
    }
    record.set_cgroup(admission->setup.cgroup());
    record.set_user(admission->request.command().user());
  } else {
    if (!CgroupRoot(state).empty()) record.set_cgroup(JobCgroup(CgroupRoot(state), order.job_id()));
    record.set_user(order.start().command().user());
  }
  record.set_uncontained(record.cgroup().empty());
  state.journal.StopLingering();
  part.pending = PendingStart{order.start(), state.now.boot};
  state.active.insert(part.id());
  state.link.HeartbeatSoon();
}

// The head has the evidence for all of the part's own, so the loss is no reason to stop anything.
void DeclareSecondLookLost(State& state, const wire::PartOrder& order) {
  Part& part = AddPart(state, order.job_id());
  MergeCancel(state, part, order.cancel());
  DeclareGone(state, part, "record", "the head has seen the part gone");
  const wire::Incarnation& given_to = order.incarnation();
  if (given_to.state_id() == state.record->state_id() &&
      given_to.boot_id() != state.settings.boot_id) {
    return;  // Nothing that was on a GPU outlasts a reboot.
  }
  *Edit(state, part).mutable_report()->mutable_second_look() = LostLook();
  ActivateSecondLook(state, part);
}

void OnOrderWithoutRecord(State& state, const wire::PartOrder& order) {
  if (order.second_look()) return DeclareSecondLookLost(state, order);
  const Unrecorded kind = Classify(state, order);
  if (kind == Unrecorded::kNotStarted && order.has_start() && !order.has_cancel()) {
    return Prepare(state, order);
  }
  Part& part = AddPart(state, order.job_id());
  if (order.has_cancel()) MergeCancel(state, part, order.cancel());
  switch (kind) {
    case Unrecorded::kNotStarted:
      if (order.has_cancel()) return DeclareNeverStarted(state, part);
      return FailStart(state, part, "the head has lost the command, and this node never got it");
    case Unrecorded::kRebooted:
      return OnRebooted(state, part, /*noted_resources=*/false);
    case Unrecorded::kLostAndRebooted:
      return DeclareUnknowable(state, part, kRecordLost, /*never_seen=*/true);
    case Unrecorded::kOrphan:
      return TakeOverOrphan(state, part.id(), order.incarnation().cgroup_root(),
                            /*never_seen=*/true);
    case Unrecorded::kNeverGiven:
      return DeclareUnknowable(state, part,
                               "neither the head nor this agent has a record of the part's start",
                               /*never_seen=*/!order.started());
    case Unrecorded::kOfEarlierMachine:
      return DeclareUnknowable(state, part, "the part was given to an earlier machine of this name",
                               /*never_seen=*/true);
    case Unrecorded::kLost:
      return DeclareUnknowable(state, part, kRecordLost);
  }
}

// For a record that says "gone", but not of the part that the order is about. Of that, it leaves
// only the cancel, the second look, and where commands have been sent.
void StartOver(State& state, Part& part, wire::PartOrder order) {
  DismissKeeper(state, part);
  if (part.report().has_cancel()) *order.mutable_cancel() = part.report().cancel();
  wire::AgentPartRecord next;
  next.set_boot_id(state.settings.boot_id);
  next.mutable_report()->set_job_id(part.id());
  *next.mutable_report()->mutable_ssh_nodes() = part.report().ssh_nodes();
  if (part.record->has_second_look() && part.record->boot_id() == next.boot_id()) {
    *next.mutable_second_look() = part.record->second_look();
  }
  Edit(state, part) = std::move(next);
  part.look = {};
  part.off_node_noted = false;
  OnOrderWithoutRecord(state, order);
}

// The two kinds of event, for a job that is in memory or else has no record at all.
void Apply(State& state, const std::string& job_id, const wire::PartOrder& order) {
  Part* part = Find(state.parts, job_id);
  const bool later = order.generation() > (part == nullptr ? 0 : part->report().generation());
  // A relay would go on repeating a denial that the head knows to be wrong.
  const bool disproved = part != nullptr && order.started() &&
                         order.generation() == part->report().generation() &&
                         SaysNeverStarted(part->report().receipt());
  if (part != nullptr && part->gone() && (later || disproved)) {
    StartOver(state, *part, order);
  } else if (part != nullptr) {
    if (order.has_cancel()) {
      part->relay_at = kNever;
      if (part->keeper && !part->report().has_cancel()) {
        part->quiet_until = state.now.boot + kQuickLadder;
        state.journal.Linger(state.clock.now() + kQuickLadder);
      }
      CancelPart(state, *part, order.cancel());
    }
    if (order.has_job() && part->report().has_job() && !Same(order.job(), part->report().job())) {
      *Edit(state, *part).mutable_report()->mutable_job() = order.job();
      if (part->keeper) part->keeper->order_owed = true;
    }
    if (!order.attestation().empty()) AcceptAttestation(state, *part, order.attestation());
    state.unreported.insert(part->id());
  } else {
    OnOrderWithoutRecord(state, order);
  }
  // The head begins a generation only once the one before is gone. So a part that is not gone is of
  // this one, even if its record, after a loss, says otherwise.
  if (later || disproved) {
    Edit(state, state.parts.at(job_id)).mutable_report()->set_generation(order.generation());
  }
}

void Apply(State& state, const std::string& job_id, const wire::Cancel& cancel) {
  if (Part* part = Find(state.parts, job_id)) {
    // The head that released the part may since have been restored from before its cancel.
    if (part->released()) Announce(state, *part);
    return CancelPart(state, *part, cancel);
  }
  // Until a head has told this store of all the parts on the node, having no record proves nothing.
  if (state.record->store_id().empty()) return;
  Part& part = AddPart(state, job_id);
  MergeCancel(state, part, cancel);
  if (state.record->has_first_welcome_time()) {
    *Edit(state, part).mutable_report()->mutable_remembers_since() =
        state.record->first_welcome_time();
  }
  DeclareNeverStarted(state, part);
}

// An agent that has never followed a head has no history. So the orders of its first welcome are
// never deferred, and are stored together with the head's store id, which vouches for them.
bool MemoryIsTheWholeTruth(const State& state, const std::string& job_id) {
  if (state.parts.contains(job_id) || state.record->store_id().empty()) return true;
  return state.look_ups.IsPinned(job_id) && state.look_ups.Result(job_id) == absl::OkStatus();
}

// Returns where the event waits, or null if it has been handled.
template <typename Event>
DeferredEvents* ApplyOrDefer(State& state, const std::string& job_id, const Event& event) {
  if (!state.deferred.contains(job_id)) {
    if (MemoryIsTheWholeTruth(state, job_id)) {
      Apply(state, job_id, event);
      return nullptr;
    }
    Pin(state, job_id);
  }
  DeferredEvents& deferred = state.deferred[job_id];
  const bool repeated = std::ranges::any_of(deferred.events, [&](const auto& earlier) {
    return std::holds_alternative<Event>(earlier) && Same(std::get<Event>(earlier), event);
  });
  if (!repeated) deferred.events.emplace_back(event);
  return &deferred;
}

// The answer is not stored, since it would take the place of any record that the history has.
void AnswerUnread(State& state, DeferredEvents& deferred, const absl::Status& error) {
  const std::optional<wire::PartOrder> order = std::exchange(deferred.unanswered, std::nullopt);
  if (!order || !state.link.up()) return;
  const std::optional<wire::PartReport> answer =
      deferred.promise ? deferred.promise : ReportWithoutHistory(state, *order, error);
  if (!answer) return;
  if (IsGone(answer->outcome())) deferred.promise = answer;
  wire::PartReport& sent = *state.effects.sends.emplace_back().mutable_report() = *answer;
  sent.clear_job();
}

// The look-up has ended well, so memory tells the whole truth about the job.
void ApplyDeferred(State& state, const std::string& job_id, const DeferredEvents& deferred) {
  if (deferred.promise && !state.parts.contains(job_id)) {
    Part& part = AddPart(state, job_id);
    *Edit(state, part).mutable_report() = *deferred.promise;
    Announce(state, part);
  }
  for (const auto& event : deferred.events) {
    std::visit([&](const auto& one) { Apply(state, job_id, one); }, event);
  }
}

// A disk that hangs must not delay a kill. If the part is in the history, it has no cgroup left.
void KillOrphanIfDue(State& state, const std::string& job_id, DeferredEvents& deferred) {
  if (state.now.boot < deferred.backstop_at) return;
  deferred.backstop_at = state.now.boot + kBackstopDelay;
  KeeperCommand& command = state.effects.keeper_commands.emplace_back();
  command.kind = KeeperCommand::Kind::kKillGroup;
  command.job_id = job_id;
  command.setup.set_cgroup(deferred.orphan_cgroup);
}

}  // namespace

void OnOrder(State& state, const wire::PartOrder& order) {
  if (!CheckJobId(order.job_id()).ok()) return;
  DeferredEvents* deferred = ApplyOrDefer(state, order.job_id(), order);
  if (const wire::Cancel* cancel = LabelCancelFor(state, order)) {
    CancelWithoutHead(state, order.job_id(), *cancel);
  }
  if (deferred == nullptr || !order.attestation().empty() || order.second_look()) return;
  deferred->unanswered = order;
  const Unrecorded kind = Classify(state, order);
  if (!IsEvidentlyGone(kind)) deferred->may_be_open = true;
  if (kind != Unrecorded::kOrphan) return;
  const absl::Duration grace =
      FromProto(Override(DefaultStopPolicy(), order.cancel().policy()).grace());
  deferred->orphan_cgroup = JobCgroup(order.incarnation().cgroup_root(), order.job_id());
  deferred->backstop_at = std::min(deferred->backstop_at, state.now.boot + grace + kBackstopDelay);
}

// A part that is not in memory has been released already.
void OnRelease(State& state, const wire::Release& release) {
  Part* part = Find(state.parts, release.job_id());
  if (part == nullptr || !part->gone() || part->record->released()) return;
  if (!Same(release.cancel(), part->report().cancel())) return;
  if (release.settled()) ForgoSecondLook(state, *part);
  if (IsSecondLookDue(*part)) return;
  if (part->keeper) {
    part->keeper->released = true;
  } else {
    Edit(state, *part).set_released(true);
  }
}

void CancelWithoutHead(State& state, const std::string& job_id, const wire::Cancel& cancel) {
  ApplyOrDefer(state, job_id, cancel);
}

absl::Status CancelByLabel(State& state, const wire::LabelCancel& cancel) {
  RETURN_IF_ERROR(KeepLabelCancel(state, cancel));
  for (auto& [id, deferred] : state.deferred) {
    const bool matches = std::ranges::any_of(deferred.events, [&](const auto& event) {
      const auto* order = std::get_if<wire::PartOrder>(&event);
      return order != nullptr && Matches(cancel, *order);
    });
    if (matches) CancelWithoutHead(state, id, cancel.cancel());
  }
  return absl::OkStatus();
}

void DropDeferredStarts(State& state) {
  for (auto& [id, deferred] : state.deferred) {
    deferred.unanswered.reset();
    std::erase_if(deferred.events, [](const auto& event) {
      const auto* order = std::get_if<wire::PartOrder>(&event);
      return order != nullptr && order->has_start() && !order->has_cancel();
    });
  }
}

void HandleDeferred(State& state) {
  for (auto next = state.deferred.begin(); next != state.deferred.end();) {
    const std::string& id = next->first;
    DeferredEvents& deferred = next->second;
    const std::optional<absl::Status> result = state.look_ups.Result(id);
    if (!result || !result->ok()) {
      if (result) AnswerUnread(state, deferred, *result);
      KillOrphanIfDue(state, id, deferred);
      ++next;
      continue;
    }
    ApplyDeferred(state, id, deferred);
    state.look_ups.Unpin(id);
    next = state.deferred.erase(next);
  }
}

}  // namespace allstop::agent
