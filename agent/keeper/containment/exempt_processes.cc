#include "agent/keeper/containment/exempt_processes.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "agent/keeper/containment/shared_services.h"
#include "common/os/files.h"
#include "common/os/marks.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// Moves the process to the group above, where it would have been without the part.
bool MoveOut(const ProcessId& id, const std::optional<Cgroup>& cgroup) {
  const absl::StatusOr<Cgroup> current = Cgroup::Of(id.pid);
  if (!cgroup || !current.ok() || !absl::StartsWith(current->path() + "/", cgroup->path() + "/")) {
    return true;
  }
  return IsAlive(id) && Cgroup(DirectoryOf(cgroup->path())).Add(id.pid).ok();
}

}  // namespace

void ExemptProcesses::Add(const ProcessId& child) {
  std::erase_if(roots_, IsPidFree);
  roots_.insert(child);
}

bool ExemptProcesses::TakeSharedServices(const std::vector<pid_t>& candidates,
                                         const std::function<std::vector<pid_t>()>& all,
                                         const std::optional<Cgroup>& cgroup) {
  const size_t before = roots_.size();
  for (const pid_t pid : candidates) {
    const std::optional<SharedService> kind = IdentifySharedService(pid, expects_services_);
    const std::optional<ProcessId> id = kind ? IdOf(pid) : std::nullopt;
    if (!id || roots_.contains(*id)) continue;
    std::set<ProcessId> processes = {*id};
    if (kind == SharedService::kOfAContainer) {
      if (!hands_over_containers_) continue;
      processes = WithDescendants(processes);
    } else if (kind == SharedService::kSshMaster) {
      for (const pid_t proxy : ProxiesOf(pid, all())) processes.insert(IdOf(proxy).value_or(*id));
      processes = WithDescendants(processes);
      masters_.push_back({*id, processes});
    }
    for (const ProcessId& process : processes) {
      if (!MoveOut(process, cgroup)) continue;
      SetMark(process.pid, 0);
      SendSignal(OpenProcess(process), SIGCONT);  // The tree may have been halted for its kill.
      roots_.insert(process);
    }
  }
  return roots_.size() > before;
}

std::set<ProcessId> ExemptProcesses::SshMasters() const {
  std::set<ProcessId> ids;
  for (const Master& master : masters_) ids.insert(master.process);
  return ids;
}

void ExemptProcesses::TakeOverSshMaster(const ProcessId& master) {
  if (!IsAlive(master)) return;
  const std::set<ProcessId> processes = WithDescendants({master});
  masters_.push_back({master, processes});
  roots_.insert(processes.begin(), processes.end());
}

bool ExemptProcesses::EndIdleServices(bool kill) {
  std::erase_if(masters_, [&](Master& master) {
    using Step = ServiceEnding::Step;
    const bool in_use = IsAlive(master.process) && HasClients(master.process.pid);
    const Step step = master.ending.Next(BootNow(), in_use, kill);
    if (step == Step::kLetGo) return true;
    if (step != Step::kWait) {
      for (const ProcessId& id : master.with_proxies) {
        SendSignal(OpenProcess(id), step == Step::kKill ? SIGKILL : SIGTERM);
      }
    }
    return std::ranges::none_of(master.with_proxies, IsAlive);
  });
  return masters_.empty();
}

}  // namespace allstop::agent
