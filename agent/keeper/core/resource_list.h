#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/keeper/core/resource_entry.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::agent {

// Which resources a part has beside its processes. It admits and rejects them, lists them in the
// receipt, and keeps the record from which a later keeper learns of them.
class ResourceList {
 public:
  ResourceList(v1::Receipt& receipt, KeeperTasks& tasks) : receipt_(receipt), tasks_(tasks) {}

  // The job's own account and exec context, for the resources that come without.
  const wire::TrackedResources& job() const { return job_; }
  void SetJob(wire::TrackedResources job);

  // For a keeper that replaces a dead one. `stored` is NOT_FOUND if there is no record.
  void Load(const wire::KeeperSetup& setup, const absl::StatusOr<wire::TrackedResources>& stored);
  // An earlier keeper's record is missing, so there may be resources that nobody knows of.
  bool incomplete() const { return incomplete_; }
  // Nothing shows that there were any, so they do not count against the node.
  bool lost_ones_never_seen() const { return lost_ones_never_seen_; }

  void AddUnclaimed(const wire::TrackedResource& tracked);

  // Adds all or none. One that is already there is no error.
  absl::Status Add(const Repeated<wire::TrackedResource>& batch);

  // For unfollowed work that the keeper has found itself, and so must not refuse.
  // What the head has once heard of outlasts a power-off, so a harmless call can be left out.
  void AddMet(const wire::TrackedResource& tracked, bool if_it_starts_work);

  void OnReturned(uint64_t launch_id);
  void OnListed(uint64_t launch_id);

  // Unset while one of them awaits its first look, which may reject it.
  std::optional<absl::Status> Admitted(const Repeated<wire::TrackedResource>& batch) const;

  // Whether one that has been admitted reaches beyond the node, as its first look may have found.
  bool ReachesOffNode(const wire::TrackedResource& tracked) const;

  // Takes in the answer of the run that has just ended, and may drop entries.
  void OnAnswer(ResourceEntry& entry, bool answered);

  // The command never ran, so the resources were never the part's.
  void ForgoAll();

  // Someone has vouched for the part. That cannot cover what the keeper's own repeats of a hook
  // have made, so only that still needs a check.
  void KeepOnlyWhatHooksMade();

  void EndRun(ResourceEntry& entry);

  // The record, if it has changed since the last call.
  std::optional<wire::TrackedResources> TakeUnsaved();
  bool has_unsaved() const { return unsaved_ && !incomplete_; }
  bool has_started() const { return receipt_.has_start_time(); }

  // In the order of their checks.
  std::vector<ResourceEntry>& entries() { return entries_; }
  const std::vector<ResourceEntry>& entries() const { return entries_; }

 private:
  ResourceEntry& Insert(const wire::TrackedResource& tracked);
  bool ReplaceInnerPart(const wire::TrackedResource& tracked, size_t room);
  void AddLaunches(const wire::TrackedResource& tracked);
  void OnLaunchesChanged(ResourceEntry& entry);
  void Reject(const ResourceEntry& culprit);
  const ResourceEntry* Find(const wire::TrackedResource& tracked) const;
  void ListInReceipt();

  v1::Receipt& receipt_;
  KeeperTasks& tasks_;
  // Without its resources.
  wire::TrackedResources job_;
  std::vector<ResourceEntry> entries_;
  int batches_ = 0;
  // Why resources were rejected, by their names.
  std::map<std::string, absl::Status> rejections_;
  bool incomplete_ = false;
  bool lost_ones_never_seen_ = false;
  bool unsaved_ = false;
};

}  // namespace allstop::agent
