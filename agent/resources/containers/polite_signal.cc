#include "agent/resources/containers/polite_signal.h"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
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

}  // namespace

void SignalPolitely(ContainerSet& set, const std::vector<Container>& containers) {
  // Listed first, so that what a signal handler starts is not signalled.
  std::map<std::string, ContainerProcesses> processes = set.Processes();
  std::vector<Child> stops;
  for (const Container& container : containers) {
    if (set.engine().TimeLeft() < absl::Seconds(5)) break;  // The next run takes the rest.
    set.RecordOf(container.id).set_signalled_run(container.started);
    const std::vector<ProcessId>& members = processes[container.id].members;
    for (const ProcessId& member : members) set.response().add_pids(member.pid);
    const auto is_first = [&](const ProcessId& member) { return member.pid == container.pid; };
    const auto refuses = [](const ProcessId& member) {
      const Fd pidfd = OpenProcess(member);
      return pidfd.valid() && !SendSignal(pidfd, 0) && errno == EPERM;
    };
    if (std::any_of(members.begin(), members.end(), is_first) &&
        std::none_of(members.begin(), members.end(), refuses)) {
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
