#include "agent/daemon/core/parts.h"

#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/link.h"
#include "agent/daemon/core/records.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"

namespace allstop::agent {
namespace {

// A ladder that the head orders, and that is over within this time, costs one report and one write.
constexpr absl::Duration kQuickLadder = absl::Milliseconds(20);

constexpr char kRecordLost[] = "the agent has lost its record of what the part holds";

wire::Cancel AboutThisNode(const State& state, v1::Cause::Kind kind, const std::string& reason) {
  wire::Cancel cancel;
  *cancel.mutable_cause() = MakeCause(kind, state.settings.node, reason, state.now.wall);
  return cancel;
}

Part& AddPart(State& state, const std::string& job_id) {
  Part& part = state.parts[job_id];
  part.record.mutable_report()->set_job_id(job_id);
  part.record.set_boot_id(state.settings.boot_id);
  return part;
}

// For a part whose end is known without a keeper.
void DeclareGone(State& state, Part& part, const std::string& resource,
                 const std::string& evidence) {
  wire::PartReport& report = *part.record.mutable_report();
  report.set_outcome(v1::Part::VERIFIED);
  v1::Receipt& receipt = *report.mutable_receipt();
  *receipt.mutable_gone_time() = ToProto(state.now.wall);
  receipt.clear_checks();
  receipt.clear_survivors();
  receipt.clear_survivor_count();
  AddCheck(receipt, resource, v1::Check::GONE, evidence);
  part.pending.reset();
  part.keeper.reset();
  Announce(state, part, /*durable=*/true);
}

void DeclareNeverStarted(State& state, Part& part) {
  part.record.clear_cgroup();
  part.record.clear_uncontained();
  DeclareGone(state, part, "start", "the part never started, and now never will");
}

// Returns whether the record changed.
bool MergeCancel(Part& part, const wire::Cancel& cancel) {
  wire::PartReport& report = *part.record.mutable_report();
  if (!report.has_cancel()) {
    // Without the job, unset fields have to stay so, for whoever knows what they mean.
    const v1::StopPolicy base = report.has_job() ? StopPolicyOf(part) : v1::StopPolicy();
    *report.mutable_cancel()->mutable_cause() = cancel.cause();
    *report.mutable_cancel()->mutable_policy() = Override(base, cancel.policy());
    return true;
  }
  // A cause that may end only this part must not hide one that ends the whole job.
  const bool widens =
      IsAboutANode(report.cancel().cause()) && cancel.cause().kind() == v1::Cause::REQUESTED;
  if (widens) *report.mutable_cancel()->mutable_cause() = cancel.cause();
  return ShortenGrace(*report.mutable_cancel()->mutable_policy(), cancel.policy()) || widens;
}

// Having no record proves nothing about a part that may have been given to another life of the
// node: this machine before its state was lost, or one that still runs somewhere under the same
// name.
void DeclareUnknowable(State& state, Part& part, const std::string& why) {
  MergeCancel(part, AboutThisNode(state, v1::Cause::NODE_LOST, why));
  wire::PartReport& report = *part.record.mutable_report();
  report.set_outcome(v1::Part::STUCK);
  AddCheck(*report.mutable_receipt(), "boot", v1::Check::UNKNOWN,
           why + ", which this agent cannot check; see `allstop node confirm-off`");
  report.mutable_receipt()->mutable_checks(0)->set_permanent(true);
  Announce(state, part, /*durable=*/true);
}

// The keeper stays until this is stored, and is then dismissed like any other.
void AcceptAttestation(State& state, Part& part, const std::string& word) {
  wire::PartReport& report = *part.record.mutable_report();
  if (report.outcome() != v1::Part::STUCK) return;
  for (const v1::Check& check : report.receipt().checks()) {
    if (check.result() == v1::Check::ALIVE && !IsOfHooks(check)) return;
  }
  report.set_outcome(v1::Part::VERIFIED);
  *report.mutable_receipt()->mutable_gone_time() = ToProto(state.now.wall);
  AddCheck(*report.mutable_receipt(), kAttestationCheck, v1::Check::GONE, word);
  state.effects.log_lines.push_back({"dropping the job: " + Printable(word), part.id()});
  Announce(state, part, /*durable=*/true);
}

void Prepare(State& state, const wire::PartOrder& order) {
  Part& part = AddPart(state, order.job_id());
  *part.record.mutable_report()->mutable_job() = order.start().job();
  if (!order.start().admission_id().empty()) {
    const PendingJoin* join = Find(state.joins, part.id());
    if (join == nullptr || join->join.admission_id() != order.start().admission_id()) {
      return FailStart(state, part, "its caller has left");
    }
    part.record.set_cgroup(join->setup.cgroup());
    part.record.set_user(join->join.command().user());
  } else if (!CgroupRoot(state).empty()) {
    part.record.set_cgroup(JobCgroup(CgroupRoot(state), order.job_id()));
  }
  part.record.set_uncontained(part.record.cgroup().empty());
  Save(state, part);
  state.journal.StopLingering();
  part.pending = PendingStart{order.start(), state.now.boot};
  state.active.insert(part.id());
  HeartbeatSoon(state);
}

void OnOrderWithoutRecord(State& state, const wire::PartOrder& order) {
  const wire::Incarnation& given_to = order.incarnation();
  const bool same_boot = given_to.boot_id() == state.settings.boot_id;
  const bool same_state = given_to.state_id() == state.record.state_id();
  // A store can lose its newest records without any sign of damage.
  const bool lost = !same_state || order.started();
  if (same_boot && !lost && order.has_start() && !order.has_cancel()) {
    return Prepare(state, order);
  }

  Part& part = AddPart(state, order.job_id());
  if (order.has_cancel()) MergeCancel(part, order.cancel());
  if (!order.has_incarnation()) {
    DeclareUnknowable(state, part,
                      "neither the head nor this agent has a record of the part's start");
  } else if (!same_state && !same_boot) {
    DeclareUnknowable(state, part, "the part was given to an earlier machine of this name");
  } else if (lost && (order.beyond_cgroup() || (same_boot && given_to.cgroup_root().empty()))) {
    DeclareUnknowable(state, part, kRecordLost);
  } else if (!same_boot) {
    OnRebooted(state, part, /*noted_resources=*/false);
  } else if (lost) {
    AdoptOrphan(state, part.id(), given_to.cgroup_root(), /*only_processes=*/true);
  } else if (order.has_cancel()) {
    DeclareNeverStarted(state, part);
  } else {
    FailStart(state, part, "the head has lost the command, and this node never got it");
  }
}

}  // namespace

void OnOrder(State& state, const wire::PartOrder& order) {
  if (!CheckJobId(order.job_id()).ok()) return;
  if (Part* part = Find(state.parts, order.job_id())) {
    if (order.has_cancel()) {
      part->relay_at = kNever;
      if (part->keeper && !part->report().has_cancel()) {
        part->quiet_until = state.now.boot + kQuickLadder;
        state.journal.Linger(state.clock.now() + kQuickLadder);
      }
      CancelPart(state, *part, order.cancel());
    }
    if (order.has_job() && part->report().has_job() && !Same(order.job(), part->report().job())) {
      *part->record.mutable_report()->mutable_job() = order.job();
      Save(state, *part);
    }
    if (!order.attestation().empty()) AcceptAttestation(state, *part, order.attestation());
    state.unreported.insert(part->id());
  } else {
    OnOrderWithoutRecord(state, order);
  }
}

void OnRelease(State& state, const wire::Release& release) {
  Part* part = Find(state.parts, release.job_id());
  if (part == nullptr || !part->gone() || part->record.released()) return;
  if (!Same(release.cancel(), part->report().cancel())) return;
  if (part->keeper) {
    part->keeper->released = true;
  } else {
    part->record.set_released(true);
    Save(state, *part);
  }
}

void CancelWithoutHead(State& state, const std::string& job_id, const wire::Cancel& cancel) {
  if (Part* part = Find(state.parts, job_id)) {
    // The head that released the part may since have been restored from before its cancel.
    const bool released = part->record.released() || (part->keeper && part->keeper->released);
    if (released) Announce(state, *part, /*durable=*/true);
    return CancelPart(state, *part, cancel);
  }
  // Until a head has told this store of all the parts on the node, having no record proves nothing.
  if (state.record.store_id().empty()) return;
  Part& part = AddPart(state, job_id);
  MergeCancel(part, cancel);
  DeclareNeverStarted(state, part);
}

v1::Part::Outcome OutcomeWithoutHead(const State& state, const Part& part) {
  const bool unkept = part.gone() && !part.may_have_started() && !part.record.released() &&
                      !state.journal.Stored(part.revision);
  return unkept ? v1::Part::PENDING : part.report().outcome();
}

wire::PartReport ReportWithoutHead(const State& state, const Part& part) {
  wire::PartReport report = part.report();
  report.set_outcome(OutcomeWithoutHead(state, part));
  if (report.outcome() != part.report().outcome()) report.clear_receipt();
  return report;
}

std::vector<std::string> SelectJobs(const State& state, const StringMap& selector) {
  std::vector<std::string> ids;
  for (const auto& [id, part] : state.parts.at_hand()) {
    if (!part.gone() && MatchesLabels(part.report().job().spec().labels(), selector)) {
      ids.push_back(id);
    }
  }
  return ids;
}

std::vector<std::string> HeaderlessJobs(const State& state) {
  std::vector<std::string> ids;
  for (const auto& [id, part] : state.parts.at_hand()) {
    if (!part.gone() && !part.report().has_job()) ids.push_back(id);
  }
  return ids;
}

void CancelPart(State& state, Part& part, const wire::Cancel& cancel) {
  if (!MergeCancel(part, cancel)) return;
  if (part.pending) return DeclareNeverStarted(state, part);
  if (part.keeper && !part.gone()) {
    wire::PartReport& report = *part.record.mutable_report();
    if (report.outcome() == v1::Part::OUTCOME_UNSPECIFIED) report.set_outcome(v1::Part::PENDING);
    OrderStop(state, part);
    const std::string cause = ChoiceName(v1::Cause::Kind_Name(report.cancel().cause().kind()));
    state.effects.log_lines.push_back({"stopping the job: " + cause, part.id()});
  }
  Announce(state, part, /*durable=*/true);
}

void RelayUnlessTheHeadDoes(State& state, Part& part) {
  constexpr absl::Duration kHeadsTurn = absl::Seconds(1);
  const bool linked = state.link.phase == Link::Phase::kUp;
  part.relay_at = state.now.boot + (linked ? kHeadsTurn : absl::ZeroDuration());
}

void TryStart(State& state, Part& part) {
  if (state.preempted) {
    return CancelPart(
        state, part,
        AboutThisNode(state, v1::Cause::PREEMPTED, "the cloud is taking the node away"));
  }
  if (!state.journal.Settled(part.revision)) return;
  if (!state.journal.Stored(part.revision)) {
    return FailStart(state, part,
                     "the agent cannot record it: " + MessageOf(state.journal.error()));
  }
  // An order may have lain in a buffer, with its cancel right behind it. So the start needs a
  // recent renewal for a heartbeat that left after the order came: any earlier cancel precedes
  // that.
  if (!state.lease.lease() || state.now.boot >= state.lease.deadline()) return;
  const BootTime confirmed = FromProto(state.lease.lease()->renewed_at());
  const absl::Duration window = std::max(HeartbeatInterval(state.lease.policy()), absl::Seconds(1));
  if (confirmed < part.pending->ordered_at || state.now.boot - confirmed > window) return;
  Launch(state, part, std::exchange(part.pending, std::nullopt)->start);
}

void FailStart(State& state, Part& part, const std::string& error) {
  v1::Receipt& receipt = *part.record.mutable_report()->mutable_receipt();
  receipt.set_ended_by_itself(true);
  receipt.set_exit_code(kOwnFailure);
  receipt.set_error(Printable("the part could not start: " + error));
  DeclareNeverStarted(state, part);
}

void OnRebooted(State& state, Part& part, bool noted_resources) {
  MergeCancel(part, AboutThisNode(state, v1::Cause::NODE_LOST, "the node has rebooted"));
  part.record.clear_subreaper();
  const auto& resources = part.report().receipt().resources();
  if (!noted_resources && std::all_of(resources.begin(), resources.end(), IsClaim)) {
    return DeclareGone(state, part, "boot", "the node has rebooted, which ended every process");
  }
  part.record.mutable_report()->set_outcome(v1::Part::PENDING);
  Keep(state, part);
  Announce(state, part, /*durable=*/true);
}

void RebuildRecord(State& state, const std::string& job_id, const PartTrace& trace) {
  const wire::KeeperStatus& status = trace.status;
  const bool gone = status.outcome() == v1::Part::VERIFIED;
  if (!gone && !trace.of_this_boot && status.boot_id().empty()) return;
  Part& part = AddPart(state, job_id);
  if (!trace.of_this_boot) part.record.set_boot_id(status.boot_id());
  part.record.set_cgroup(status.cgroup());
  part.record.set_uncontained(status.cgroup().empty());
  part.record.set_runtime_directory(status.runtime_directory());
  if (status.has_subreaper()) *part.record.mutable_subreaper() = status.subreaper();
  wire::PartReport& report = *part.record.mutable_report();
  *report.mutable_receipt() = status.receipt();
  report.set_outcome(gone ? v1::Part::VERIFIED : v1::Part::PENDING);
  if (!gone) {
    wire::Cancel cancel =
        AboutThisNode(state, v1::Cause::NODE_LOST, "the agent has lost its record");
    *cancel.mutable_policy() = status.stop_policy();
    MergeCancel(part, cancel);
  }
  // A head that still waits for an old part will ask.
  part.record.set_released(gone && !trace.has_keeper);
  Save(state, part);
}

void DeclareLost(State& state, const std::string& job_id) {
  DeclareUnknowable(state, AddPart(state, job_id), kRecordLost);
  state.unreported.erase(job_id);
}

void AdoptOrphan(State& state, const std::string& job_id, const std::string& cgroup_root,
                 bool only_processes) {
  Part& part = AddPart(state, job_id);
  if (!only_processes) part.record.mutable_report()->mutable_receipt()->add_resources();
  part.record.set_cgroup(JobCgroup(cgroup_root, job_id));
  part.record.mutable_report()->set_outcome(v1::Part::PENDING);
  MergeCancel(part, AboutThisNode(state, v1::Cause::NODE_LOST, "the agent has lost its state"));
  Keep(state, part);
  Announce(state, part, /*durable=*/true);
}

void Announce(State& state, Part& part, bool durable) {
  part.record.set_released(false);
  if (part.keeper) part.keeper->released = false;
  if (durable) Save(state, part);
  state.unreported.insert(part.id());
}

v1::StopPolicy StopPolicyOf(const Part& part) {
  return Override(Override(DefaultStopPolicy(), part.report().job().spec().stop_policy()),
                  part.report().cancel().policy());
}

wire::Cancel HeadLost(const State& state) {
  return AboutThisNode(state, v1::Cause::HEAD_LOST, "the lease ran out");
}

}  // namespace allstop::agent
