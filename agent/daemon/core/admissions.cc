#include "agent/daemon/core/admissions.h"

#include <utility>

#include "agent/daemon/core/history.h"
#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/views.h"
#include "common/model/names.h"

namespace allstop::agent {
namespace {

absl::Status Taken(const State& state, const std::string& id) {
  const Part* part = Find(state.parts, id);
  if (part != nullptr && part->report().has_cancel()) {
    return WithReason(Refused("the job ", id, " has been cancelled, so nothing of it can start"),
                      reason::kJobCancelled);
  }
  return absl::AlreadyExistsError(
      absl::StrCat("the job ", id, " already has a part on ", state.settings.node,
                   "; a job has one on each node, and ids are never reused"));
}

// A part with only remote commands may follow one that is gone.
absl::Status CheckIdIsFree(const State& state, const wire::AdmissionRequest& request) {
  const std::string& id = request.job_id();
  if (!request.through_ssh()) return state.parts.contains(id) ? Taken(state, id) : absl::OkStatus();
  const std::optional<absl::Status> place = PlaceForRemoteCommand(state, id);
  if (!place) return absl::OkStatus();
  return place->ok() ? absl::AbortedError("the node has a part by now") : *place;
}

}  // namespace

absl::Status RequestAdmission(State& state, PendingAdmission admission) {
  const std::string id = admission.request.job_id();
  RETURN_IF_ERROR(CheckJobId(id));
  if (admission.request.through_ssh() && state.admissions.contains(id)) {
    return absl::AbortedError("the node is asking for a part already");
  }
  RETURN_IF_ERROR(CheckIdIsFree(state, admission.request));
  if (!state.admissions.emplace(id, std::move(admission)).second) return Taken(state, id);
  Pin(state, id);
  return absl::OkStatus();
}

void WithdrawAdmission(State& state, const std::string& job_id) {
  Part* part = Find(state.parts, job_id);
  if (part != nullptr && part->pending && !part->pending->start.admission_id().empty()) {
    FailStart(state, *part, "its caller has left");
  }
  if (state.admissions.erase(job_id) > 0) state.look_ups.Unpin(job_id);
}

void CheckAdmissions(State& state) {
  for (auto& [id, admission] : state.admissions) {
    const std::optional<absl::Status> result = state.look_ups.Result(id);
    if (admission.id_is_free || !admission.refusal.ok() || !result) continue;
    const Part* earlier = Find(state.parts, id);
    admission.refusal = earlier != nullptr ? CheckIdIsFree(state, admission.request)
                                           : Annotate(*result, "the agent cannot record it");
    if (earlier != nullptr) admission.request.set_generation(earlier->report().generation());
    admission.id_is_free = admission.refusal.ok();
  }
}

void SendAdmissions(State& state) {
  for (auto& [id, pending] : state.admissions) {
    if (!pending.id_is_free || std::exchange(pending.sent, true) || GrantedPart(state, id))
      continue;
    *state.effects.sends.emplace_back().mutable_admission_request() = pending.request;
  }
}

void OnAdmissionRefusal(State& state, const wire::AdmissionRefusal& refusal) {
  PendingAdmission* pending = Find(state.admissions, refusal.job_id());
  if (pending == nullptr || pending->request.admission_id() != refusal.admission_id()) return;
  pending->refusal = StatusFrom(refusal.code(), refusal.message(), refusal.reason());
}

}  // namespace allstop::agent
