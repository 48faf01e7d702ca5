#pragma once

#include <list>

#include "agent/daemon/driver/driver.h"
#include "agent/daemon/driver/helper_runs.h"
#include "agent/daemon/driver/stray_census.h"

namespace allstop::agent {

// Answers FreeGpus for this node, with the same check that `allstop check --kill` runs.
class GpuFreer {
 public:
  GpuFreer(Driver& driver, StrayCensus& census)
      : driver_(driver), census_(census), helpers_(driver.loop(), "check") {}

  Subscription Answer(const v1::FreeGpusRequest& request, Driver::Reply reply);

 private:
  Driver& driver_;
  StrayCensus& census_;
  HelperRuns helpers_;
  // A stray that has been signalled is killed in time even if nobody waits for that.
  std::list<Subscription> ladders_;
};

}  // namespace allstop::agent
