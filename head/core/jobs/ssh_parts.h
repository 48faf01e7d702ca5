// Parts that hold what a job runs over ssh.
//
// A remote command joins the job's part on its node without the head. If the node has none, its
// agent asks for one that has only such commands, and that lasts until the job ends. The node's own
// part may be gone already, as when every rank but the first exits at once. The new part then takes
// its place, and a generation tells the reports on the two apart.
#pragma once

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// CANCELLED means that the job is over, and ABORTED that the node's own part has yet to start or to
// finish. After any other refusal the command runs in a standalone part.
absl::Status AdmitThroughSsh(JobState& state, const Node& node,
                             const wire::AdmissionRequest& request);

// The report is of a later generation than a restored head knows of. It takes that on.
void RecoverGeneration(JobState& state, Job& job, const Node& node, const wire::PartReport& report);

// Keeps what the report says of remote commands, on its node and from there.
void NoteRemoteCommands(JobState& state, Job& job, Part& part, const wire::PartReport& report);

}  // namespace allstop::head
