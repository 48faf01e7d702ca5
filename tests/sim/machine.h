// Hardware and kernel: the truth that Allstop's claims are held against.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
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
  // It can still do things.
  bool runs() const { return alive && killed_at == kNever; }

  int pid;
  std::string job;
  // That of its part, even if it has escaped.
  std::string cgroup;
  Temper temper;
  absl::Duration delay;
  bool escaped = false;
  // It has been forked, but has yet to become the command. Until then it blocks the polite signal.
  bool waiting = false;
  // It has come over ssh.
  bool remote = false;
  bool signalled = false;
  bool alive = true;
  int exit_code = 0;
  Time killed_at = kNever;
  Time born_at;
};

// Which of a part's processes are meant: the members of its cgroup, or its escapees as well.
enum class Reach { kCgroup, kTree };

// A container or a Slurm step. Both outlast a reboot, and a step a power-off too.
struct Work {
  bool off_node() const { return plan->resource.has_slurm_steps(); }

  std::string job;
  const WorkPlan* plan;
  // When the leader was free to make it. For a named one, that is from its start.
  Time announced_at;
  // It had had the polite signal by then, on a node that would not be powered off.
  bool announced_in_grace;
  bool alive = true;
};

struct Stray {
  int pid;
  // The job whose work it is, if any.
  std::string job;
  const StrayPlan* plan;
  Time came_at;
  bool alive = true;
  // By the job whose helper did it.
  std::map<std::string, Time> signalled_at;
};

// An `allstop exec` that has been admitted, and its reaper.
struct Exec {
  bool has_reaper = false;
  bool caller_gone = false;
  // Null until a keeper has taken the reaper's child in.
  Process* leader = nullptr;
  bool answered = false;
};

// A part's directory below the agent's state, and whoever calls its job socket.
struct PartDirectory {
  bool has_resources() const { return resources.ok() && !resources->tracked().empty(); }

  wire::KeeperStatus status;
  absl::StatusOr<wire::TrackedResources> resources = absl::NotFoundError("there is no record");
  std::optional<Exec> exec;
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
  // The store loses its newest records without a sign of damage. The parts' directories stay.
  void RollBackAgentStore(const Records& records);

  // For a machine that has halted.
  void LosePower();

  // Makes a leader that waits, and has it become its job's program.
  Process& Fork(const std::string& job, const std::string& cgroup);
  void Start(Process& leader, const std::shared_ptr<PartDirectory>& directory);
  // The same for the job's remote command of that index. Each has a cgroup of its own.
  Process& ForkRemote(const std::string& job, int ssh);
  void StartRemote(Process& command, int ssh, const std::shared_ptr<PartDirectory>& directory);
  void Exit(Process& process, int code);

  void Signal(const std::string& cgroup);
  void Kill(const std::string& cgroup, Reach reach);
  int Population(const std::string& cgroup, Reach reach) const;
  // What an admin does about a part that Allstop has lost track of.
  void EndByHand(const std::string& job);

  // Whether a process or a container of the job is alive.
  bool Runs(const std::string& job) const;
  // Whether a record has been lost without which the job's part may be impossible to check.
  bool HasLostTrackOf(const JobPlan& job) const;

  const std::string name;
  const SetPlan* const set;
  absl::Duration wall_offset;
  Disk disk;
  // The dead ones stay.
  std::deque<Process> processes;
  std::deque<Work> works;
  std::deque<Stray> strays;
  Agent* agent = nullptr;
  std::vector<Keeper*> keepers;
  std::map<std::string, std::shared_ptr<PartDirectory>> directories;
  // When the cloud has said that it will take the machine away.
  Time preempted_at = kNever;
  Time checks_fail_until;
  // The jobs of which a keeper has died before it could save their resources or their remote
  // commands.
  std::set<std::string> lost_resource_records;
  // Its agent has lost records, by a wipe or a rollback.
  bool ever_wiped = false;
  int wipes = 0;
  bool ever_rolled_back = false;
  bool ever_halted = false;

 private:
  void ExitAfter(absl::Duration delay, Process& process, int code);

  World& world_;
  bool up_ = false;
  int boots_ = 0;
  Time booted_at_;
};

}  // namespace allstop::sim
