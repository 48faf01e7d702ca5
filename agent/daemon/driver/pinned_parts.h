#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Brings the parts of some jobs back from the history, and keeps them in memory for as long as it
// lasts. The driver's observers run whenever its result may have changed.
class PinnedParts {
 public:
  PinnedParts(Driver& driver, std::vector<std::string> job_ids);
  ~PinnedParts();

  PinnedParts(const PinnedParts&) = delete;
  PinnedParts& operator=(const PinnedParts&) = delete;

  const std::vector<std::string>& job_ids() const { return job_ids_; }

  // Unset while a look-up is under way. If it is OK, a job that has no part in memory has none on
  // this node. After an error that is not known.
  std::optional<absl::Status> Result();

 private:
  Driver& driver_;
  const std::vector<std::string> job_ids_;
  // How many of the first ids have been looked up with success.
  size_t known_ = 0;
};

}  // namespace allstop::agent
