// What agents say of their parts. It is the evidence on which jobs end.
#pragma once

#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

void OnPartReport(JobState& state, Node& node, const wire::PartReport& report);

// Notes whether the node's leftover of that job, if it has one, is untracked. The job has to have
// been looked up.
void ReviewLeftover(JobState& state, Node& node, const std::string& job_id);

}  // namespace allstop::head
