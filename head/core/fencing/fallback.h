#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/time.h"
#include "head/core/fencing/power_watch.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Notices when agents miss their deadlines, and decides on the fences that a set's policy asks for.
class Fallback {
 public:
  Fallback(JobState& state, PowerWatch& power) : state_(state), power_(power) {}

  // Both are for each tick.
  void ForgetOldFences();
  void Apply(NodeSet& set);

 private:
  // The nodes that have just become overdue, by job.
  using Overdue = std::map<std::string, std::vector<std::string>>;

  void NoteTrouble(const NodeSet& set, Node& node);
  void CheckDeadlines(const NodeSet& set, Node& node, Overdue& newly_overdue);
  bool IsRipe(const NodeSet& set, const Node& node);
  bool TakesSetAlong(const NodeSet& set, const Node& node);
  bool CountFence(const NodeSet& set);
  void DecideFences(NodeSet& set);

  JobState& state_;
  PowerWatch& power_;
  // When each of the record's recent fences began. One from before this head's start has none.
  std::map<std::string, AwakeTime> fence_times_;
};

}  // namespace allstop::head
