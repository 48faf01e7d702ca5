#include <poll.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/container_engine.h"
#include "agent/resources/container_owners.h"
#include "agent/resources/container_processes.h"
#include "agent/resources/drive.h"
#include "agent/resources/open_files.h"
#include "agent/resources/shim.h"
#include "agent/resources/stamps.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "common/model/signals.h"

namespace allstop::resources {
namespace {

using Record = wire::ContainersMemory::Container;

// Anything shorter is more likely the name of a container that is yet to come, such as "db".
constexpr size_t kShortestPrefix = 4;
constexpr absl::Duration kEnginePatience = absl::Seconds(10);

bool Send(const ProcessId& process, int signal) { return SendSignal(OpenProcess(process), signal); }

class ContainerDriver {
 public:
  ContainerDriver(const wire::HelperRequest& request, wire::HelperResponse& response)
      : request_(request),
        which_(request.tracked().resource().containers()),
        engine_name_(which_.engine() == v1::Containers::PODMAN ? "podman" : "docker"),
        engine_(request.tracked().program().empty()
                    ? Argv{engine_name_}
                    : Argv(request.tracked().program().begin(), request.tracked().program().end())),
        killing_(request.rung() == wire::HelperRequest::KILL),
        response_(response) {}

  absl::Status Drive() {
    if (absl::Status lost = CheckMountNamespace(request_); !lost.ok()) {
      response_.mutable_check()->set_permanent(true);
      return lost;
    }
    if (request_.rung() == wire::HelperRequest::ATTACH) return Attach();
    const bool forgone = request_.rung() == wire::HelperRequest::FORGO;
    if (!killing_ && !forgone && request_.rung() != wire::HelperRequest::SIGNAL)
      return absl::OkStatus();
    if (!memory_.ParseFromString(response_.memory())) memory_.Clear();
    for (const std::string& pin : memory_.pins()) {
      const std::pair<std::string, std::string> halves =
          absl::StrSplit(pin, absl::MaxSplits('=', 1));
      setenv(halves.first.c_str(), halves.second.c_str(), 1);
    }
    if (forgone) {
      owners_.Withdraw();
      return absl::OkStatus();
    }
    if (killing_) KillProcesses(/*all=*/false);
    absl::StatusOr<std::vector<Container>> containers = List();
    if (containers.ok()) {
      Act(*containers);
      if (acted_) containers = List();
    }
    // This much works even if the engine hangs.
    if (killing_) KillProcesses(/*all=*/true);
    const absl::Status judged = Judge(containers);
    response_.set_memory(memory_.SerializeAsString());
    RETURN_IF_ERROR(judged);
    if (request_.settled() && response_.check().result() == v1::Check::GONE) owners_.Withdraw();
    return absl::OkStatus();
  }

 private:
  Record& RecordOf(const std::string& id) { return (*memory_.mutable_containers())[id]; }

  std::map<std::string, ContainerProcesses> Processes() const {
    std::vector<std::string> ids;
    for (const auto& [id, record] : memory_.containers()) ids.push_back(id);
    std::map<std::string, ContainerProcesses> processes = FindContainerProcesses(ids);
    // A job claims a container before it starts it, so this has to come second.
    for (const std::string& id : owners_.NewlyClaimed()) processes.erase(id);
    return processes;
  }

  absl::Status Attach() {
    const EngineAddress address =
        LocateEngine(which_.engine() == v1::Containers::PODMAN, engine_.Command({}));
    for (const auto& [name, value] : address.pins) {
      setenv(name.c_str(), value.c_str(), 1);
      memory_.add_pins(name + "=" + value);
    }
    *response_.mutable_resource() = request_.tracked().resource();
    response_.mutable_resource()->mutable_containers()->set_remote_host(address.remote_host);

    ASSIGN_OR_RETURN(std::vector<Container> containers, ListContainers(engine_, which_, {}));
    if (containers.empty() && which_.name().size() >= kShortestPrefix) {
      ASSIGN_OR_RETURN(const std::string ids,
                       engine_.Ask({"ps", "--all", "--no-trunc", "--quiet"}));
      if (absl::StrContains("\n" + ids, "\n" + which_.name())) {
        return Invalid("that is the start of a container's id; give its name, or ", kShortIdLength,
                       " characters of the id");
      }
    }
    owners_.Claim(containers);
    response_.set_memory(memory_.SerializeAsString());
    owners_.TakeOutOthers(containers).IgnoreError();
    if (address.remote_host.empty()) NoteSeen(containers);
    return absl::OkStatus();
  }

