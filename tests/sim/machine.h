// Hardware and kernel: the truth that Allstop's claims are held against.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/store/store.h"
#include "tests/sim/plan.h"

namespace allstop::sim {

class Agent;
class Keeper;
struct World;

struct Disk {
  // `done` is an event of the writer. A write is lost if the writer dies before it lands.
  void Write(World& world, Daemon& writer, Changes changes,
             std::function<void(const absl::Status&)> done);
  void Apply(const Changes& changes);
  // As a store's one thread does, this answers after the writes that came before it.
  void Read(World& world, Daemon& reader, Query query,
            std::function<void(const absl::StatusOr<Page>&)> done);

  Records records;
  // If set, all other writes are refused. Null refuses all.
  std::optional<const Daemon*> only_writer;
  Time failing_until;
  Time slow_until;
  // When the last read or write will have been done.
  Time busy_until;
  bool ever_faulty = false;
  // Runs once, between the landing of a write and the writer's hearing of it.
  Task after_next_write;
};

struct Process {
  int pid;
  std::string job;
  std::string cgroup;
  Temper temper;
  absl::Duration delay;
  bool leader;
  bool alive = true;
  int exit_code = 0;
  Time killed_at = kNever;
};

// A part's directory, below the agent's state.
struct PartDirectory {
  wire::KeeperStatus status;
  Keeper* keeper = nullptr;
  bool deleted = false;
};

class Machine {
 public:
  // `set` is null for the head's own machine.
  Machine(World& world, std::string machine_name, const SetPlan* node_set);

  bool up() const { return up_; }
  std::string boot_id() const { return name + "-boot" + std::to_string(boots_); }
  Instant Now() const;
  Time TrueTime(BootTime time) const { return booted_at_ + time; }

  void Boot();
  // Ends every process, without a word to anyone.
  void Halt();
  // Does nothing if the machine is down or has an agent.
  void StartAgent();
  void WipeAgentState();

  // Returns the leader.
  const Process& Spawn(const std::string& job, const std::string& cgroup);
  void Signal(const std::string& cgroup);
  void Kill(const std::string& cgroup);
  int Population(const std::string& cgroup) const;
  bool Runs(const std::string& job) const;

  const std::string name;
  const SetPlan* const set;
  absl::Duration wall_offset;
  Disk disk;
  // The dead ones stay.
  std::deque<Process> processes;
  Agent* agent = nullptr;
  std::vector<Keeper*> keepers;
  std::map<std::string, std::shared_ptr<PartDirectory>> directories;
  // When the cloud has said that it will take the machine away.
  Time preempted_at = kNever;
  bool ever_wiped = false;
  bool ever_halted = false;

 private:
  void Exit(Process& process, int code);
  void ExitAfter(absl::Duration delay, Process& process, int code);

  World& world_;
  bool up_ = false;
  int boots_ = 0;
  Time booted_at_;
};

}  // namespace allstop::sim
