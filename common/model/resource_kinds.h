// The table of the kinds of resource. A kind's row has all that is known of it outside
// allstop-helper, so that no other code has to name a kind.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {

inline constexpr int kMostResources = 64;

// How a resource has to be treated. It may depend on more than the kind.
struct ResourceTraits {
  enum class Role {
    // Something that runs for the job. A helper stops and checks it, as the job's user.
    kWork,
    // The user's own commands. They may start more work, so their helper gets the part's shims,
    // and it enters the job's directory itself, in order to say why if it cannot.
    kCommands,
    // Something that is only looked at, never stopped. Its helper has the keeper's rights.
    kClaim,
    // It is on no node. The head drives it, and a keeper refuses it.
    kDrivenByHead,
  };

  // The mount namespace in which a helper deals with the resource. Among the wrong mounts, a check
  // may find nothing rather than fail, which would pass for "gone".
  enum class Mounts {
    kKeepers,
    // The job's, if the keeper can enter it. What comes back after a reboot does so among the
    // machine's own mounts, so from then on it is the keeper's.
    kJobsIfPossible,
    // The same, except that without a reboot the check of a resource that no shim has attached has
    // to fail outside the job's. What a shim has attached is also in the part's process tree.
    kJobsUnlessShimmed,
    // The job's, or the check has to fail.
    kJobs,
  };

  Role role = Role::kWork;
  // It may outlast a power-off of its node.
  bool off_node = true;
  // The job's commands may yet make it, so it cannot be verified before the parts on nodes are.
  bool awaits_parts = false;
  Mounts mounts = Mounts::kKeepers;
  // A run of the helper that takes longer counts as a failed check.
  absl::Duration run_timeout = absl::Seconds(30);
  // If set, the resource may run below processes of this name in the job's own tree. The helper has
  // the polite signal sent there, so the keeper must not send a second one.
  const char* supervisor = nullptr;
  // Its tools start services in the job's tree that other jobs go on to use.
  bool starts_shared_services = false;
  // Its shim tells only the innermost part, whose first look tells those around it.
  bool for_innermost_part = false;
  // Its driver knows the rung NOTIFY.
  bool takes_notices = false;
  // Its launcher returns because of a run's own signal, and only that run knows what it found.
  bool run_outlasts_launch = false;
};

struct ResourceKind {
  // A check that every part gets without asking for it, on nodes that may have GPUs.
  struct UnclaimedCheck {
    // As ParseResource reads it.
    const char* resource;
    // In receipts.
    const char* name;
  };

  v1::Resource::KindCase id;
  // A person writes a resource as PREFIX:REST. A kind without a prefix needs no `parse`, and the
  // result of `parse` need not pass `check`. A prefix that ends in TYPE takes any word there.
  std::vector<absl::string_view> prefixes;
  absl::Status (*parse)(absl::string_view prefix, absl::string_view rest, v1::Resource& resource);
  // Names the resource in receipts.
  std::string (*show)(const v1::Resource& resource);
  // What passes has to be safe as a program's argument.
  absl::Status (*check)(const v1::Resource& resource);
  ResourceTraits (*traits)(const v1::Resource& resource);

  // The rest is optional.

  // The programs that get a shim on a job's PATH.
  std::vector<absl::string_view> shims;
  // One of them that only runs others. What it runs does not count as having come through a shim.
  absl::string_view wrapper;
  // One of them that may run the user's own code on this node. Below it, only the launcher whose
  // work it `covers` counts as having come through a shim.
  struct {
    absl::string_view program;
    absl::string_view covers;
  } runner;
  // The word in JobSpec.no_follow with which a job hands over what those programs start.
  absl::string_view no_follow_name;
  // Clears the fields that a helper's first look fills in.
  void (*clear_output)(v1::Resource& resource) = nullptr;
  // Clears the fields that may be large, and that `show` does not need.
  void (*abridge)(v1::Resource& resource) = nullptr;
  std::optional<UnclaimedCheck> unclaimed;
};

// In the order in which resources of one role are checked. The first row stands for the kinds that
// this release does not know.
const std::vector<ResourceKind>& ResourceKinds();

const ResourceKind& KindOf(const v1::Resource& resource);

// For each run of each of their commands.
absl::Duration TimeoutOf(const v1::Hooks& hooks);

}  // namespace allstop
