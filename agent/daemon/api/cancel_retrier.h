#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/daemon/api/relay.h"

namespace allstop::agent {

// Goes on relaying a cancel after its caller has left, until each of the job's nodes has it or the
// head has taken it over.
class CancelRetrier {
 public:
  // Takes up the cancels that no head has confirmed, in case this agent was relaying them before.
  CancelRetrier(Driver& driver, Peers& peers);

  // For a job whose cancel this node has recorded.
  void Deliver(const std::string& job_id);

 private:
  struct Retry {
    BootTime since;
    std::optional<Relay> relay;
    Subscription timer;
  };

  void Try(const std::string& job_id);
  void OnTried(const std::string& job_id);

  Driver& driver_;
  Peers& peers_;
  std::map<std::string, Retry> retries_;
};

}  // namespace allstop::agent