  void NoteSeen(const std::vector<Container>& containers) {
    for (const Container& container : containers) {
      if (container.Running()) response_.set_seen(true);
    }
  }

  // The part's own containers.
  absl::StatusOr<std::vector<Container>> List() {
    Argv known;
    for (const auto& [id, record] : memory_.containers()) known.push_back(id);
    ASSIGN_OR_RETURN(std::vector<Container> containers, ListContainers(engine_, which_, known));
    if (!memory_.looked()) {
      for (const Container& container : containers) {
        RecordOf(container.id).set_first_run(container.started);
      }
      memory_.set_looked(true);
    }
    ASSIGN_OR_RETURN(const std::vector<Container> others, owners_.TakeOutOthers(containers));
    others_.clear();
    for (const Container& other : others) {
      memory_.mutable_containers()->erase(other.id);
      others_.push_back(other.name + " is another job's");
    }
    for (const Container& container : containers) RecordOf(container.id).set_name(container.name);
    if (which_.remote_host().empty()) NoteSeen(containers);
    return containers;
  }

  // Only the next look decides, so a failure is just kept for the detail.
  absl::Status Tell(const Argv& arguments) {
    acted_ = true;
    absl::Status status = engine_.Ask(arguments).status();
    if (!status.ok()) trouble_ = MessageOf(status);
    return status;
  }

  void Warn(const Container& container, absl::string_view text) {
    response_.add_warnings(absl::StrCat(engine_name_, ":", container.name, " ", text));
  }

  void Act(const std::vector<Container>& containers) {
    Argv to_stop;
    std::vector<Container> to_signal;
    // Once a container is over, `stop` would only wait for the engine's own timeout.
    std::map<std::string, ContainerProcesses> processes;
    if (killing_) processes = Processes();
    for (const Container& container : containers) {
      const Record& record = RecordOf(container.id);
      if (container.Unstarted()) {
        // Until then, its client may be about to start it in the ordinary way.
        if (killing_ || request_.settled()) RemoveUnstarted(container);
        continue;
      }
      DropRestartPolicy(container);
      if (container.Ended() || IsOver(container, processes[container.id])) continue;
      if (container.status == "paused") Tell({"unpause", container.id}).IgnoreError();
      const bool signalled = !record.signalled_run().empty();
      const bool new_run = record.signalled_run() != container.started;
      if (killing_ || container.status == "restarting" ||
          (signalled && new_run && record.restart() == Record::FIXED)) {
        to_stop.push_back(container.id);
      } else if (container.status == "stopped") {
        if (request_.settled()) CleanUp(container);
      } else if (new_run && !SignalledByAnother(container)) {
        to_signal.push_back(container);
      }
    }
    if (!to_signal.empty()) Signal(to_signal);
    if (to_stop.empty()) return;
    if (killing_) KillProcesses(/*all=*/false);
    // Unlike `kill`, this keeps every engine from restarting them.
    to_stop.insert(to_stop.begin(), {"stop", "-t", "0"});
    if (Tell(to_stop).ok() && killing_) BuryUnmonitored();
  }

  // The job both named the container and made it through a shim.
  bool SignalledByAnother(const Container& container) const {
    return owners_.MadeThroughShim(container) &&
           !absl::StartsWith(which_.label(), kPartLabelPrefix);
  }

