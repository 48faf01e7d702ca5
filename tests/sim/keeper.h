#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/keeper/core/keeper_core.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

// Runs a real KeeperCore, as agent/keeper/driver/keeper.cc does, and is its process tree.
class Keeper : public Daemon, private agent::Resource {
 public:
  Keeper(World& world, Agent& agent, std::string job, const wire::KeeperSetup& setup);

  const std::string& job() const { return job_; }

  // From now on the keeper answers to `agent`.
  void Send(Agent& agent, wire::KeeperOrder order);

  using Daemon::Kill;

 private:
  void Flush() override;
  void OnDeath() override;
  void Reap();
  void Publish();

  int64_t ResidentBytes() override { return machine_.Population(cgroup_) * 4096; }
  void Signal(const v1::StopPolicy& policy, v1::Receipt& receipt) override;
  void Kill(v1::Receipt& receipt) override;
  bool Check(bool earlier_gone, v1::Receipt& receipt) override;
  void NameSurvivors(v1::Receipt& receipt) override;

  World& world_;
  Machine& machine_;
  Agent* agent_;
  const std::string job_;
  const std::string cgroup_;
  const bool launched_;
  const std::shared_ptr<PartDirectory> directory_;
  agent::KeeperCore core_;
  std::vector<wire::KeeperOrder> unread_;
  std::string published_;
  bool answer_owed_ = true;
  bool powering_off_ = false;
};

}  // namespace allstop::sim
