#pragma once

#include <optional>
#include <string>
#include <utility>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/event_loop.h"
#include "common/os/fd.h"

namespace allstop::agent {

// A keeper's connection to its agent. An agent that has restarted connects to the socket in the
// part's directory, and takes the place of the last one.
class AgentConnection {
 public:
  AgentConnection(EventLoop& loop, Fd first, const std::string& directory);

  bool connected() const { return socket_.valid(); }

  // The next order, if one has come. One that comes wakes the loop.
  std::optional<wire::KeeperOrder> Read();
  void Send(const wire::KeeperStatus& status);

  // Whether an agent has connected or given an order since the last call, and so awaits a status.
  bool TakeAnswerOwed() { return std::exchange(answer_owed_, false); }

 private:
  void Use(Fd socket);

  EventLoop& loop_;
  Fd listener_;
  Fd socket_;
  bool answer_owed_ = true;
  Subscription listener_watch_;
  Subscription socket_watch_;
};

}  // namespace allstop::agent
