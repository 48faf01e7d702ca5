#pragma once

#include <string>

#include "agent/keeper/containment/exempt_processes.h"
#include "common/base/status.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// Keeps a watcher of GPUs running for as long as this object lives. It connects to the one of that
// name, and starts one whenever there is none. Nothing here waits for the watcher.
class GpuWatcherLink {
 public:
  GpuWatcherLink(EventLoop& loop, std::string name, ExemptProcesses& exempt);
  GpuWatcherLink(const GpuWatcherLink&) = delete;

  const std::string& name() const { return name_; }

 private:
  void Connect();
  absl::StatusOr<Fd> StartWatcher();
  void Read();
  void RetryLater();

  EventLoop& loop_;
  const std::string name_;
  ExemptProcesses& exempt_;
  Fd socket_;
  // For the socket, or else for the next try.
  Subscription watch_;
  BootTime tried_at_;
  absl::Duration pause_;
};

}  // namespace allstop::agent
