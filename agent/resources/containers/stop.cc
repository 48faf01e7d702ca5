#include "agent/resources/containers/stop.h"

#include <csignal>
#include <map>
#include <utility>

#include "absl/strings/str_split.h"
#include "agent/resources/containers/polite_signal.h"
#include "common/os/files.h"
#include "common/os/process.h"

namespace allstop::resources {

bool ContainerStopper::Act(const std::vector<Container>& containers) {
  Argv to_stop;
  std::vector<Container> to_signal;
  // Once a container is over, `stop` would only wait for the engine's own timeout.
  std::map<std::string, ContainerProcesses> processes;
  if (killing_) processes = set_.Processes();
  for (const Container& container : containers) {
    const ContainerSet::Record& record = set_.RecordOf(container.id);
    if (container.Unstarted()) {
      // Before the kill, and while the part has processes, its client may be about to start it.
      if (killing_ || set_.request().settled()) RemoveUnstarted(container);
      continue;
    }
    DropRestartPolicy(container);
    if (container.Ended() || IsOver(container, processes[container.id])) continue;
    if (container.status == "paused") Tell({"unpause", container.id}).IgnoreError();
    const bool signalled = !record.signalled_run().empty();
    const bool new_run = record.signalled_run() != container.started;
    if (killing_ || container.status == "restarting" ||
        (signalled && new_run && record.restart() == ContainerSet::Record::FIXED)) {
      to_stop.push_back(container.id);
    } else if (container.status == "stopped") {
      if (set_.request().settled()) CleanUp(container);
    } else if (new_run && !IsSignalledByAnother(set_, container)) {
      to_signal.push_back(container);
    }
  }
  if (!to_signal.empty()) SignalPolitely(set_, to_signal);
  if (to_stop.empty()) return acted_ || !to_signal.empty();
  if (killing_) KillProcesses(/*all=*/false);
  // Unlike `kill`, this keeps every engine from restarting them.
  to_stop.insert(to_stop.begin(), {"stop", "-t", "0"});
  if (Tell(to_stop).ok() && killing_) BuryUnmonitored();
  return true;
}

void ContainerStopper::KillProcesses(bool all) {
  for (const auto& [id, processes] : set_.Processes()) {
    ContainerSet::Record& record = set_.RecordOf(id);
    for (const ProcessId& member : processes.members) set_.response().add_pids(member.pid);
    if (!record.killed() && !processes.members.empty()) {
      record.set_killed(true);
      set_.response().set_killed_count(set_.response().killed_count() +
                                       static_cast<int>(processes.members.size()));
    }
    if (!all && record.restart() == ContainerSet::Record::FIXED) continue;
    for (const ProcessId& member : processes.members) SendSignal(OpenProcess(member), SIGKILL);
  }
}

void ContainerStopper::FinishRemovals(const std::vector<Container>& containers) {
  if (set_.request().tracked().resource().containers().engine() != v1::Containers::PODMAN) return;
  for (const Container& container : containers) {
    if (container.Ended() && container.auto_remove) CleanUp(container);
  }
}

absl::Status ContainerStopper::Tell(const Argv& arguments) {
  acted_ = true;
  absl::Status status = set_.engine().Ask(arguments).status();
  if (!status.ok()) trouble_ = MessageOf(status);
  return status;
}

// A request to start it may still be on its way. Without --force, one that has started is left.
void ContainerStopper::RemoveUnstarted(const Container& container) {
  if (!Tell({"rm", container.id}).ok()) return;
  set_.Warn(container, "had never started, and was removed so that it cannot");
}

void ContainerStopper::DropRestartPolicy(const Container& container) {
  ContainerSet::Record& record = set_.RecordOf(container.id);
  if (!container.HasPolicy() || record.restart() == ContainerSet::Record::FIXED) return;
  const absl::Status status = Tell({"update", "--restart=no", container.id});
  if (absl::IsDeadlineExceeded(status)) return;
  // Some engines accept the request and ignore it.
  const bool dropped = status.ok() && record.restart() != ContainerSet::Record::DROPPED;
  record.set_restart(dropped ? ContainerSet::Record::DROPPED : ContainerSet::Record::FIXED);
  if (dropped) return;
  trouble_.clear();
  if (container.restart_policy != "always") return;
  set_.Warn(container,
            absl::StrCat("keeps the restart policy '", container.restart_policy,
                         "', which this engine cannot change; remove it before the next boot"));
}

// Podman has noted the exit, but not released the container's mounts and addresses.
void ContainerStopper::CleanUp(const Container& container) {
  Argv cleanup = {"container", "cleanup", container.id};
  if (container.auto_remove) cleanup.emplace_back("--rm");
  Tell(cleanup).IgnoreError();
}

// Podman learns of an exit from a file that conmon writes, and conmon is killed with the job that
// ran podman. Podman 4.3 then has the container down as stopping for good, although `stop` has
// had the runtime's word that it is dead. This writes the file in conmon's place.
void ContainerStopper::BuryUnmonitored() {
  std::map<std::string, ContainerProcesses> processes = set_.Processes();
  for (const Container& container : set_.List().value_or(std::vector<Container>())) {
    const ContainerProcesses& seen = processes[container.id];
    if (container.status != "stopping" || seen.monitored || !seen.members.empty()) continue;
    const std::string exits = ExitDirectory();
    if (exits.empty()) return;
    ReplaceFile(exits + "/" + container.id, absl::StrCat(128 + SIGKILL), 0644,
                Durability::kUntilReboot)
        .IgnoreError();
    CleanUp(container);
  }
}

// Empty unless the CLI is a Podman that keeps its own state. Only its log tells.
std::string ContainerStopper::ExitDirectory() const {
  const absl::StatusOr<RunResult> result =
      RunProgram({.argv = set_.engine().Command({"--log-level=debug", "ps", "--quiet"}),
                  .timeout = set_.engine().TimeLeft()});
  if (!result.ok()) return "";
  const std::pair<std::string, std::string> halves =
      absl::StrSplit(result->errors, "Using tmp dir ");
  const std::string directory = halves.second.substr(0, halves.second.find_first_of("\"\n"));
  return directory.empty() ? "" : directory + "/exits";
}

}  // namespace allstop::resources