  // A request to start it may still be on its way. Without --force, one that has started is left.
  void RemoveUnstarted(const Container& container) {
    if (!Tell({"rm", container.id}).ok()) return;
    Warn(container, "had never started, and was removed so that it cannot");
  }

  void DropRestartPolicy(const Container& container) {
    Record& record = RecordOf(container.id);
    if (!container.HasPolicy() || record.restart() == Record::FIXED) return;
    const absl::Status status = Tell({"update", "--restart=no", container.id});
    if (absl::IsDeadlineExceeded(status)) return;
    // Some engines accept the request and ignore it.
    const bool dropped = status.ok() && record.restart() != Record::DROPPED;
    record.set_restart(dropped ? Record::DROPPED : Record::FIXED);
    if (dropped) return;
    trouble_.clear();
    if (container.restart_policy == "on-failure") return;
    Warn(container,
         absl::StrCat("keeps the restart policy '", container.restart_policy,
                      "', which this engine cannot change; remove it before the next boot"));
  }

  // With a policy that cannot be dropped, `stop` has to come before anything can make it exit. That
  // sends the container's own stop signal, so it will do only if that is the polite one.
  bool NeedsStop(const Container& container) {
    return RecordOf(container.id).restart() == Record::FIXED &&
           container.stop_signal == request_.policy().signal();
  }

  void Signal(const std::vector<Container>& containers) {
    acted_ = true;
    // Listed first, so that what a signal handler starts is not signalled.
    std::map<std::string, ContainerProcesses> processes = Processes();
    std::vector<Child> stops;
    for (const Container& container : containers) {
      if (engine_.TimeLeft() < absl::Seconds(5)) break;  // The next run takes the rest.
      RecordOf(container.id).set_signalled_run(container.started);
      const std::vector<ProcessId>& members = processes[container.id].members;
      for (const ProcessId& member : members) response_.add_pids(member.pid);
      const auto is_first = [&](const ProcessId& member) { return member.pid == container.pid; };
      const auto refuses = [](const ProcessId& member) {
        const Fd pidfd = OpenProcess(member);
        return pidfd.valid() && !SendSignal(pidfd, 0) && errno == EPERM;
      };
      if (std::any_of(members.begin(), members.end(), is_first) &&
          std::none_of(members.begin(), members.end(), refuses)) {
        SignalDirectly(container, members, stops);
      } else {
        SignalThroughEngine(container, members.size(), stops);
      }
    }
    // A client would wait for the whole grace. It has sent the signal long before it is ended here.
    const BootTime end = BootNow() + absl::Seconds(1);
    for (const Child& stop : stops) {
      pollfd exited{.fd = stop.pidfd().get(), .events = POLLIN};
      poll(&exited, 1, std::max(0, static_cast<int>(absl::ToInt64Milliseconds(end - BootNow()))));
      KillWithDescendants(stop.pidfd(), stop.pid());
      stop.Wait();
    }
  }

  void SignalDirectly(const Container& container, const std::vector<ProcessId>& members,
                      std::vector<Child>& stops) {
    const std::vector<pid_t> children = ChildrenOf(container.pid);
    const pid_t command = container.init && !children.empty() ? children[0] : container.pid;
    const bool stopping = NeedsStop(container) && BeginStop(container, stops);
    const bool all = request_.policy().signal_to() != v1::StopPolicy::LEADER;
    int count = stopping ? 1 : 0;
    for (const ProcessId& member : members) {
      const bool wanted = member.pid == command ? !stopping : all && member.pid != container.pid;
      if (wanted && Send(member, SignalNumber(request_.policy().signal()))) ++count;
    }
    for (const ProcessId& member : members) Send(member, SIGCONT);
    response_.set_signalled_count(response_.signalled_count() + count);
  }

