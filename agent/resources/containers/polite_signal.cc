#include "agent/resources/containers/polite_signal.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "agent/resources/containers/inside.h"
#include "common/model/signals.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

// With a policy that cannot be dropped, `stop` has to come before anything can make it exit. That
// sends the container's own stop signal, so it will do only if that is the polite one.
bool NeedsStop(ContainerSet& set, const Container& container) {
  return set.RecordOf(container.id).restart() == ContainerSet::Record::FIXED &&
         container.stop_signal == set.request().policy().signal();
}

// Returns once the engine has the container down as stopping. False if it never has.
bool BeginStop(const ContainerSet& set, const Container& container, std::vector<Child>& stops) {
  // The ladder's kill comes first.
  const std::string seconds = absl::StrCat(set.request().policy().grace().seconds() + 60);
  absl::StatusOr<Child> stop =
      Child::Spawn({.argv = set.engine().Command({"stop", "-t", seconds, container.id})});
  if (!stop.ok()) return false;
  stops.push_back(*std::move(stop));
  const BootTime end = BootNow() + set.engine().TimeLeft();
  for (bool exited = false; !exited && BootNow() < end;) {
    exited = HasExited(stops.back().pidfd());
    const absl::StatusOr<std::string> status =
        set.engine().Ask({"container", "inspect", "--format={{.State.Status}}", container.id});
    if (!status.ok() || !absl::StartsWith(*status, "running")) return true;
  }
  return !HasExited(stops.back().pidfd());
}

void SignalDirectly(ContainerSet& set, const Container& container,
                    const std::vector<ProcessId>& members, std::vector<Child>& stops) {
  const std::vector<pid_t> children = ChildrenOf(container.pid);
  const pid_t command = container.init && !children.empty() ? children[0] : container.pid;
  const bool stopping = NeedsStop(set, container) && BeginStop(set, container, stops);
  const bool all = set.request().policy().signal_to() != v1::StopPolicy::LEADER;
  int count = stopping ? 1 : 0;
  for (const ProcessId& member : members) {
    const bool wanted = member.pid == command ? !stopping : all && member.pid != container.pid;
    if (wanted && SendSignal(OpenProcess(member), SignalNumber(set.request().policy().signal())))
      ++count;
  }
  for (const ProcessId& member : members) SendSignal(OpenProcess(member), SIGCONT);
  set.response().set_signalled_count(set.response().signalled_count() + count);
}

void SignalThroughEngine(ContainerSet& set, const Container& container, size_t seen,
                         std::vector<Child>& stops) {
  const std::string& signal = set.request().policy().signal();
  const bool all = set.request().policy().signal_to() != v1::StopPolicy::LEADER;
  bool others = false;
  // Pid -1 is all of a PID namespace but the first process and the caller.
  if (all && container.own_pids) {
    Argv exec = {"exec", container.id, "sh", "-c",
                 absl::StrCat("kill -", signal, " -1; kill -CONT -1; :")};
    if (container.may_kill) exec.insert(exec.begin() + 1, "--user=0");
    others = set.engine().Ask(exec).ok();
  }
  bool first = others && container.init;
  if (!first) {
    first = NeedsStop(set, container)
                ? BeginStop(set, container, stops)
                : set.engine().Ask({"kill", "--signal=" + signal, container.id}).ok();
  }
  // If this fails, it has ended already.
  const bool lives = set.engine().Ask({"kill", "--signal=CONT", container.id}).ok();
  if (all && !others && lives && seen != 1) {
    set.Warn(container, "got the polite signal only in its first process");
  }
  const int count = others ? std::max(1, static_cast<int>(seen)) : static_cast<int>(first);
  set.response().set_signalled_count(set.response().signalled_count() + count);
}

bool MaySignalDirectly(const Container& container, const std::vector<ProcessId>& members) {
  const auto is_first = [&](const ProcessId& member) { return member.pid == container.pid; };
  const auto refuses = [](const ProcessId& member) {
    const Fd pidfd = OpenProcess(member);
    return pidfd.valid() && !SendSignal(pidfd, 0) && errno == EPERM;
  };
  return std::ranges::any_of(members, is_first) && std::ranges::none_of(members, refuses);
}

// Without a PID namespace of its own, a shell in the container would list strangers too.
std::optional<ProcessPlace> PlaceOf(const ContainerSet& set, const Container& container,
                                    const std::vector<ProcessId>& members) {
  if (MaySignalDirectly(container, members)) {
    return LocalPlace([id = container.id] {
      auto found = FindContainerProcesses({id});
      std::vector<pid_t> pids;
      for (const ProcessId& member : found[id].members) pids.push_back(member.pid);
      return pids;
    });
  }
  if (!container.own_pids) return std::nullopt;
  return PlaceInside(set.engine(), container, container.may_kill ? "0" : "");
}

// False if nothing has been sent, since all can have the signal at once, or have to.
bool SignalInWaves(ContainerSet& set, const Container& container,
                   const std::vector<ProcessId>& members) {
  const v1::StopPolicy& policy = set.request().policy();
  if (policy.signal_to() != v1::StopPolicy::AUTO || NeedsStop(set, container)) return false;
  const std::optional<ProcessPlace> place = PlaceOf(set, container, members);
  if (!place) return false;
  WaveSender sender(*place, policy, /*of_ranks=*/false);
  if (!sender.NeedsWaves()) return false;
  set.response().set_signalled_count(set.response().signalled_count() + sender.Begin());
  sender.FinishInBackground();
  return true;
}

}  // namespace

absl::Status NotifyContainers(ContainerSet& set, const std::vector<Container>& containers) {
  absl::Status status;
  for (const Container& container : containers) {
    if (container.status != "running" || IsSignalledByAnother(set, container)) continue;
    const std::optional<ProcessPlace> place =
        PlaceOf(set, container, FindContainerProcesses({container.id})[container.id].members);
    const std::optional<int> count =
        place ? SendNotice(*place, SignalNumber(set.request().policy().signal())) : std::nullopt;
    set.response().set_signalled_count(set.response().signalled_count() + count.value_or(0));
    if (!count)
      status.Update(Refused("cannot see which processes of ", container.name, " handle it"));
  }
  return status;
}

bool IsSignalledByAnother(const ContainerSet& set, const Container& container) {
  return set.owners().MadeThroughShim(container) &&
         !absl::StartsWith(set.request().tracked().resource().containers().label(),
                           kPartLabelPrefix);
}

void SignalPolitely(ContainerSet& set, const std::vector<Container>& containers) {
  // Listed first, so that what a signal handler starts is not signalled.
  std::map<std::string, ContainerProcesses> processes = set.Processes();
  std::vector<Child> stops;
  for (const Container& container : containers) {
    if (set.engine().TimeLeft() < absl::Seconds(5)) break;  // The next run takes the rest.
    set.RecordOf(container.id).set_signalled_run(container.started);
    const std::vector<ProcessId>& members = processes[container.id].members;
    for (const ProcessId& member : members) set.response().add_pids(member.pid);
    if (SignalInWaves(set, container, members)) continue;
    if (MaySignalDirectly(container, members)) {
      SignalDirectly(set, container, members, stops);
    } else {
      SignalThroughEngine(set, container, members.size(), stops);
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

}  // namespace allstop::resources
