#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "agent/keeper/containment/part_processes.h"
#include "agent/keeper/core/keeper_core.h"
#include "agent/keeper/driver/gpu_watcher_link.h"
#include "agent/keeper/driver/helper_run.h"
#include "agent/keeper/driver/mount_namespaces.h"
#include "agent/keeper/driver/pid_history.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// The runs of allstop-helper that the core has asked for.
class HelperPool {
 public:
  HelperPool(EventLoop& loop, const wire::KeeperSetup& setup, PartProcesses& processes)
      : loop_(loop), setup_(setup), processes_(processes), pids_(processes) {}

  void Start(StartHelper task);
  void End(RunId run) { runs_.erase(run); }

  // Tells the core of what the helpers have written.
  void Collect(KeeperCore& core);

  // Has a helper publish a caller's claims on containers.
  std::unique_ptr<HelperRun> Publish(const wire::Attachment& attachment,
                                     const wire::Account& account);

  // The helpers that check GPUs ask a watcher, which needs a head start to open the drivers.
  void HoldGpuWatcher();
  void ReleaseGpuWatcher() { gpu_watcher_.reset(); }
  // What leads hooks to the part's engine socket.
  void SetEngineVariables(Environment variables) { engine_variables_ = std::move(variables); }

  MountNamespaces& mount_namespaces() { return mount_namespaces_; }
  PidHistory& pids() { return pids_; }

 private:
  bool RunsAmongJobsMounts(const wire::TrackedResource& tracked) const;
  void AddShims(wire::ExecContext& context) const;

  EventLoop& loop_;
  const wire::KeeperSetup& setup_;
  PartProcesses& processes_;
  Environment engine_variables_;
  MountNamespaces mount_namespaces_;
  PidHistory pids_;
  std::optional<GpuWatcherLink> gpu_watcher_;
  std::map<RunId, HelperRun> runs_;
};

}  // namespace allstop::agent
