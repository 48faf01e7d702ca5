#include "agent/daemon/core/invariants.h"

#include <string>

#include "agent/daemon/core/views.h"

namespace allstop::agent {
namespace {

// What is wrong with the part, or null.
const char* FaultOf(const State& state, const Part& part) {
  if (part.report().has_second_look() && !part.gone()) return "owes a second look before its end";
  if (HasWorkLeft(part) && !state.active.contains(part.id()))
    return "has work left, but is not active";
  if (part.pending && (part.keeper || part.gone() || part.report().has_cancel())) {
    return "waits to start, although it has started, is gone or is cancelled";
  }
  if (part.may_have_started() && !part.gone() && !part.pending && !part.keeper) {
    return "may have processes, but no keeper";
  }
  if (part.keeper && !part.may_have_started()) return "has a keeper, but no record of a start";
  if (part.record->released() && !part.gone()) return "is released, but not gone";
  if (part.in_history() && !part.record->released()) return "is in the history, but not released";
  if (part.in_history() && state.record->store_id().empty()) {
    return "is in the history of an agent that has followed no head";
  }
  if (state.deferred.contains(part.id())) return "is in memory, but its events are deferred";
  return nullptr;
}

absl::Status Broken(const std::string& job_id, const char* fault) {
  return absl::InternalError(absl::StrCat("the part of ", job_id, " ", fault));
}

}  // namespace

absl::Status CheckInvariants(const State& state) {
  for (const auto& [id, part] : state.parts) {
    if (id != part.id()) return Broken(id, "has the record of another");
    if (const char* fault = FaultOf(state, part)) return Broken(id, fault);
  }
  for (const auto* ids : {&state.active, &state.unreported}) {
    for (const std::string& id : *ids) {
      if (!state.parts.contains(id)) return Broken(id, "has work left, but is not in memory");
    }
  }
  for (const auto& [id, admission] : state.admissions) {
    if (!state.look_ups.IsPinned(id)) return Broken(id, "waits for admission, but is not pinned");
  }
  for (const auto& [id, deferred] : state.deferred) {
    if (!state.look_ups.IsPinned(id)) return Broken(id, "has deferred events, but is not pinned");
  }
  return absl::OkStatus();
}

}  // namespace allstop::agent
