// Looks up the names of accounts off the event loop, since a directory server may hang.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>

#include "common/base/status.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

class UserNames {
 public:
  using Done = std::function<void(const absl::StatusOr<std::string>&)>;

  explicit UserNames(EventLoop& loop) : loop_(loop) {}

  // `done` runs later, at most once, and not after the subscription has ended, which it may do.
  Subscription LookUp(uid_t uid, Done done);

 private:
  struct Waiter {
    Done done;
    Subscription deadline;
  };

  void Answer(uid_t uid, uint64_t id, const absl::StatusOr<std::string>& name);

  EventLoop& loop_;
  uint64_t next_id_ = 0;
  // A user is in here for as long as its one look-up is under way, even if nobody waits any more.
  std::map<uid_t, std::map<uint64_t, Waiter>> waiters_;
};

}  // namespace allstop::agent
