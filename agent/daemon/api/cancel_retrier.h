#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/daemon/api/relay.h"

namespace allstop::agent {

// Goes on relaying a cancel after its caller has left, until each of the job's nodes has it or the
// head has taken it over.
//
// A scheduler may kill a job on thousands of nodes at once, and each of them would then tell every
// other. So in a large set they leave that to the job's hub, and only ask it whether it is done.
class CancelRetrier {
 public:
  // Takes up the cancels that no head has confirmed, in case this agent was relaying them before.
  CancelRetrier(Driver& driver, Peers& peers);

  // For a job whose cancel this node has recorded.
  void Deliver(const std::string& job_id);

  // The same for a hub, at a peer's request. Returns whether every node has the cancel.
  bool TakeOver(const std::string& job_id);

 private:
  struct Retry {
    BootTime since;
    std::optional<Relay> relay;
    Subscription timer;
    // A peer has left the relay to this hub. The entry then stays until the head is back.
    bool taken_over = false;
    bool delivered = false;
  };

  void Try(const std::string& job_id);
  void OnTried(const std::string& job_id, bool done);

  Driver& driver_;
  Peers& peers_;
  std::map<std::string, Retry> retries_;
};

}  // namespace allstop::agent
