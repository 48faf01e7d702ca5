// What a keeper's core asks its driver to do, and what the driver reports back. No task may block.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <variant>

#include "agent/keeper/core/process_evidence.h"
#include "agent/keeper/core/timeline.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::agent {

// How many processes a receipt names, of those that were killed and of those that survive.
inline constexpr int kMostNamedProcesses = 16;

// Answered by OnStarted or OnCommandNeverRan.
struct StartCommand {};

// Answered by OnProcessTaskDone.
struct ProcessTask {
  enum class Tree {
    kPart,
    // What hooks and the CLIs of engines have left running.
    kLeftovers,
  };

  enum class Action {
    // For a part that runs, and for a hook that is about to be cut off.
    kFindPastShims,
    // Keep the processes from forking, since the kill is about to follow.
    kHalt,
    // Measure the processes, and let go of those that serve other jobs too.
    kPrepare,
    kSignal,
    // Send the signal to those whose turn has come since, and note who has exited.
    kFollowSignal,
    // Repeated until the tree is gone.
    kKill,
    // The same, after listing the victims.
    kListAndKill,
    kLook,
    kListSurvivors,
    // End the services that were let go of, unless another job uses them.
    kSignalIdleServices,
    kKillIdleServices,
  };

  Tree tree;
  Action action;
  // For the polite signal: the end of the grace.
  BootTime kill_at = kNever;
  // Likewise: a container, or other work that the job has started outside its tree, may be saving.
  bool saves_elsewhere = false;
};

// Send a signal that does not end the job. Answered by OnNotified.
struct NotifyProcesses {
  std::string signal;
};

// Each action fills in only its own fields.
struct ProcessReport {
  // For kPrepare.
  int64_t resident_bytes = 0;
  // For kFindPastShims, kPrepare and the first kill: by name, the programs that have shims and were
  // found running without having come through them.
  std::map<std::string, Repeated<wire::Launch>> past_shims;
  // The launches among earlier ones whose program may have been signalled, or lost its connection.
  std::vector<uint64_t> cut_off;

  // For kSignal, kListAndKill and kListSurvivors: how many there were, and the first few.
  int count = 0;
  Repeated<v1::Process> named;

  // For kSignal and kFollowSignal. The moments lack their times.
  Repeated<v1::Moment> moments;
  // There is more for kFollowSignal to do, at each event and at this time.
  bool follows_signal = false;
  BootTime follow_at = kNever;

  // For kLook.
  ProcessEvidence evidence;
  // Among the leftovers, when a process that is still alive was first killed.
  BootTime survivor_killed_at = kNever;

  // For the idle services: one is still being ended, or may yet be.
  bool services_left = false;
};

// Names one run of allstop-helper.
using RunId = int64_t;

// Answered by OnHelperAnswer, in a later round.
struct StartHelper {
  RunId run;
  // It lacks what only the driver knows: the part's processes, its mounts and its shims.
  wire::HelperRequest request;
  // The run may leave processes behind, so it has to be started among the leftovers.
  bool contained;
  bool runs_hooks;
};

// Kill the helper. Its answer is no longer wanted.
struct EndHelper {
  RunId run;
};

// Replace the file from which a later keeper learns of the part's resources.
struct SaveResources {
  wire::TrackedResources record;
};

using KeeperTask =
    std::variant<StartCommand, ProcessTask, NotifyProcesses, StartHelper, EndHelper, SaveResources>;
using KeeperTasks = std::deque<KeeperTask>;

}  // namespace allstop::agent
