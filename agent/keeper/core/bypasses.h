#pragma once

#include <cstdint>
#include <map>

#include "agent/keeper/core/resource_list.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/time.h"

namespace allstop::agent {

// Puts launchers that have got past their shims on record, as unfollowed work. The ladder looks for
// them, and so does a part that runs, since its node or its launcher may die before any ladder.
class Bypasses {
 public:
  Bypasses(const wire::KeeperSetup& setup, ResourceList& resources, KeeperTasks& tasks)
      : setup_(setup), resources_(resources), tasks_(tasks) {}

  // For each round of a part that runs. Its lease's renewals see to it that there are rounds.
  void LookIfDue(BootTime now);

  void OnReport(const ProcessTask& task, const ProcessReport& report);

 private:
  const wire::KeeperSetup& setup_;
  ResourceList& resources_;
  KeeperTasks& tasks_;
  BootTime next_look_ = kNever;
  // By the id of each launch that has been seen: how many looks in a row have missed it since.
  std::map<uint64_t, int> misses_;
};

}  // namespace allstop::agent
