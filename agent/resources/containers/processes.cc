#include "agent/resources/containers/processes.h"

#include "absl/strings/match.h"
#include "common/os/proc.h"

namespace allstop::resources {
namespace {

// Docker names a group ID or docker-ID.scope, and Podman libpod-ID, with or without .scope.
bool NamesContainer(absl::string_view cgroups, const std::string& id) {
  return absl::StrContains(cgroups, "/" + id) || absl::StrContains(cgroups, "/docker-" + id) ||
         absl::StrContains(cgroups, "/libpod-" + id);
}

// For a container without a cgroup. Conmon also has children that set it up and clean up after it.
void AddWards(const ProcessId& conmon, std::vector<ProcessId>& wards) {
  const std::string outside = NamespaceOf(conmon.pid, "mnt");
  VisitDescendants(conmon,
                   [&](const ProcessId& id, const ProcessStat& /*stat*/, const Fd& /*pidfd*/) {
                     const std::string mounts = NamespaceOf(id.pid, "mnt");
                     if (!outside.empty() && !mounts.empty() && mounts != outside)
                       wards.push_back(id);
                     return true;
                   });
}

}  // namespace

std::map<std::string, ContainerProcesses> FindContainerProcesses(
    const std::vector<std::string>& ids) {
  std::map<std::string, ContainerProcesses> found;
  std::map<std::string, std::vector<ProcessId>> wards;
  if (ids.empty()) return found;
  for (const pid_t pid : ListPids().value_or(std::vector<pid_t>())) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (!stat) continue;
    const ProcessId process{pid, stat->start_ticks};
    const std::string cgroups = ReadProc(pid, "cgroup");
    const std::string arguments = stat->name == "conmon" ? ReadProc(pid, "cmdline") : "";
    for (const std::string& id : ids) {
      const bool member = NamesContainer(cgroups, id);
      const bool monitor = absl::StrContains(arguments, std::string("\0-c\0", 4) + id);
      if (!member && !monitor) continue;
      // If it is still that process, then all of the above was about it.
      if (!IsAlive(process)) {
        if (member && !monitor) found[id].dead.insert(pid);
      } else if (monitor) {
        found[id].monitored = true;
        AddWards(process, wards[id]);
      } else {
        found[id].members.push_back(process);
      }
    }
  }
  for (auto& [id, processes] : found) {
    if (processes.members.empty()) processes.members = wards[id];
  }
  return found;
}

}  // namespace allstop::resources
