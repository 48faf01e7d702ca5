// What an order alone says about a part that is not in the agent's memory.
#pragma once

#include <optional>

#include "agent/daemon/core/state.h"
#include "allstop/internal/v1/part.pb.h"
#include "common/base/status.h"

namespace allstop::agent {

// What has become of the part, if the history has no record of it either.
enum class Unrecorded {
  kNotStarted,
  kRebooted,
  // The same, but it had started, and may have had resources that the head never heard of.
  kLostAndRebooted,
  // It may run in the cgroup that an agent with other records made.
  kOrphan,
  kNeverGiven,
  kOfEarlierMachine,
  kLost,
};

Unrecorded Classify(const State& state, const wire::PartOrder& order);

// A part in the history is gone too, so this holds whatever the history has.
inline bool IsEvidentlyGone(Unrecorded kind) {
  return kind == Unrecorded::kNotStarted || kind == Unrecorded::kRebooted;
}

// A head that has no answer to a cancel may power the whole set off, which is too much for a store
// that cannot be read. This is what can be said in spite of `error`, if anything.
std::optional<wire::PartReport> ReportWithoutHistory(const State& state,
                                                     const wire::PartOrder& order,
                                                     const absl::Status& error);

}  // namespace allstop::agent
