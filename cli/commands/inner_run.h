// An `allstop run` inside another job. The job that it waits for is that job's work too, but only
// this process passes a cancel on, and it may be killed first. So the parts around it are in doubt
// from before the inner job starts until it has been seen to end.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace allstop::cli {

// Outside a job it does nothing.
class InnerRun {
 public:
  InnerRun();

  // The inner job must not start unless this succeeds.
  absl::Status Begin() const;
  // The inner job is final, or has been refused.
  void End() const;
  // For a job that nobody waits for, in place of the other two.
  void HandOver(const std::string& job_id) const;

 private:
  // The runtime directories of the parts around this process.
  std::vector<std::string> parts_;
  const uint64_t launch_id_;
};

}  // namespace allstop::cli
