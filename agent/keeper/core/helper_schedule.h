#pragma once

#include <cstddef>
#include <optional>

#include "agent/keeper/core/leftovers.h"
#include "agent/keeper/core/resource_list.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/time.h"

namespace allstop::agent {

// When allstop-helper runs for which resource. A run is told the rung that the ladder is on, and
// runs are repeated until the resource is gone.
class HelperSchedule {
 public:
  HelperSchedule(const wire::KeeperSetup& setup, size_t most_runs, ResourceList& list,
                 Leftovers& leftovers, KeeperTasks& tasks);

  // Some things can be seen only while the processes live, such as what they hold of a device. So
  // the ladder begins only once this has returned true, when each has been surveyed or has had its
  // time.
  bool Survey(BootTime now);

  // The ladder has begun, has sent the polite signal, and has reached the kill.
  void OnLadderBegun();
  void OnSignal(const v1::StopPolicy& policy);
  void OnKill() { rung_ = wire::HelperRequest::KILL; }

  bool killing() const { return rung_ == wire::HelperRequest::KILL; }
  // Says which signal is the polite one.
  const v1::StopPolicy& policy() const { return policy_; }
  // Whether a helper is running that may be among the leftovers.
  bool RunsAmongLeftovers() const;
  // Whether something that the job has made has yet to get the signal, or to end after it.
  bool MayBeSaving() const;

  // Null if the run has been ended.
  ResourceEntry* EntryOf(RunId run);
  void OnAnswering(RunId run);
  void OnAnswer(BootTime now, RunId run, const absl::StatusOr<wire::HelperResponse>& answer,
                v1::Receipt& receipt);

  // A pass goes through the resources once. Continue deals with the next one, and returns false if
  // there was none.
  void BeginPass();
  bool Continue(BootTime now);
  // When the next pass is due if nothing happens before.
  BootTime wake_at() const { return wake_at_; }

 private:
  void EndOutdatedRun(ResourceEntry& entry);
  bool MayRun(const ResourceEntry& entry) const;
  std::optional<Rung> DueRung(BootTime now, ResourceEntry& entry);
  void Start(ResourceEntry& entry, Rung rung);
  void VoidWhatHooksMade(const ResourceEntry& starting);
  wire::HelperRequest RequestFor(const ResourceEntry& entry) const;

  const wire::KeeperSetup& setup_;
  const size_t most_runs_;
  ResourceList& list_;
  Leftovers& leftovers_;
  KeeperTasks& tasks_;

  std::optional<BootTime> survey_until_;
  // Set once the ladder has begun.
  std::optional<Rung> rung_;
  bool had_grace_ = false;
  v1::StopPolicy policy_;
  RunId last_run_ = 0;

  // Of the pass that is under way.
  size_t next_entry_ = 0;
  std::optional<BootTime> pass_began_;
  BootTime wake_at_ = kNever;
};

}  // namespace allstop::agent
