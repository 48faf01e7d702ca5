#pragma once

#include <deque>

#include "common/os/event_loop.h"

namespace allstop::rpc {

// Runs tasks in order, a few milliseconds' worth at a time. Between those turns the loop handles
// its other events, so a long queue here does not delay them.
class Turns {
 public:
  explicit Turns(EventLoop& loop) : loop_(loop) {}

  void Add(Task task);

 private:
  void TakeTurn();

  EventLoop& loop_;
  Subscription next_turn_;
  std::deque<Task> waiting_;
};

}  // namespace allstop::rpc
