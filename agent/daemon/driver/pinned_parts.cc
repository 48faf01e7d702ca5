#include "agent/daemon/driver/pinned_parts.h"

#include <utility>

namespace allstop::agent {

PinnedParts::PinnedParts(Driver& driver, std::vector<std::string> job_ids)
    : driver_(driver), job_ids_(std::move(job_ids)) {
  Core& core = driver.core();
  for (const std::string& id : job_ids_) core.Pin(id);
  // This may come after the round's effects were taken, and the read needs another round.
  if (!Result()) driver.loop().Post([] {});
}

PinnedParts::~PinnedParts() {
  Core& core = driver_.core();
  for (const std::string& id : job_ids_) core.Unpin(id);
}

std::optional<absl::Status> PinnedParts::Result() {
  const LookUps& look_ups = driver_.state().look_ups;
  absl::Status status;
  for (size_t i = known_; i < job_ids_.size(); ++i) {
    const std::optional<absl::Status> result = look_ups.Result(job_ids_[i]);
    if (!result) return std::nullopt;
    status.Update(Annotate(*result, "the agent cannot read its store"));
    if (status.ok()) known_ = i + 1;
  }
  return status;
}

}  // namespace allstop::agent
