#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/daemon/core/core.h"
#include "agent/daemon/driver/config.h"
#include "common/os/background.h"
#include "common/os/cgroup.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// The agent's connections to keepers. It carries out KeeperCommands, and feeds what keepers say to
// the core. The way to a keeper leads over the state disk, which only a thread of its own touches.
class KeeperPool {
 public:
  // Keepers are started in the cgroup `home`, if there is one: outside those of the agent and of
  // every job.
  KeeperPool(EventLoop& loop, const AgentConfig& config, std::string home,
             std::function<Core&()> core)
      : loop_(loop), config_(config), home_(std::move(home)), core_(std::move(core)) {}

  void Execute(KeeperCommand command);

 private:
  struct Connection {
    Fd socket;
    Fd pidfd;
    pid_t pid = 0;
    Subscription watch;
  };

  struct Spawned {
    Child child;
    Subscription watch;
  };

  // A command that waits for the disk.
  struct Opening {
    // With the latest order.
    KeeperCommand command;
    Subscription deadline;
    bool given_up = false;
  };
  // What the disk has given for one: a connection to the part's keeper, or else the part's lock.
  struct Opened {
    Fd socket;
    absl::StatusOr<Fd> lock;
  };

  void Open(KeeperCommand command);
  void OnOpened(const std::string& job_id, Opened& opened);
  void Fail(const KeeperCommand& command, const absl::Status& why);
  static void Evict(const Connection& connection, const wire::ProcessId& subreaper);
  absl::Status Spawn(const std::string& job_id, wire::KeeperSetup& setup, const Fd& lock);
  absl::Status Reconnect(const std::string& job_id, Fd socket, const wire::KeeperOrder& order);
  void Track(const std::string& job_id, Fd socket, Fd pidfd, pid_t pid);
  void Read(const std::string& job_id);

  EventLoop& loop_;
  const AgentConfig& config_;
  std::string home_;
  std::function<Core&()> core_;
  std::map<std::string, Opening> openings_;
  std::map<std::string, Connection> connections_;
  // The keepers that this process has to reap.
  std::map<pid_t, Spawned> children_;
  Worker disk_;
};

}  // namespace allstop::agent
