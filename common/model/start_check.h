// An agent's word that a part never started.
#pragma once

#include <algorithm>

#include "allstop/v1/job.pb.h"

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

}  // namespace allstop
