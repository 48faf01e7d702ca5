#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/keeper/core/keeper_core.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

// Runs a real KeeperCore, as agent/keeper/driver/keeper.cc does.
class Keeper : public Daemon {
 public:
  using Answer = std::function<void(const absl::Status&)>;

  Keeper(World& world, Agent& agent, std::string job, const wire::KeeperSetup& setup);

  const std::string& job() const { return job_; }

  // From now on the keeper answers to `agent`.
  void Send(Agent& agent, wire::KeeperOrder order);

  // A shim's call at the job socket. The answer is UNAVAILABLE if the keeper dies first.
  void Attach(const wire::Attachment& attachment, Answer answer);

  // The job's remote command of that index has arrived. `too_late` is for a part that is ending.
  void Join(int ssh, const Task& too_late);

 private:
  void Flush() override;
  void OnDeath() override;

  void Observe();
  void TakeOverRemoteCommands();
  void ServeReaper(Exec& exec);
  void OnReaperAnswered(Exec& exec, const absl::Status& answer);
  void DoTasks();
  void Do(agent::StartCommand task);
  void Do(const agent::ProcessTask& task);
  void Do(const agent::NotifyProcesses& /*task*/) { core_.OnNotified(0); }
  void Do(const agent::StartHelper& task);
  void Do(agent::EndHelper task) { runs_.erase(task.run); }
  void Do(const agent::SaveResources& task);
  agent::ProcessEvidence Look() const;
  void Publish();
  void Save();
  void SendReplies();
  bool saved() const { return !unsaved_status_ && !unsaved_resources_; }

  World& world_;
  Machine& machine_;
  Agent* agent_;
  const std::string job_;
  const wire::KeeperSetup setup_;
  const std::shared_ptr<PartDirectory> directory_;
  agent::KeeperCore core_;
  bool has_reaper_ = false;
  // The remote commands that are not known to be gone.
  std::vector<const Process*> remote_;
  bool remote_lost_ = false;
  bool powering_off_ = false;

  std::vector<wire::KeeperOrder> unread_;
  bool told_to_stop_ = false;
  bool answer_owed_ = true;
  std::string published_;

  std::optional<wire::KeeperStatus> unsaved_status_;
  std::optional<wire::TrackedResources> unsaved_resources_;
  bool saving_ = false;

  std::set<agent::RunId> runs_;
  std::map<agent::ConnectionId, Answer> shims_;
  agent::ConnectionId last_connection_;
  std::optional<wire::ReaperReport> reaper_report_;
};

}  // namespace allstop::sim