  void SignalThroughEngine(const Container& container, size_t seen, std::vector<Child>& stops) {
    const std::string& signal = request_.policy().signal();
    const bool all = request_.policy().signal_to() != v1::StopPolicy::LEADER;
    bool others = false;
    // Pid -1 is all of a PID namespace but the first process and the caller.
    if (all && container.own_pids) {
      Argv exec = {"exec", container.id, "sh", "-c",
                   absl::StrCat("kill -", signal, " -1; kill -CONT -1; :")};
      if (container.may_kill) exec.insert(exec.begin() + 1, "--user=0");
      others = engine_.Ask(exec).ok();
    }
    bool first = others && container.init;
    if (!first) {
      first = NeedsStop(container) ? BeginStop(container, stops)
                                   : engine_.Ask({"kill", "--signal=" + signal, container.id}).ok();
    }
    // If this fails, it has ended already.
    const bool lives = engine_.Ask({"kill", "--signal=CONT", container.id}).ok();
    if (all && !others && lives && seen != 1) {
      Warn(container, "got the polite signal only in its first process");
    }
    const int count = others ? std::max(1, static_cast<int>(seen)) : static_cast<int>(first);
    response_.set_signalled_count(response_.signalled_count() + count);
  }

  // Returns once the engine has the container down as stopping. False if it never has.
  bool BeginStop(const Container& container, std::vector<Child>& stops) {
    // The ladder's kill comes first.
    const std::string seconds = absl::StrCat(request_.policy().grace().seconds() + 60);
    absl::StatusOr<Child> stop =
        Child::Spawn({.argv = engine_.Command({"stop", "-t", seconds, container.id})});
    if (!stop.ok()) return false;
    stops.push_back(*std::move(stop));
    const BootTime end = BootNow() + engine_.TimeLeft();
    for (bool exited = false; !exited && BootNow() < end;) {
      exited = HasExited(stops.back().pidfd());
      const absl::StatusOr<std::string> status =
          engine_.Ask({"container", "inspect", "--format={{.State.Status}}", container.id});
      if (!status.ok() || !absl::StartsWith(*status, "running")) return true;
    }
    return !HasExited(stops.back().pidfd());
  }

  // Unless `all`, it leaves those whose death the engine would take for a crash, and restart them.
  void KillProcesses(bool all) {
    for (const auto& [id, processes] : Processes()) {
      Record& record = RecordOf(id);
      for (const ProcessId& member : processes.members) response_.add_pids(member.pid);
      if (!record.killed() && !processes.members.empty()) {
        record.set_killed(true);
        response_.set_killed_count(response_.killed_count() +
                                   static_cast<int>(processes.members.size()));
      }
      if (!all && record.restart() == Record::FIXED) continue;
      for (const ProcessId& member : processes.members) Send(member, SIGKILL);
    }
  }

  // Podman has noted the exit, but not released the container's mounts and addresses.
  void CleanUp(const Container& container) {
    Argv cleanup = {"container", "cleanup", container.id};
    if (container.auto_remove) cleanup.emplace_back("--rm");
    Tell(cleanup).IgnoreError();
  }

