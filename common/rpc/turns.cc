#include "common/rpc/turns.h"

#include <utility>

#include "common/os/system.h"

namespace allstop::rpc {
namespace {

constexpr absl::Duration kTurn = absl::Milliseconds(2);

}  // namespace

void Turns::Add(Task task) {
  waiting_.push_back(std::move(task));
  if (waiting_.size() == 1) loop_.Post([this] { TakeTurn(); });
}

void Turns::TakeTurn() {
  const BootTime end = BootNow() + kTurn;
  do {
    waiting_.front()();
    waiting_.pop_front();
  } while (!waiting_.empty() && BootNow() < end);
  // A call counts against its caller's quota only once the loop has seen it arrive. So a slow task
  // is followed by a pause, in which the calls that it kept out can arrive.
  const absl::Duration overrun = BootNow() - end;
  if (!waiting_.empty()) next_turn_ = loop_.After(overrun / 10, [this] { TakeTurn(); });
}

}  // namespace allstop::rpc
