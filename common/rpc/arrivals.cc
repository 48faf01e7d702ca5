#include "common/rpc/arrivals.h"

#include <utility>

namespace allstop::rpc {
namespace {

// With one, slow requests would arrive no faster than they are served. A flood of them would then
// queue up here, and never reach its caller's quota.
constexpr int kPerRound = 16;

}  // namespace

void Arrivals::Add(Task deliver) {
  {
    const std::lock_guard lock(mutex_);
    if (posted_ == kPerRound) return waiting_.push_back(std::move(deliver));
    ++posted_;
  }
  Post(std::move(deliver));
}

void Arrivals::Post(Task deliver) {
  loop_.Post([this, deliver = std::move(deliver)] {
    PostNext();
    deliver();
  });
}

void Arrivals::PostNext() {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) {
    --posted_;
    return;
  }
  Post(std::move(waiting_.front()));
  waiting_.pop_front();
}

}  // namespace allstop::rpc
