#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>

#include "common/os/event_loop.h"

namespace allstop::rpc {

// How much of a server's memory the calls of one caller take up together: requests that are being
// read or waited on, and answers that the caller has yet to read.
class Footprint : public std::enable_shared_from_this<Footprint> {
 public:
  static constexpr size_t kMostBytes = size_t{64} << 20;
  // There is always room for this much more, since the number of open calls is limited too.
  static constexpr size_t kSmall = size_t{32} << 10;

  size_t room() const { return bytes_ + kSmall < kMostBytes ? kMostBytes - bytes_ : kSmall; }
  void Add(size_t bytes) { bytes_ += bytes; }
  void Remove(size_t bytes) { bytes_ -= bytes; }

  // A request's size is not known until it has been read, so only a few are read at once. The rest
  // are held back by flow control. `read` runs in its turn, perhaps at once. It keeps the
  // subscription for as long as the next request has to wait.
  void AwaitTurnToRead(std::function<void(Subscription)> read);

 private:
  void StartReads();

  size_t bytes_ = 0;
  int reading_ = 0;
  bool starting_ = false;
  std::deque<std::function<void(Subscription)>> waiting_;
};

}  // namespace allstop::rpc
