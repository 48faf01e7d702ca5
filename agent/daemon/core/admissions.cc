#include "agent/daemon/core/admissions.h"

#include "agent/daemon/core/parts.h"
#include "common/model/names.h"

namespace allstop::agent {

absl::Status RequestJoin(State& state, PendingJoin join) {
  const std::string id = join.join.job_id();
  RETURN_IF_ERROR(CheckJobId(id));
  const Part* part = Find(state.parts, id);
  if (part != nullptr && part->report().has_cancel()) {
    return Refused("the job ", id, " has been cancelled, so nothing of it can start");
  }
  if (part != nullptr || !state.joins.emplace(id, std::move(join)).second) {
    return absl::AlreadyExistsError(absl::StrCat("the job ", id, " already has a part on ",
                                                 state.settings.node,
                                                 "; a job has one on each node, and ids are never "
                                                 "reused"));
  }
  return absl::OkStatus();
}

std::optional<absl::Status> JoinResult(const State& state, const std::string& job_id) {
  const Part* part = Find(state.parts, job_id);
  if (part == nullptr) {
    const absl::Status& refusal = state.joins.at(job_id).refusal;
    return refusal.ok() ? std::nullopt : std::optional(refusal);
  }
  const v1::Receipt& receipt = part->report().receipt();
  if (receipt.has_start_time()) return absl::OkStatus();
  if (!receipt.error().empty()) return Refused(receipt.error());
  if (part->report().has_cancel()) return Refused("the job ", job_id, " has been cancelled");
  if (part->keeper && part->keeper->heard) return absl::OkStatus();
  return std::nullopt;
}

void WithdrawJoin(State& state, const std::string& job_id) {
  Part* part = Find(state.parts, job_id);
  if (part != nullptr && part->pending && !part->pending->start.admission_id().empty()) {
    FailStart(state, *part, "its caller has left");
  }
  state.joins.erase(job_id);
}

void SendJoins(State& state) {
  for (auto& [id, pending] : state.joins) {
    if (std::exchange(pending.sent, true) || state.parts.contains(id)) continue;
    *state.effects.sends.emplace_back().mutable_admission_request() = pending.join;
  }
}

void OnAdmissionRefusal(State& state, const wire::AdmissionRefusal& refusal) {
  PendingJoin* pending = Find(state.joins, refusal.job_id());
  if (pending == nullptr || pending->join.admission_id() != refusal.admission_id()) return;
  pending->refusal = {static_cast<absl::StatusCode>(refusal.code()), refusal.message()};
}

void OnCallerCancel(State& state, Part& part, wire::Cancel cancel) {
  cancel.mutable_cause()->set_node(state.settings.node);
  cancel.mutable_cause()->set_actor(part.record.user());
  CancelPart(state, part, cancel);
  if (part.report().job().spec().num_nodes() != 1) RelayUnlessTheHeadDoes(state, part);
}

}  // namespace allstop::agent
