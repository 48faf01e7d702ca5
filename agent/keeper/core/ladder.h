#pragma once

#include <optional>

#include "common/base/time.h"

namespace allstop::agent {

// Signal, grace, kill, verify: decides which rung is next, and does nothing itself.
class Ladder {
 public:
  enum class Step { kWait, kSignal, kKill, kDeclareStuck, kDeclareGone };

  // Starts the ladder. On one that has started, it can only bring the kill forward.
  void Begin(BootTime now, absl::Duration grace);

  // Carries on a ladder whose signal has already been sent. If it has `killed` too, its kill
  // timeout runs on, since the head does not give it a new one.
  void Resume(BootTime kill_at, bool killed);

  bool begun() const { return kill_at_ != kNever; }
  BootTime kill_at() const { return kill_at_; }

  // kHopeless: what is not gone can never be checked, so nothing is gained by the kill timeout.
  enum class Found { kSomething, kHopeless, kNothing };

  // The caller takes the step, checks again, and asks again, until the answer is kWait.
  Step Next(BootTime now, Found found, absl::Duration kill_timeout);

  // When to ask again if nothing happens before.
  BootTime wake_at() const { return wake_at_; }

 private:
  BootTime kill_at_ = kNever;
  BootTime wake_at_ = kNever;
  BootTime next_kill_ = -kNever;
  std::optional<BootTime> killed_at_;
  bool signalled_ = false;
  bool killed_before_ = false;
  bool stuck_ = false;
  bool gone_ = false;
};

}  // namespace allstop::agent
