#pragma once

#include <optional>
#include <string>

#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::agent {

using Rung = wire::HelperRequest::Rung;

// One of a part's resources, and how far the keeper has got with it.
struct ResourceEntry {
  // A resource can bring back those of later stages, so they are checked in this order. The
  // leftovers have their place after kHooks.
  enum class Stage { kMadeByJob, kHooks, kMadeByHooks, kClaims };

  const v1::Resource& resource() const { return tracked.resource(); }
  v1::Check::Result last_result() const { return last.check().result(); }
  // No further run of the helper could tell more.
  bool finished() const {
    const bool unfollowed = resource().has_unfollowed() && last.check().permanent();
    return gone || unfollowed || (moot && look != wire::HelperRequest::FORGO);
  }

  // Kept by ResourceList.

  wire::TrackedResource tracked;
  Stage stage{};
  // The part never asked for it, and only must not leave anything of its own there.
  bool unclaimed = false;
  // It needs no check: a claim from before a reboot, a resource of a command that never started, or
  // one that an inner part has finished with.
  bool moot = false;
  // Those that were added together have the same number.
  int batch = 0;
  // One of its batch has failed its first look. It is dropped once it has been forgone.
  bool rejected = false;
  // A run of the helper that has to come before any other.
  std::optional<Rung> look;
  // If that is NOTIFY: the signal.
  std::string notice;

  // Kept by the checks.

  // Nothing before it can bring it back.
  bool settled = false;
  // It is a claim or has hooks, and some work before it is not known to be gone.
  bool behind_work = false;
  // A run that was settled from start to end has found it gone.
  bool gone = false;

  // Kept by HelperSchedule.

  std::optional<RunId> run;
  // Of the run that is under way, or else of the last.
  Rung run_rung{};
  bool run_settled = false;
  // The run has begun its answer.
  bool run_answering = false;
  wire::HelperResponse last;
  // The kill has ended a run of the grace, which then had no chance to remember what it did.
  bool cut_short = false;
  BootTime next_run;
  absl::Duration pause;
  // For a resource that is watched while the job runs.
  std::optional<BootTime> next_watch;
  absl::Duration watch_pause;
};

}  // namespace allstop::agent
