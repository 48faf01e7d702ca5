#pragma once

#include <deque>
#include <mutex>

#include "common/os/event_loop.h"

namespace allstop::rpc {

// Passes the new calls of one method from gRPC's thread to the loop, a few in each round of the
// loop. Each method has its own, so a cancel does not wait behind a flood of other calls.
class Arrivals {
 public:
  explicit Arrivals(EventLoop& loop) : loop_(loop) {}

  // Any thread may call it. `deliver` runs on the loop.
  void Add(Task deliver);

 private:
  void Post(Task deliver);
  void PostNext();

  EventLoop& loop_;
  std::mutex mutex_;
  int posted_ = 0;
  std::deque<Task> waiting_;
};

}  // namespace allstop::rpc
