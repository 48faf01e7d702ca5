// Compute Engine's managed instance groups, which recreate a member that they have not stopped or
// deleted themselves.
#pragma once

#include <compare>
#include <map>
#include <string>

#include "common/power/cloud.h"

namespace allstop::power {

// The rule for the names of zones, instances and groups.
bool IsGceLabel(const std::string& text);

class ManagedGroup {
 public:
  // The names of `instances` by the group that created each, which its `metadata` tells. An
  // instance may have been abandoned by that group since.
  static std::map<ManagedGroup, Names> Creators(const ByName<Json>& instances);

  const std::string& name() const { return name_; }

  // Those of `names` that the group still manages.
  absl::StatusOr<Names> Members(const CloudCli& cli, const Names& names) const;

  // Has the group delete those of the instances that it manages, and shrink by as many.
  absl::Status Shrink(const CloudCli& cli, const Names& names) const;

  // That of its autoscaler. Zero if it has none, or if it cannot be read.
  int MinimumSize(const CloudCli& cli) const;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for a pointer.
  auto operator<=>(const ManagedGroup&) const = default;

 private:
  absl::StatusOr<RunResult> Run(const CloudCli& cli, const std::string& verb,
                                const Argv& flags) const;

  std::string name_;
  // "--zone=ZONE" or "--region=REGION".
  std::string scope_;
};

}  // namespace allstop::power
