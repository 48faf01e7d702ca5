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

  // Asks for a power-off or a reboot. Success means only that the request was taken. A power-off is
  // safe to repeat.
  virtual std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const = 0;

  // Finds out, as far as it can without harm, whether PowerOff would work.
  virtual std::vector<absl::Status> Check(const Ids& ids, Action action) const = 0;

  // Fails for each instance that is known to be in an autoscaling group which would undo the
  // policy's fences. A question that goes unanswered is no failure here, but one of Check.
  virtual std::vector<absl::Status> CheckHolds(const Ids& ids,
                                               const v1::FallbackPolicy& /*policy*/) const {
    return std::vector<absl::Status>(ids.size());
  }

  // "aws", "gcp" or "azure". Empty for a provider that is no cloud, and so has no such groups.
  virtual std::string cloud() const { return ""; }

  // The IP addresses of an instance that is on, as inet_ntop writes them. They show whether a
  // caller is the instance that it claims to be.
  virtual absl::StatusOr<std::vector<std::string>> Addresses(const std::string& /*id*/) const {
    return absl::UnimplementedError("this provider cannot tell an instance's addresses");
  }
};

}  // namespace allstop::power
