#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/keeper/core/keeper_core.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

// Runs a real KeeperCore, as agent/keeper/driver/keeper.cc does.
class Keeper : public Daemon {
 public:
  Keeper(World& world, Agent& agent, std::string job, const wire::KeeperSetup& setup);

  const std::string& job() const { return job_; }

  // From now on the keeper answers to `agent`.
  void Send(Agent& agent, wire::KeeperOrder order);

 private:
  void Flush() override;
  void OnDeath() override;
  void Reap();
  void Publish();

  void DoTasks();
  void Do(const agent::ProcessTask& task);

  World& world_;
  Machine& machine_;
  Agent* agent_;
  const std::string job_;
  const wire::KeeperSetup setup_;
  const bool launched_;
  const std::shared_ptr<PartDirectory> directory_;
  agent::KeeperCore core_;
  std::vector<wire::KeeperOrder> unread_;
  std::string published_;
  bool answer_owed_ = true;
  bool powering_off_ = false;
};

}  // namespace allstop::sim
