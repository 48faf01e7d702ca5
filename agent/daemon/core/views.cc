#include "agent/daemon/core/views.h"

#include "absl/strings/strip.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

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

bool IsFinished(const State& state, const Part& part) {
  return part.gone() && part.record->released() && state.journal.Stored(part.record.revision()) &&
         !state.active.contains(part.id()) && !state.unreported.contains(part.id());
}

v1::Part::Outcome OutcomeWithoutHead(const State& state, const Part& part) {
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
  if (report.outcome() != part.report().outcome()) report.clear_receipt();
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

std::vector<std::string> SelectJobs(const State& state, const StringMap& selector) {
  std::vector<std::string> ids;
  for (const auto& [id, part] : state.parts) {
    if (!part.gone() && MatchesLabels(part.report().job().spec().labels(), selector)) {
      ids.push_back(id);
    }
  }
  return ids;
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

std::optional<absl::Status> AdmissionResult(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  const PendingAdmission& admission = state.admissions.at(job_id);
  if (part == nullptr || !admission.id_is_free) {
    return admission.refusal.ok() ? std::nullopt : std::optional(admission.refusal);
  }
  const v1::Receipt& receipt = part->report().receipt();
  if (receipt.has_start_time()) return absl::OkStatus();
  if (!receipt.error().empty()) return Refused(receipt.error());
  if (part->report().has_cancel()) return Refused("the job ", job_id, " has been cancelled");
  if (part->keeper && part->keeper->heard) return absl::OkStatus();
  return std::nullopt;
}

}  // namespace allstop::agent
