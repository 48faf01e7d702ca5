// The calls to Azure for the machines of one place. That is a resource group, whose machines are
// VMs, or a uniform scale set, whose machines are numbered members and have an API of their own. A
// member of a flexible scale set is an ordinary VM. Deleting a member of either kind shrinks its
// set.
//
// One run of `az vm` serves many VMs. But in Debian 12 those commands fail before they call Azure,
// so there each VM takes a run of `az rest`, as a member of a uniform scale set does.
//
// Azure ignores case, and varies it from one answer to the next, so names here are in lower case.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "common/power/cloud.h"

namespace allstop::power {

std::string LowerAt(const Json& json, absl::string_view path);

class AzurePlace {
 public:
  // `place` is GROUP or GROUP/SCALE_SET.
  AzurePlace(const CloudCli& cli, std::string subscription, const std::string& place);

  // The machines' resource type, such as "Microsoft.Compute/virtualMachines".
  std::string Type() const;
  std::string ResourceId(const std::string& name) const;

  // Each machine with its instance view. UNAVAILABLE is an error from Azure, or a machine's
  // absence.
  ByName<absl::StatusOr<Json>> View(const Names& names) const;

  // The machines that exist.
  absl::StatusOr<std::set<std::string>> List() const;

  // Those of `names` that were deleted or evicted, and not created or started afterwards.
  absl::StatusOr<std::set<std::string>> Ended(const Names& names) const;

  // Does not wait for the action. UNKNOWN means that some requests were taken, but not which.
  ByName<absl::Status> Request(const Names& names, Action action) const;

  // For a machine that has been viewed.
  absl::StatusOr<Names> Addresses(const std::string& name, const Json& vm) const;
  absl::StatusOr<Json> Locks() const;
  // The caller's roles on a machine.
  absl::StatusOr<Json> Permissions(const std::string& name) const;

  // The id of the scale set that a viewed machine is in, or empty.
  std::string ScaleSetOf(const Json& vm) const;
  // What an autoscale setting keeps that set at. Zero if there is none, or it cannot be read.
  int MinimumSize(const std::string& scale_set_id) const;

 private:
  std::string GroupId() const;
  std::string ScaleSetId() const;
  // The name in a resource id, if that is of a machine of this place.
  std::string NameIn(const std::string& resource_id) const;
  // The group's entries of the last seven days.
  absl::StatusOr<Json> ActivityLog() const;
  // Unset if this az has the command in a state that cannot work.
  std::optional<absl::StatusOr<RunResult>> RunUnlessBroken(const Argv& command) const;
  // Both are unset where `az vm` is of no use.
  std::optional<absl::StatusOr<RunResult>> RunVmCommand(const Argv& command) const;
  std::optional<absl::StatusOr<RunResult>> RunOnEach(Argv command, const Names& names) const;
  Argv InGroup(const Argv& command) const;
  absl::StatusOr<RunResult> Rest(const std::string& method, const std::string& url) const;
  // All pages of a list, with `properties` lifted to the top as `az vm` has them.
  absl::StatusOr<Json> RestList(std::string url) const;
  absl::StatusOr<Json> RestGet(const std::string& url) const;
  ByName<absl::StatusOr<Json>> Pick(const Names& names, const absl::StatusOr<Json>& vms,
                                    const absl::Status& missing) const;
  absl::Status FailureOfAny(const absl::StatusOr<RunResult>& run) const;

  const CloudCli& cli_;
  std::string subscription_;
  std::string group_;
  // Empty for a resource group.
  std::string scale_set_;
};

// The last words of the operation's name in a permission, such as "deallocate/action".
std::string AzureOperationOf(Action action);

}  // namespace allstop::power
