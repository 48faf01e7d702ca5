#pragma once

#include <cstddef>

#include "agent/daemon/driver/driver.h"
#include "agent/daemon/driver/holder_finder.h"

namespace allstop::agent {

// Searches for the node's strays every few seconds, and tells the core.
class StrayCensus {
 public:
  StrayCensus(Driver& driver, HolderFinder& holders);

  // The driver no longer lists these.
  void OnEnded(const Repeated<v1::Holder>& ended);

 private:
  void AwaitGpus();
  void Search();
  void OnRound();

  Driver& driver_;
  HolderFinder& holders_;
  size_t unfinished_parts_ = 0;
  Subscription rounds_;
  // The search that is under way, or the wait for the next.
  Subscription next_;
};

}  // namespace allstop::agent
