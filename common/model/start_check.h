// An agent's word that a part never started.
#pragma once

#include <algorithm>

#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/job.pb.h"
#include "common/base/time.h"
#include "common/model/outcome.h"

namespace allstop {

inline constexpr char kStartCheck[] = "start";

inline bool SaysNeverStarted(const v1::Receipt& receipt) {
  return !receipt.has_start_time() && receipt.error().empty() &&
         std::ranges::count(receipt.checks(), kStartCheck, &v1::Check::resource) > 0;
}

// Whether `reported` says so of a part that is `known` to have started. The agent has then lost its
// record without a trace, as when its disk is put back from a snapshot, and its word proves
// nothing.
inline bool DeniesStart(const v1::Receipt& reported, const v1::Receipt& known) {
  return known.has_start_time() && SaysNeverStarted(reported);
}

// Whether the agent says so from a state that a head first met after the job was made. An earlier
// state of the node may have started the part.
inline bool IsTooNewToDeny(const wire::PartReport& report,
                           const google::protobuf::Timestamp& job_create_time) {
  return report.has_remembers_since() &&
         FromProto(report.remembers_since()) > FromProto(job_create_time);
}

inline constexpr char kStateIsNewerThanJob[] =
    "the agent has no record of the part, but its state is newer than the job";

// The receipt of a part that is STUCK because its agent's word proves nothing.
inline v1::Receipt DoubtedDenial(const char* why) {
  v1::Receipt receipt;
  AddCheck(receipt, kBootCheck, v1::Check::UNKNOWN, why);
  receipt.mutable_checks(0)->set_permanent(true);
  return receipt;
}

}  // namespace allstop
