// The seam to whatever can power machines off.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/model/power.h"

namespace allstop {
class Config;
}

namespace allstop::power {

// Every method takes instance ids and returns one result for each, in order, so that one bad id
// never shields the others. Methods block, but not past the provider's timeout for each program
// they run, and may be called from several threads at once. Callers do the retrying.
class Provider {
 public:
  using Ids = std::vector<std::string>;

  virtual ~Provider() = default;

  // STOPPED and TERMINATED are taken as proof that the machine runs nothing. An instance that is
  // merely not found, or an answer that cannot be understood, is therefore an error.
  virtual std::vector<absl::StatusOr<Instance>> Describe(const Ids& ids) const = 0;

  // Asks for a power-off. Success means only that the request was taken. Safe to repeat.
  virtual std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const = 0;

  // Finds out, as far as it can without harm, whether PowerOff would work.
  virtual std::vector<absl::Status> Check(const Ids& ids, Action action) const = 0;

  // The IP addresses of an instance that is on, as inet_ntop writes them. They show whether a
  // caller is the instance that it claims to be.
  virtual absl::StatusOr<std::vector<std::string>> Addresses(const std::string& /*id*/) const {
    return absl::UnimplementedError("this provider cannot tell an instance's addresses");
  }
};

}  // namespace allstop::power
