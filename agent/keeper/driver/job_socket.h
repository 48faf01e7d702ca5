#pragma once

#include <sys/socket.h>

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/keeper/core/keeper_core.h"
#include "agent/keeper/driver/resource_tracker.h"
#include "agent/keeper/driver/runtime_guard.h"
#include "allstop/internal/v1/caller.pb.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {

// Serves the job's own side: shims and `allstop attach`, which add resources, and `allstop exec`
// with its reaper. Whoever calls can affect only this part, and gets nothing run but as themselves.
class JobSocket {
 public:
  JobSocket(EventLoop& loop, const wire::KeeperSetup& setup, KeeperCore& core, ProcessTree& tree,
            ResourceTracker& holdings, AsyncWriter& writer)
      : loop_(loop),
        setup_(setup),
        core_(core),
        tree_(tree),
        resources_(holdings),
        guard_(loop, setup, writer, [this](Fd socket) { Accept(std::move(socket)); }) {}

  absl::Status Open();
  RuntimeGuard& guard() { return guard_; }

  bool awaits_reaper() const {
    return setup_.has_caller() && !setup_.has_adoptee() && !tree_.has_reaper();
  }

  // Makes the shims, and returns what to set in `environment` for the job to find them.
  Environment Furnish(const Environment& environment, const std::vector<std::string>& shims);

  bool off_node_noted() const { return off_node_noted_; }
  void OnOrder(const wire::KeeperOrder& order) { off_node_noted_ |= order.off_node_noted(); }

  // For each round of events: before the ladder is climbed, and after the status is published.
  void Read();
  void Answer(bool on_disk);

 private:
  struct Visitor {
    Fd socket;
    Peer peer;
    Subscription watch;
    // A request whose answer waits for the disk, or for a claim's first look.
    std::optional<wire::JobSocketRequest> waiting;
    std::unique_ptr<HelperRun> publication;
    BootTime disk_deadline = kNever;
    // Set while it waits for the head: when to say so again.
    BootTime remind_at = kNever;
    // For `allstop exec`.
    std::optional<wire::PartProgress> told;
  };

  void Accept(Fd socket);
  bool MayEnter(const Peer& peer);
  absl::Status Handle(Visitor& visitor, wire::JobSocketRequest& request);
  absl::Status OnAttachment(Visitor& visitor, wire::Attachment& attachment);
  void OnGreeting(Visitor& visitor, const wire::Greeting& greeting);
  absl::Status OnReaperReport(const Visitor& visitor, const wire::ReaperReport& report);
  void EndForCaller(const std::string& reason, const v1::StopPolicy& policy = {});
  void WatchReaper();
  std::optional<absl::Status> Verdict(Visitor& visitor, bool on_disk) const;
  std::optional<absl::Status> AwaitHead(Visitor& visitor) const;

  EventLoop& loop_;
  const wire::KeeperSetup& setup_;
  KeeperCore& core_;
  ProcessTree& tree_;
  ResourceTracker& resources_;
  bool off_node_noted_ = false;
  RuntimeGuard guard_;
  std::list<Visitor> visitors_;
  // Until when `allstop exec` may take to bring its reaper.
  BootTime reaper_due_ = kNever;
  std::optional<Fd> reaper_;
  Subscription reaper_watch_;
  Subscription timer_;
};

}  // namespace allstop::agent
