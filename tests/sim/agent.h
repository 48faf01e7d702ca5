#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "agent/daemon/core/core.h"
#include "tests/sim/network.h"

namespace allstop::sim {

// Runs an agent's real core, as agent/daemon/driver/driver.cc and
// agent/daemon/driver/keeper_pool.cc do.
class Agent : public Daemon {
 public:
  Agent(World& world, Machine& machine);

  Machine& machine() const { return machine_; }
  Stream* stream() const { return stream_; }

  // Both bring the time up to now.
  agent::Core& core();
  const agent::State& state() { return core().state(); }

  void Receive(const Stream& stream, const wire::LinkResponse& message);
  void OnStreamEnded(const Stream& stream, bool refused);

  void OnStatus(const Keeper& keeper, const wire::KeeperStatus& status);
  void OnHangUp(const Keeper& keeper);

  // As systemd would have it. The machine reboots once the agent has left.
  void ShutDown(absl::Duration downtime);

  // Asks the head for a part, as agent/daemon/api/admission.cc does.
  void Admit(const agent::PendingAdmission& admission,
             std::function<void(const absl::Status&)> done);

  bool IsAskedFor(const std::string& job) const { return callers_.contains(job); }

  // Calls `then` once the look-up of a pinned job has ended, one way or the other.
  void WhenLookedUp(const std::string& job, Task then);

  // Calls `answer` once every change so far is stored, or the store has failed.
  void WhenSettled(std::function<void(bool stored)> answer);

 private:
  struct Caller {
    std::function<void(const absl::Status&)> done;
    // Set once the agent has read the request.
    std::optional<Time> deadline;
  };

  void Flush() override;
  void OnDeath() override;
  void TakeCensus();
  void ServeWaiters();
  void ServeCallers();
  void Execute(agent::KeeperCommand& command);
  Keeper* ListeningKeeper(const std::string& job) const;
  bool IsConnected(const Keeper& keeper) const;
  void UpdateLink(agent::Effects& effects);
  void Dial(const agent::Dial& dial);
  void DropLink();

  World& world_;
  Machine& machine_;
  agent::Core core_;
  Stream* stream_ = nullptr;
  // Tells the failure of the current dial from that of an earlier one.
  int dials_ = 0;
  std::map<std::string, Keeper*> connections_;
  std::deque<std::pair<Revision, std::function<void(bool)>>> waiters_;
  std::list<std::pair<std::string, Task>> look_ups_;
  // By job.
  std::map<std::string, Caller> callers_;
  bool powering_off_ = false;
  absl::Duration downtime_;
};

}  // namespace allstop::sim