  // Podman learns of an exit from a file that conmon writes, and conmon is killed with the job that
  // ran podman. Podman 4.3 then has the container down as stopping for good, although `stop` has
  // had the runtime's word that it is dead. This writes the file in conmon's place.
  void BuryUnmonitored() {
    std::map<std::string, ContainerProcesses> processes = Processes();
    for (const Container& container : List().value_or(std::vector<Container>())) {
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
  std::string ExitDirectory() const {
    const absl::StatusOr<RunResult> result =
        RunProgram({.argv = engine_.Command({"--log-level=debug", "ps", "--quiet"}),
                    .timeout = engine_.TimeLeft()});
    if (!result.ok()) return "";
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(result->errors, "Using tmp dir ");
    const std::string directory = halves.second.substr(0, halves.second.find_first_of("\"\n"));
    return directory.empty() ? "" : directory + "/exits";
  }

  void NameSurvivor(const std::string& id, const v1::Process& process) {
    if (response_.survivors_size() == kMostSurvivors) return;
    v1::Process& survivor = *response_.add_survivors() = process;
    survivor.set_resource(engine_name_ + ":" + RecordOf(id).name());
  }

  // Whether it can never run again, though the engine has yet to call it ended. The engine hears of
  // no exit while a debugger holds one of the container's processes.
  static bool IsOver(const Container& container, const ContainerProcesses& processes) {
    // Podman applies no policy to a container that it has begun to stop.
    const bool may_restart = container.HasPolicy() && container.status != "stopping";
    return container.status == "removing" ||
           (!may_restart && processes.members.empty() && processes.dead.contains(container.pid));
  }

  // The engine is waited for only because a retry may want the container's name.
  bool IsLongOver(const Container& container, const ContainerProcesses& processes) {
    if (!IsOver(container, processes)) return false;
    Record& record = RecordOf(container.id);
    if (Since(record.over_since()) == absl::InfiniteDuration()) record.set_over_since(Stamp());
    return Since(record.over_since()) >= kEnginePatience;
  }

  absl::Status Judge(const absl::StatusOr<std::vector<Container>>& containers) {
    std::map<std::string, std::string> alive;
    std::map<std::string, ContainerProcesses> all = Processes();
    for (const auto& [id, processes] : all) {
      for (const ProcessId& member : processes.members) {
        const v1::Process process = Survivor(member.pid, "");
        if (process.state().empty()) continue;  // It has just been reaped.
        alive[id] = RecordOf(id).name() + " has processes";
        response_.set_seen(true);
        response_.add_pids(member.pid);
        NameSurvivor(id, process);
      }
    }
    if (!containers.ok() && alive.empty()) {
      // The CLI has been removed.
      response_.mutable_check()->set_permanent(absl::IsNotFound(containers.status()));
      return containers.status();
    }
    // What the kernel shows is alive, whether or not the engine answers.
    if (!containers.ok()) trouble_ = MessageOf(containers.status());
    for (const Container& container : containers.value_or(std::vector<Container>())) {
      // Podman applies the policy to a "stopped" container as it cleans up.
      if (container.Ended() || (container.status == "stopped" && !container.HasPolicy())) continue;
      if (IsLongOver(container, all[container.id])) continue;
      if (!alive.contains(container.id)) {
        v1::Process process;
        process.set_name(container.name);
        NameSurvivor(container.id, process);
      }
      alive[container.id] = container.name + " is " + container.status;
    }
    std::vector<std::string> words;
    if (!alive.empty()) {
      for (const auto& [id, what] : alive) words.push_back(what);
      words.resize(std::min<size_t>(words.size(), kMostSurvivors));
      if (!trouble_.empty()) words.push_back(trouble_);
      return Found(response_, v1::Check::ALIVE, absl::StrJoin(words, "; "));
    }
    for (const auto& [id, record] : memory_.containers()) words.push_back(record.name());
    if (words.empty()) {
      return Found(
          response_, v1::Check::GONE,
          others_.empty() ? "the engine has no such container" : absl::StrJoin(others_, "; "));
    }
    std::sort(words.begin(), words.end());
    return Found(response_, v1::Check::GONE,
                 absl::StrCat("the engine reports ",
                              words.size() > 4 ? Count(words.size(), "container")
                                               : absl::StrJoin(words, ", "),
                              " ended"));
  }

  const wire::HelperRequest& request_;
  const v1::Containers& which_;
  const std::string engine_name_;
  const Cli engine_;
  const bool killing_;
  wire::HelperResponse& response_;
  wire::ContainersMemory memory_;
  ContainerOwners owners_{request_, engine_, memory_};
  // What the last look says of containers that match, but are not the part's.
  std::vector<std::string> others_;
  // Something may have changed since the last look.
  bool acted_ = false;
  std::string trouble_;
};

}  // namespace

absl::Status DriveContainers(const wire::HelperRequest& request, wire::HelperResponse& response) {
  shims::HideShims();
  return ContainerDriver(request, response).Drive();
}

}  // namespace allstop::resources
