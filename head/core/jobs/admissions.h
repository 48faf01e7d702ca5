// Jobs whose parts begin on the nodes: through `allstop exec` or `allstop adopt`. The first node to
// be admitted makes the job, unless CreateJob has. Each part starts at once, without waiting for
// the others.
#pragma once

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"
#include "head/core/types/effects.h"

namespace allstop::head {

// Answers with an order to start, once that is stored, or with a refusal.
void OnAdmissionRequest(JobState& state, Node& node, const wire::AdmissionRequest& request);

void RefuseAdmission(JobState& state, LinkId link, const wire::AdmissionRequest& request,
                     const absl::Status& status);

// The node has a part of the job. A head that lacks it, after a restore, takes it on.
void RecoverAdmission(JobState& state, Job& job, const Node& node, const wire::PartReport& report);

// Fails the jobs whose parts have all ended, and that have long waited for the rest.
void GiveUpOnMissingNodes(JobState& state);

}  // namespace allstop::head
