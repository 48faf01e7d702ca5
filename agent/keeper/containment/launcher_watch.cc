#include "agent/keeper/containment/launcher_watch.h"

#include <optional>

#include "common/model/outcome.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr unsigned kBitsOfAPid = 22;

ProcessId LauncherOf(uint64_t launch_id) {
  return {static_cast<pid_t>(launch_id & ((1U << kBitsOfAPid) - 1)), launch_id >> kBitsOfAPid};
}

// /proc has it until the process is reaped, and the pidfd from then on.
std::optional<int> StatusOfExited(const ProcessId& process, const Fd& pidfd) {
  const std::optional<ProcessStat> stat = ReadProcessStat(process.pid);
  return stat && stat->start_ticks == process.start_ticks ? stat->wait_status : WaitStatusOf(pidfd);
}

}  // namespace

uint64_t LaunchIdOf(const ProcessId& process) {
  return process.start_ticks << kBitsOfAPid | static_cast<uint64_t>(process.pid);
}

void LauncherWatch::Update(ProcessReport& report) {
  std::erase_if(pidfds_, [&](const auto& launcher) {
    const auto& [id, pidfd] = launcher;
    if (!HasExited(pidfd)) return false;
    const int code = ShellExitCode(StatusOfExited(LauncherOf(id), pidfd).value_or(0));
    if (code >= kLowestCodeOfASignal) report.cut_off.push_back(id);
    return true;
  });
  for (const auto& [program, launches] : report.past_shims) {
    for (const wire::Launch& launch : launches) {
      if (pidfds_.size() >= DescriptorLimit() / 4) return;
      if (!pidfds_.contains(launch.id()))
        pidfds_[launch.id()] = OpenProcess(LauncherOf(launch.id()));
    }
  }
}

}  // namespace allstop::agent
