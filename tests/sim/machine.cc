#include "tests/sim/machine.h"

#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/select.h"
#include "tests/sim/world.h"

namespace allstop::sim {

void Disk::Write(World& world, Daemon& writer, Changes changes,
                 std::function<void(const absl::Status&)> done) {
  busy_until = std::max({world.now(), slow_until, busy_until}) + world.random.Millis(1, 8);
  world.scheduler.At(
      busy_until, [this, &world, &writer, changes = std::move(changes), done = std::move(done)] {
        if (!writer.alive()) return;
        if (only_writer.value_or(&writer) != &writer) {
          return writer.Handle([done] { done(absl::AbortedError("the term is over")); });
        }
        if (world.now() < failing_until) {
          return writer.Handle([done] { done(absl::ResourceExhaustedError("the disk is full")); });
        }
        Apply(changes);
        if (after_next_write) std::exchange(after_next_write, nullptr)();
        writer.Handle([done] { done(absl::OkStatus()); });
      });
}

void Disk::Read(World& world, Daemon& reader, Query query,
                std::function<void(const absl::StatusOr<Page>&)> done) {
  busy_until = std::max({world.now(), slow_until, busy_until}) + absl::Microseconds(100);
  world.scheduler.At(busy_until,
                     [this, &world, &reader, query = std::move(query), done = std::move(done)] {
                       if (!reader.alive()) return;
                       absl::StatusOr<Page> page = Select(records, query);
                       // A disk that is full can still be read, and one that is broken cannot.
                       if (world.now() < failing_until && world.random.Percent(50)) {
                         page = absl::UnavailableError("the disk has an I/O error");
                       }
                       reader.Handle([done, page = std::move(page)] { done(page); });
                     });
}

void Disk::Apply(const Changes& changes) {
  for (const auto& [key, value] : changes) {
    if (value) {
      records[key] = *value;
    } else {
      records.erase(key);
    }
  }
}

Machine::Machine(World& world, std::string machine_name, const SetPlan* node_set)
    : name(std::move(machine_name)), set(node_set), world_(world) {}

Instant Machine::Now() const {
  return {world_.now() - booted_at_,
          absl::FromUnixSeconds(1'700'000'000) + world_.now() + wall_offset};
}

void Machine::Boot() {
  up_ = true;
  ++boots_;
  booted_at_ = world_.now() - world_.random.Millis(1000, 9000);
  world_.Trace(name, "boots");
  if (world_.head_machine == this) world_.StartHead();
  StartAgent();
}

void Machine::Halt() {
  if (!std::exchange(up_, false)) return;
  world_.Trace(name, "halts");
  ever_halted = true;
  preempted_at = kNever;
  for (Process& process : processes) process.alive = false;
  if (agent != nullptr) agent->Kill();
  for (Keeper* keeper : std::exchange(keepers, {})) keeper->Kill();
  if (world_.head_machine == this && world_.head != nullptr) world_.head->Kill();
  directories.clear();
  if (set != nullptr) world_.oracle.OnNewIncarnation(*this);
}

void Machine::StartAgent() {
  if (!up_ || set == nullptr || IsAlive(agent)) return;
  if (disk.records.empty() && world_.now() < disk.failing_until) {
    return world_.scheduler.At(disk.failing_until, [this] { StartAgent(); });
  }
  agent = &world_.Start<Agent>(*this);
}

void Machine::WipeAgentState() {
  if (agent != nullptr) agent->Kill();
  disk.records.clear();
  for (const auto& [job, directory] : std::exchange(directories, {})) directory->deleted = true;
  ever_wiped = true;
  world_.oracle.OnWipe(*this);
}

const Process& Machine::Spawn(const std::string& job, const std::string& cgroup) {
  world_.Trace(name, "starts ", job);
  world_.oracle.OnStart(*this, job);
  const Program& program = world_.JobNamed(job).programs.at(name);
  const auto add = [&](Temper temper, bool leader) -> Process& {
    const int pid = static_cast<int>(processes.size()) + 1;
    return processes.emplace_back(Process{pid, job, cgroup, temper, program.delay, leader});
  };
  Process& leader = add(program.leader, true);
  if (program.child) add(*program.child, false);
  if (program.lifetime == kNever) return leader;
  world_.scheduler.After(program.lifetime, [this, &leader, code = program.exit_code] {
    if (!leader.alive || leader.killed_at != kNever) return;
    world_.oracle.OnOwnExit(*this, leader.job, code);
    Exit(leader, code);
  });
  return leader;
}

void Machine::Signal(const std::string& cgroup) {
  for (Process& process : processes) {
    if (!process.alive || process.cgroup != cgroup) continue;
    world_.Trace(name, "signals pid ", process.pid, " of ", process.job);
    world_.oracle.OnSignal(*this, process.job);
    if (process.temper == Temper::kObedient) ExitAfter(world_.random.Millis(0, 5), process, 143);
    if (process.temper == Temper::kCheckpointing) ExitAfter(process.delay / 3, process, 0);
  }
}

void Machine::Kill(const std::string& cgroup) {
  for (Process& process : processes) {
    if (!process.alive || process.cgroup != cgroup || process.killed_at != kNever) continue;
    world_.Trace(name, "kills pid ", process.pid, " of ", process.job);
    world_.oracle.OnSignal(*this, process.job);
    process.killed_at = world_.now();
    const bool stuck = process.temper == Temper::kUnkillable;
    ExitAfter(stuck ? 2 * process.delay : world_.random.Millis(0, 20), process, 137);
  }
}

int Machine::Population(const std::string& cgroup) const {
  return std::count_if(processes.begin(), processes.end(),
                       [&](const Process& one) { return one.alive && one.cgroup == cgroup; });
}

bool Machine::Runs(const std::string& job) const {
  return std::any_of(processes.begin(), processes.end(),
                     [&](const Process& one) { return one.alive && one.job == job; });
}

void Machine::Exit(Process& process, int code) {
  if (!std::exchange(process.alive, false)) return;
  process.exit_code = code;
  world_.Trace(name, "pid ", process.pid, " of ", process.job, " exits with ", code);
  for (Keeper* keeper : keepers) {
    if (keeper->job() == process.job) keeper->Post([] {});
  }
}

void Machine::ExitAfter(absl::Duration delay, Process& process, int code) {
  world_.scheduler.After(delay, [this, &process, code] { Exit(process, code); });
}

}  // namespace allstop::sim
