#pragma once

#include <optional>

#include "agent/keeper/core/resource_list.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::agent {

// What a part's command waits for before it starts, and for how long.
class StartGate {
 public:
  enum class Awaited {
    kNothing,
    // For `run`: the user database and the disk, which the driver is asking.
    kPlan,
    // For `run`: the command's resources, which have to be looked at and saved.
    kRecord,
    // For `exec`: the reaper, which has the command as its child.
    kReaper,
  };

  StartGate(BootTime now, const wire::KeeperSetup& setup, ResourceList& resources);

  Awaited awaited() const { return awaited_; }
  BootTime deadline() const { return deadline_; }

  // Adds the resources that the command names.
  absl::Status OnPrepared();

  void OnExecGreeted();
  void OnExecAwaitsHead(BootTime now);
  void OnExecLeft();

  // Nothing is awaited any more.
  void Clear();

  // For a part that is ending. A command that has not started never will.
  void Close();

  // OK once a command of `run` is to be started, and an error once a command has waited in vain.
  // Either comes only once.
  std::optional<absl::Status> Advance(BootTime now, bool on_disk, bool off_node_noted);

 private:
  std::optional<absl::Status> Recorded(bool on_disk, bool off_node_noted) const;

  const wire::KeeperSetup& setup_;
  ResourceList& resources_;
  Repeated<wire::TrackedResource> named_;
  Awaited awaited_ = Awaited::kNothing;
  BootTime deadline_ = kNever;
};

}  // namespace allstop::agent
