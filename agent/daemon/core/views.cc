#include "agent/daemon/core/views.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "common/model/holders.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/second_look.h"

namespace allstop::agent {
namespace {

constexpr char kJobCgroupPrefix[] = "job-";

}  // namespace

std::string CgroupRoot(const State& state) {
  if (state.settings.cgroup_parent.empty()) return "";
  return absl::StrCat(state.settings.cgroup_parent, "/allstop-", state.settings.node, "-",
                      state.record->state_id());
}

std::string JobCgroup(const std::string& root, const std::string& job_id) {
  return absl::StrCat(root, "/", kJobCgroupPrefix, job_id);
}

std::optional<std::string> JobOfCgroup(const std::string& name) {
  absl::string_view id = name;
  if (!absl::ConsumePrefix(&id, kJobCgroupPrefix) || !CheckJobId(id).ok()) return std::nullopt;
  return std::string(id);
}

std::string PartTag(const State& state, const std::string& job_id) {
  return absl::StrCat(job_id, "-", state.record->state_id());
}

v1::StopPolicy StopPolicyOf(const Part& part) {
  return Override(Override(DefaultStopPolicy(), part.report().job().spec().stop_policy()),
                  part.report().cancel().policy());
}

bool IsSecondLookDue(const Part& part) {
  return part.report().has_second_look() && AnswersForSuspects(part.report().cancel().cause());
}

bool HasWorkLeft(const Part& part) {
  return part.pending || part.keeper || part.relay_at != kNever || IsSecondLookDue(part);
}

bool IsFinished(const State& state, const Part& part) {
  return part.gone() && part.record->released() && state.journal.Stored(part.record.revision()) &&
         !state.active.contains(part.id()) && !state.unreported.contains(part.id());
}

v1::Part::Outcome OutcomeWithoutHead(const State& state, const Part& part) {
  if (IsSecondLookDue(part)) return OutcomeOfSecondLook(part.report().second_look());
  if (!part.gone() || part.may_have_started() || part.record->released()) {
    return part.report().outcome();
  }
  // A machine may have booted from an old snapshot of its disk. Until a head has told it of its
  // parts, having had no record of a job proves nothing.
  const bool unchecked = !state.lease.lease() && !part.report().has_job();
  return unchecked || !state.journal.Stored(part.record.revision()) ? v1::Part::PENDING
                                                                    : v1::Part::VERIFIED;
}

wire::PartReport ReportWithoutHead(const State& state, const Part& part) {
  wire::PartReport report = part.report();
  report.set_outcome(OutcomeWithoutHead(state, part));
  report.set_left_behind(std::ranges::count(state.roster->left_behind(), part.id()) > 0);
  if (report.outcome() != part.report().outcome() && !report.has_second_look()) {
    report.clear_receipt();
  }
  return report;
}

const wire::Cancel* FindCancel(const State& state, const std::string& job_id) {
  if (const Part* part = Find(state.parts, job_id)) {
    return part->report().has_cancel() ? &part->report().cancel() : nullptr;
  }
  if (const DeferredEvents* deferred = Find(state.deferred, job_id)) {
    for (const auto& event : deferred->events) {
      if (const auto* cancel = std::get_if<wire::Cancel>(&event)) return cancel;
    }
  }
  return nullptr;
}

namespace {

// The job's other nodes may then owe a second look, and not know it.
bool MayHaveEndedItsJobUnheard(const Part& part) {
  const wire::PartReport& report = part.report();
  const v1::JobSpec& spec = report.job().spec();
  return !part.released() && !Completed(report.receipt()) &&
         (spec.num_nodes() > 1 ||
          ExpandHosts(spec.nodes()).value_or(std::vector<std::string>()).size() > 1);
}

}  // namespace

bool HasLostPart(const State& state, const JobSelector& selector) {
  const auto anywhere = [](const std::set<std::string>& /*nodes*/) { return true; };
  return selector.nodes().contains(state.settings.node) &&
         std::ranges::any_of(state.parts, [&](const auto& entry) {
           const wire::PartReport& report = entry.second.report();
           return !entry.second.gone() && report.has_cancel() &&
                  EndsOnlyOnePart(report.cancel().cause(), report.job().spec()) &&
                  selector.Matches(report.job(), v1::Job::RUNNING, anywhere);
         });
}

std::vector<std::string> SelectJobs(const State& state, const JobSelector& selector) {
  std::vector<std::string> ids;
  for (const auto& [id, part] : state.parts) {
    const wire::PartReport& report = part.report();
    const bool open = !part.gone() || IsSecondLookDue(part);
    if (!report.has_job() || !(open || MayHaveEndedItsJobUnheard(part))) continue;
    const bool lost =
        report.has_cancel() && EndsOnlyOnePart(report.cancel().cause(), report.job().spec());
    const bool ending = report.has_cancel() && !lost;
    // Only a node itself knows whether a job that runs is still there.
    const auto is_on = [&](const std::set<std::string>& nodes) {
      return (open && !lost && nodes.contains(state.settings.node)) ||
             (ending && RunsOnAny(report.job().spec(), nodes));
    };
    const v1::Job::State job_state =
        ending || (!open && !lost) ? v1::Job::CANCELLING : v1::Job::RUNNING;
    if (selector.Matches(report.job(), job_state, is_on)) ids.push_back(id);
  }
  return ids;
}

size_t SizeOfSet(const State& state) {
  return std::max({state.roster->node_count(), state.roster->addresses_size(), 1});
}

size_t MostNodesOf(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  if (part == nullptr || !part->report().has_job()) return SizeOfSet(state);
  const v1::JobSpec& spec = part->report().job().spec();
  const size_t listed = ExpandHosts(spec.nodes()).value_or(std::vector<std::string>()).size();
  return AwaitsNodes(spec, listed) ? SizeOfSet(state) : listed;
}

std::vector<std::string> HeaderlessJobs(const State& state) {
  std::vector<std::string> ids;
  for (const auto& [id, part] : state.parts) {
    if (!part.gone() && !part.report().has_job()) ids.push_back(id);
  }
  for (const auto& [id, deferred] : state.deferred) {
    if (deferred.may_be_open) ids.push_back(id);
  }
  return ids;
}

std::optional<absl::Status> PlaceForRemoteCommand(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  if (part == nullptr) return std::nullopt;
  const wire::PartReport& report = part->report();
  if (report.has_cancel()) {
    if (EndsOnlyOnePart(report.cancel().cause(), report.job().spec())) {
      return Refused("the job has lost this node");
    }
    return absl::CancelledError(absl::StrCat("the job ", job_id, " is being ended, or has been"));
  }
  if (part->gone() && !part->keeper) return std::nullopt;
  if (report.outcome() == v1::Part::STUCK) return Refused("the job's part there is stuck");
  if (report.outcome() == v1::Part::OUTCOME_UNSPECIFIED && report.receipt().has_start_time()) {
    return absl::OkStatus();
  }
  return absl::AbortedError("the job's part there is starting or finishing");
}

const Part* GrantedPart(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  const wire::AdmissionRequest& request = state.admissions.at(job_id).request;
  const bool earlier = part != nullptr && request.through_ssh() &&
                       part->report().generation() <= request.generation();
  return earlier ? nullptr : part;
}

std::optional<absl::Status> AdmissionResult(const State& state, const std::string& job_id) {
  const Part* part = GrantedPart(state, job_id);
  const PendingAdmission& admission = state.admissions.at(job_id);
  if (part == nullptr || !admission.id_is_free) {
    return admission.refusal.ok() ? std::nullopt : std::optional(admission.refusal);
  }
  const v1::Receipt& receipt = part->report().receipt();
  if (receipt.has_start_time()) return absl::OkStatus();
  if (admission.request.through_ssh()) {
    // The keeper of the part before it may still have had the directory, so it is worth another
    // try.
    if (!part->gone() && !part->report().has_cancel()) return std::nullopt;
    return PlaceForRemoteCommand(state, job_id).value_or(absl::AbortedError(receipt.error()));
  }
  if (!receipt.error().empty()) return Refused(receipt.error());
  if (part->report().has_cancel()) return Refused("the job ", job_id, " has been cancelled");
  if (part->keeper && part->keeper->heard) return absl::OkStatus();
  return std::nullopt;
}

}  // namespace allstop::agent
