#include "agent/resources/containers/verdict.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/stamps.h"
#include "common/base/printable.h"
#include "common/os/descendants.h"

namespace allstop::resources {
namespace {

constexpr absl::Duration kEnginePatience = absl::Seconds(10);

void NameSurvivor(ContainerSet& set, const std::string& id, const v1::Process& process) {
  if (set.response().survivors_size() == kMostSurvivors) return;
  v1::Process& survivor = *set.response().add_survivors() = process;
  survivor.set_resource(set.Show(set.RecordOf(id).name()));
}

// The engine is waited for only because a retry may want the container's name.
bool IsLongOver(ContainerSet& set, const Container& container,
                const ContainerProcesses& processes) {
  ContainerSet::Record& record = set.RecordOf(container.id);
  // An engine may never record the exit, as when Podman's monitor was killed with the job.
  const bool emptied = record.had_processes() && processes.members.empty() &&
                       !container.MayRestart() && !ProcHidesProcesses();
  if (!emptied && !IsOver(container, processes)) {
    record.clear_over_since();
    return false;
  }
  if (Since(record.over_since()) == absl::InfiniteDuration()) record.set_over_since(Stamp());
  return Since(record.over_since()) >= kEnginePatience;
}

}  // namespace

absl::Status JudgeContainers(ContainerSet& set,
                             const absl::StatusOr<std::vector<Container>>& containers,
                             std::string trouble) {
  std::map<std::string, std::string> alive;
  std::map<std::string, ContainerProcesses> all = set.Processes();
  for (const auto& [id, processes] : all) {
    for (const ProcessId& member : processes.members) {
      const v1::Process process = Survivor(member.pid, "");
      if (process.state().empty()) continue;  // It has just been reaped.
      alive[id] = set.RecordOf(id).name() + " has processes";
      set.response().set_seen(true);
      set.response().add_pids(member.pid);
      NameSurvivor(set, id, process);
    }
  }
  if (!containers.ok() && alive.empty()) {
    // If the CLI has been removed, no later look can do better.
    set.response().mutable_check()->set_permanent(absl::IsNotFound(containers.status()));
    return containers.status();
  }
  // What the kernel shows is alive, whether or not the engine answers.
  if (!containers.ok()) trouble = MessageOf(containers.status());
  for (const Container& container : containers.value_or(std::vector<Container>())) {
    // Podman applies the policy to a "stopped" container as it cleans up.
    if (container.Ended() || (container.status == "stopped" && !container.HasPolicy())) continue;
    if (IsLongOver(set, container, all[container.id])) continue;
    if (!alive.contains(container.id)) {
      v1::Process process;
      process.set_name(container.name);
      NameSurvivor(set, container.id, process);
    }
    alive[container.id] = container.name + " is " + container.status;
  }
  std::vector<std::string> words;
  if (!alive.empty()) {
    for (const auto& [id, what] : alive) words.push_back(what);
    words.resize(std::min<size_t>(words.size(), kMostSurvivors));
    if (!trouble.empty()) words.push_back(trouble);
    return Found(set.response(), v1::Check::ALIVE, absl::StrJoin(words, "; "));
  }
  for (const auto& [id, record] : set.memory().containers()) words.push_back(record.name());
  if (words.empty()) {
    for (const std::string& name : set.others()) words.push_back(name + " is another job's");
    return Found(set.response(), v1::Check::GONE,
                 words.empty() ? "the engine has no such container" : absl::StrJoin(words, "; "));
  }
  std::sort(words.begin(), words.end());
  return Found(
      set.response(), v1::Check::GONE,
      absl::StrCat("the engine reports ",
                   words.size() > 4 ? Count(words.size(), "container") : absl::StrJoin(words, ", "),
                   " ended"));
}

}  // namespace allstop::resources
