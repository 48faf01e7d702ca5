#include "tests/sim/machine.h"

#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/select.h"
#include "tests/sim/ssh.h"
#include "tests/sim/strays.h"
#include "tests/sim/works.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

bool IsReached(const Process& process, const std::string& cgroup, Reach reach) {
  return process.alive && process.cgroup == cgroup && (reach == Reach::kTree || !process.escaped);
}

}  // namespace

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
  AddOldStrays(world_, *this);
  if (world_.head_machine == this) world_.StartHead();
  StartAgent();
}

void Machine::Halt() {
  if (!std::exchange(up_, false)) return;
  world_.Trace(name, "halts");
  ever_halted = true;
  preempted_at = kNever;
  for (Process& process : processes) process.alive = false;
  for (Stray& stray : strays) stray.alive = false;
  if (agent != nullptr) agent->Kill();
  for (Keeper* keeper : std::exchange(keepers, {})) keeper->Kill();
  if (world_.head_machine == this && world_.head != nullptr) world_.head->Kill();
  // Only a record that lists resources is synced.
  std::erase_if(directories, [](const auto& entry) {
    PartDirectory& directory = *entry.second;
    directory.status.Clear();
    directory.exec.reset();
    return !directory.has_resources();
  });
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
  ++wipes;
  world_.oracle.OnWipe(*this);
}

void Machine::RollBackAgentStore(const Records& records) {
  if (agent != nullptr) agent->Kill();
  disk.records = records;
  ever_wiped = ever_rolled_back = true;
  world_.oracle.OnWipe(*this);
}

void Machine::LosePower() {
  for (Work& work : works) work.alive = work.alive && work.off_node();
}

Process& Machine::Fork(const std::string& job, const std::string& cgroup) {
  const Program& program = world_.JobNamed(job).programs.at(name);
  return processes.emplace_back(Process{.pid = static_cast<int>(processes.size()) + 1,
                                        .job = job,
                                        .cgroup = cgroup,
                                        .temper = program.leader,
                                        .delay = program.delay,
                                        .waiting = true,
                                        .born_at = world_.now()});
}

void Machine::Start(Process& leader, const std::shared_ptr<PartDirectory>& directory) {
  world_.Trace(name, "starts ", leader.job);
  const Program& program = world_.JobNamed(leader.job).programs.at(name);
  leader.waiting = false;
  if (program.child) {
    Process& child = Fork(leader.job, leader.cgroup);
    child.temper = *program.child;
    child.escaped = program.child_escapes;
    child.waiting = false;
  }
  MakeWorks(world_, *this, leader, directory);
  CallSsh(world_, *this, leader, kOwnCommand, directory);
  MakeStray(world_, *this, leader);
  if (program.lifetime == kNever) return;
  world_.scheduler.After(program.lifetime, [this, &leader, code = program.exit_code] {
    if (!leader.runs()) return;
    world_.oracle.OnOwnExit(*this, leader.job, code);
    Exit(leader, code);
  });
}

Process& Machine::ForkRemote(const std::string& job, int ssh) {
  const SshPlan& plan = world_.JobNamed(job).ssh[ssh];
  const int pid = static_cast<int>(processes.size()) + 1;
  return processes.emplace_back(Process{.pid = pid,
                                        .job = job,
                                        .cgroup = "/logins/" + std::to_string(pid),
                                        .temper = plan.temper,
                                        .delay = plan.delay,
                                        .waiting = true,
                                        .remote = true,
                                        .born_at = world_.now()});
}

void Machine::StartRemote(Process& command, int ssh,
                          const std::shared_ptr<PartDirectory>& directory) {
  world_.Trace(name, "starts pid ", command.pid, " of ", command.job, " for ssh");
  command.waiting = false;
  CallSsh(world_, *this, command, ssh, directory);
  const absl::Duration lifetime = world_.JobNamed(command.job).ssh[ssh].lifetime;
  if (lifetime != kNever) ExitAfter(lifetime, command, 1);
}

void Machine::Signal(const std::string& cgroup) {
  for (Process& process : processes) {
    if (!IsReached(process, cgroup, Reach::kTree) || process.waiting) continue;
    world_.Trace(name, "signals pid ", process.pid, " of ", process.job);
    world_.oracle.OnSignal(*this, process.job, process.remote);
    process.signalled = true;
    if (process.temper == Temper::kObedient) ExitAfter(world_.random.Millis(0, 5), process, 143);
    if (process.temper == Temper::kCheckpointing) ExitAfter(process.delay / 3, process, 0);
  }
}

void Machine::Kill(const std::string& cgroup, Reach reach) {
  for (Process& process : processes) {
    if (!IsReached(process, cgroup, reach) || !process.runs()) continue;
    world_.Trace(name, "kills pid ", process.pid, " of ", process.job);
    world_.oracle.OnSignal(*this, process.job, process.remote);
    process.killed_at = world_.now();
    const bool stuck = process.temper == Temper::kUnkillable;
    ExitAfter(stuck ? 2 * process.delay : world_.random.Millis(0, 20), process, 137);
  }
}

int Machine::Population(const std::string& cgroup, Reach reach) const {
  return std::count_if(processes.begin(), processes.end(),
                       [&](const Process& one) { return IsReached(one, cgroup, reach); });
}

void Machine::EndByHand(const std::string& job) {
  for (Process& process : processes) {
    if (process.job == job) Exit(process, 137);
  }
  for (Work& work : works) work.alive = work.alive && work.job != job;
  for (Stray& stray : strays) stray.alive = stray.alive && stray.job != job;
}

bool Machine::Runs(const std::string& job) const {
  return std::ranges::any_of(processes,
                             [&](const Process& one) { return one.alive && one.job == job; }) ||
         std::ranges::any_of(works, [&](const Work& one) {
           return one.alive && one.job == job && !one.off_node();
         });
}

bool Machine::HasLostTrackOf(const JobPlan& job) const {
  return ever_wiped || lost_resource_records.contains(job.id);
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
