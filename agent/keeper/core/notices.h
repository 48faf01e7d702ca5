#pragma once

#include <deque>
#include <optional>
#include <string>
#include <utility>

#include "agent/keeper/core/resource_list.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"

namespace allstop::agent {

// A notice is a signal that does not end the job, as `allstop signal` sends one. It goes to the
// part's processes, and through helpers to its resources. One is under way at a time.
class Notices {
 public:
  Notices(ResourceList& resources, KeeperTasks& tasks) : resources_(resources), tasks_(tasks) {}

  // A repeat of a request sends nothing, and has the result of the first.
  absl::Status Begin(const v1::SignalJobRequest& request);

  void OnSent(int count, const std::string& problem = "");

  // Unset while it is under way.
  std::optional<v1::SignalJobResponse::Result> ResultOf(const std::string& request_id) const;

 private:
  bool IsUnderWay() const;

  ResourceList& resources_;
  KeeperTasks& tasks_;
  // The latest few, with their request ids.
  std::deque<std::pair<std::string, v1::SignalJobResponse::Result>> results_;
};

}  // namespace allstop::agent
