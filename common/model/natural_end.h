// When a job ends without anyone having asked for it. The head and a relaying agent both go by this
// rule, and then by Conclude, so that they give a job the same final state.
#pragma once

#include <optional>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "common/base/time.h"
#include "common/model/outcome.h"

namespace allstop {

// The part has a command of the job's own, and has neither completed nor been lost.
inline bool IsWorking(const v1::Part& part) {
  return !part.through_ssh() && !part.has_lost() && !Completed(part.receipt());
}

// With no part left working, a job has completed, unless all of its parts were lost. Unset while
// some part works. There has to be at least one.
inline std::optional<v1::Cause> CauseOfNaturalEnd(const std::vector<const v1::Part*>& parts_by_rank,
                                                  absl::Time time) {
  bool completed = false;
  for (const v1::Part* part : parts_by_rank) {
    if (IsWorking(*part)) return std::nullopt;
    completed = completed || Completed(part->receipt());
  }
  return completed ? MakeCause(v1::Cause::COMPLETED, "", "", time) : parts_by_rank.at(0)->lost();
}

}  // namespace allstop
