// A lease that runs out says nothing about the head if no agent would have renewed it: the agent's
// state has been wiped or moved, or an agent is running that does not know this keeper. Such a
// keeper must not power its node off.
#pragma once

#include <optional>
#include <string>

#include "agent/keeper/driver/async_writer.h"
#include "common/os/fd.h"

namespace allstop::agent {

class Abandonment {
 public:
  // `lock` is the part's directory, as it was opened when the keeper started.
  Abandonment(EventLoop& loop, AsyncWriter& writer, std::string directory, Fd lock)
      : loop_(loop), writer_(writer), directory_(std::move(directory)), lock_(std::move(lock)) {}

  // Unset until the disk has been asked, for which it wakes the loop. A disk that does not answer
  // counts as a no, so that it cannot keep the node on.
  std::optional<bool> IsAbandoned(bool has_agent);

 private:
  struct Look {
    bool moved = false;
    bool agent_runs = false;
    bool had_agent = false;
    BootTime time = -kNever;
  };

  EventLoop& loop_;
  AsyncWriter& writer_;
  const std::string directory_;
  const Fd lock_;
  Look last_;
  std::optional<BootTime> asked_at_;
  Subscription timer_;
};

}  // namespace allstop::agent
