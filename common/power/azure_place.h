// The calls to Azure for the machines of one place. That is a resource group, whose machines are
// VMs, or a uniform scale set, whose machines are numbered members and have an API of their own. A
// member of a flexible scale set is an ordinary VM. Deleting a member of either kind shrinks its
// set.
//
// Azure ignores case, and varies it from one answer to the next, so names here are in lower case.
#pragma once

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

  absl::StatusOr<Names> Addresses(const std::string& name) const;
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
  absl::StatusOr<RunResult> ListMembers(const std::string& flag) const;
  absl::StatusOr<RunResult> RunOnEach(Argv command, const Names& names) const;
  absl::StatusOr<RunResult> RunInGroup(const Argv& command) const;
  absl::StatusOr<RunResult> Rest(const std::string& method, const std::string& url) const;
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
