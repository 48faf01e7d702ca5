#include "agent/keeper/containment/launcher_watch.h"

#include <optional>

#include "common/model/outcome.h"
#include "common/model/unfollowed.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr unsigned kBitsOfAPid = 22;

ProcessId LauncherOf(uint64_t launch_id) {
  return {static_cast<pid_t>(launch_id & ((1U << kBitsOfAPid) - 1)), launch_id >> kBitsOfAPid};
}

// /proc has it until the process is reaped, and from Linux 6.15 the pidfd has it from then on.
std::optional<int> StatusOfExited(const ProcessId& process, const Fd& pidfd) {
  const std::optional<ProcessStat> stat = ReadProcessStat(process.pid);
  return stat && stat->start_ticks == process.start_ticks ? stat->wait_status : WaitStatusOf(pidfd);
}

bool EndsLikeAReturn(const std::string& program, const ProcessId& process, const Fd& pidfd) {
  const std::optional<int> status = StatusOfExited(process, pidfd);
  if (!status) return false;
  const int code = ShellExitCode(*status);
  return code < kLowestCodeOfASignal &&
         !MayHaveLostItsConnection(program, code, BootNow() - TimeOfTicks(process.start_ticks));
}

}  // namespace

uint64_t LaunchIdOf(const ProcessId& process) {
  return process.start_ticks << kBitsOfAPid | static_cast<uint64_t>(process.pid);
}

void LauncherWatch::Update(ProcessReport& report) {
  std::erase_if(watched_, [&](const auto& entry) {
    const auto& [id, launcher] = entry;
    if (!HasExited(launcher.pidfd)) return false;
    if (!EndsLikeAReturn(launcher.program, LauncherOf(id), launcher.pidfd)) {
      report.cut_off.push_back(id);
    }
    return true;
  });
  for (const auto& [program, launches] : report.past_shims) {
    for (const wire::Launch& launch : launches) {
      if (watched_.contains(launch.id())) continue;
      if (watched_.size() < DescriptorLimit() / 4) {
        watched_[launch.id()] = {program, OpenProcess(LauncherOf(launch.id()))};
      } else {
        report.cut_off.push_back(launch.id());
      }
    }
  }
}

}  // namespace allstop::agent
