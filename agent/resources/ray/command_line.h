// What the shim makes of the arguments of ray. Nothing here does I/O.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "agent/resources/shared/options.h"

namespace allstop::resources {

// The arguments of `ray job submit`.
class RaySubmission {
 public:
  // Unset for any other command, and for one that only prints its help.
  static std::optional<RaySubmission> Read(const Argv& arguments);

  // Empty if the option is not given.
  std::string Value(const std::string& name) const;

  // Adds `members`, which is JSON without its braces, to the job's metadata. A job with no runtime
  // environment gets one too. It would otherwise take idle workers, whose children bear no job's
  // id.
  Argv Marked(const std::string& members) const;

 private:
  Argv arguments_;
  // The index after "submit".
  size_t start_ = 0;
  // The last of each name.
  std::map<std::string, Option> options_;
};

}  // namespace allstop::resources
