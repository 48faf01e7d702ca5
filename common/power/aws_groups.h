// EC2 Auto Scaling. A group terminates a member that is stopped, and replaces one that is
// terminated behind its back.
#pragma once

#include <string>

#include "common/power/cloud.h"

namespace allstop::power {

// The X of "An error occurred (X) when calling ...".
std::string AwsErrorCode(const absl::StatusOr<RunResult>& result);

// The group in the description of an instance, or empty.
std::string AutoScalingGroupOf(const Json& instance);

class AutoScaling {
 public:
  explicit AutoScaling(const CloudCli& cli) : cli_(cli) {}

  // Those of the instances that still count towards the capacity of their groups.
  absl::StatusOr<Names> Counted(const Names& ids) const;

  // Has the groups terminate the instances and shrink by as many. It fails for an instance only if
  // a later attempt is likely to work, since a group that refuses must not keep a machine on.
  ByName<absl::Status> Shrink(const Names& ids) const;

  // Zero if it cannot be read.
  int MinimumSize(const std::string& group) const;

 private:
  const CloudCli& cli_;
};

}  // namespace allstop::power
