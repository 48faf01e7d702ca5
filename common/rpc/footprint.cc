#include "common/rpc/footprint.h"

namespace allstop::rpc {
namespace {

constexpr int kReadsAtOnce = 8;

}  // namespace

void Footprint::AwaitTurnToRead(std::function<void(Subscription)> read) {
  waiting_.push_back(std::move(read));
  StartReads();
}

void Footprint::StartReads() {
  // A call that has ended gives its turn back at once, which would otherwise recurse.
  if (std::exchange(starting_, true)) return;
  while (reading_ < kReadsAtOnce && !waiting_.empty()) {
    const std::function<void(Subscription)> read = std::move(waiting_.front());
    waiting_.pop_front();
    ++reading_;
    read(Subscription([self = shared_from_this()] {
      --self->reading_;
      self->StartReads();
    }));
  }
  starting_ = false;
}

}  // namespace allstop::rpc
