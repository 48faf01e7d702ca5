#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/keeper/containment/part_processes.h"
#include "agent/keeper/core/keeper_core.h"
#include "agent/keeper/driver/helper_pool.h"
#include "agent/keeper/driver/relay_pool.h"
#include "agent/keeper/driver/runtime_guard.h"
#include "allstop/internal/v1/caller.pb.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {

// Serves the job's own side: shims and `allstop attach`, which add resources, `allstop exec`
// and the far side of ssh, with their reapers. It finds out who is calling, and leaves it to the
// core when and what to answer.
class JobSocket {
 public:
  JobSocket(EventLoop& loop, const wire::KeeperSetup& setup, KeeperCore& core,
            PartProcesses& processes, HelperPool& helpers, AsyncWriter& writer)
      : loop_(loop),
        setup_(setup),
        core_(core),
        processes_(processes),
        helpers_(helpers),
        relays_(setup, processes.exempt, helpers.mount_namespaces()),
        guard_(
            loop, setup, writer, [this](Fd socket) { Accept(std::move(socket)); },
            [this](const Fd& socket) { AcceptEngineClient(socket); }) {}

  absl::Status Open();
  RuntimeGuard& guard() { return guard_; }

  // Returns what to set in `environment` for the job to find the shims and this socket. After a
  // failure nothing may be started, since its containers and remote commands would go unseen.
  absl::StatusOr<Environment> InstallShims(const Environment& environment,
                                           const std::vector<std::string>& shims);

  // For each round: before the core's tasks, and after the status has been published.
  void Read();
  void Answer(bool on_disk);

 private:
  struct Connection {
    Fd socket;
    Peer peer;
    Subscription watch;
    // The caller has named resources, and learns from the part's progress if they match nothing.
    bool names_resources = false;
    // An attachment whose claims are being published. The core hears of it again afterwards.
    std::unique_ptr<HelperRun> publication;
    wire::JobSocketRequest request;
    // Set for `allstop exec`: the progress that it was last sent.
    std::optional<wire::PartProgress> told;
    // It is the reaper of a remote command, and is needed no longer once it has been answered.
    bool done = false;
  };

  bool NeedsEngineSocket(const Environment& origin, const std::set<std::string>& shims) const;
  void Accept(Fd socket);
  void AcceptEngineClient(const Fd& socket);
  wire::JobSocketResponse ResponseWith(const std::optional<absl::Status>& answer) const;
  void Send(const Fd& socket, const std::optional<absl::Status>& answer) const;
  bool MayConnect(const Peer& peer);
  bool IsReaper(const Peer& peer) const;
  // Returns false if the caller has hung up.
  bool Serve(ConnectionId id, Connection& connection);
  absl::Status Handle(ConnectionId id, Connection& connection, wire::JobSocketRequest& request);
  absl::Status OnAttachment(Connection& connection, wire::Attachment& attachment);
  absl::Status OnGreeting(Connection& connection, const wire::Greeting& greeting);
  absl::Status OnReaperReport(const Peer& reaper, const wire::ReaperReport& report);
  absl::Status OnRemoteGreeting(const Connection& connection, const wire::Greeting& greeting);
  absl::Status OnRemoteReport(Connection& connection, const wire::ReaperReport& report);
  absl::Status OnOrder(const Connection& connection, const wire::KeeperOrder& order);
  void WatchReaper();
  void SendProgress(Connection& connection);

  EventLoop& loop_;
  const wire::KeeperSetup& setup_;
  KeeperCore& core_;
  PartProcesses& processes_;
  HelperPool& helpers_;
  RelayPool relays_;
  RuntimeGuard guard_;
  std::map<ConnectionId, Connection> connections_;
  ConnectionId last_connection_ = 0;
  std::optional<Fd> reaper_;
  Subscription reaper_watch_;
};

}  // namespace allstop::agent
