#include "agent/resources/gpu_sources/device_files.h"

#include <unistd.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "common/os/descendants.h"
#include "common/os/files.h"

namespace allstop::resources {
namespace {

// What follows "/dev/nvidia" in the file's name, if it is one of that driver's.
std::optional<absl::string_view> NvidiaSuffix(const OpenFile& file) {
  constexpr absl::string_view kStem = "/dev/nvidia";
  const absl::string_view path = absl::StripSuffix(file.path, " (deleted)");
  const size_t stem = path.rfind(kStem);
  if (stem == absl::string_view::npos) return std::nullopt;
  return path.substr(stem + kStem.size());
}

std::optional<int> GpuMinorOf(const OpenFile& file) {
  int number = 0;
  const bool numbered = absl::SimpleAtoi(NvidiaSuffix(file).value_or(""), &number);
  return numbered ? std::optional(number) : std::nullopt;
}

std::optional<GpuFiles::Look> LookAt(pid_t pid) {
  const std::optional<ProcessId> process = LiveProcess(pid);
  if (!process) return std::nullopt;
  GpuFiles::Look look{.process = *process,
                      .parent = ReadProcessStat(pid).value_or(ProcessStat()).parent};
  bool has_gpu = false;
  const auto note = [&](const OpenFile& file) {
    if (NvidiaSuffix(file)) look.uses_driver = true;
    if (const std::optional<int> number = GpuMinorOf(file)) {
      look.minors.insert(*number);
      has_gpu = true;
    }
  };
  look.inspected = VisitFiles(pid, note, has_gpu) == Sight::kSeen;
  return look;
}

}  // namespace

absl::StatusOr<FileHolders> FindGpuHolders(const std::set<int>& but, const PidFilter& matter) {
  const auto is_wanted = [&](const OpenFile& open) {
    const std::optional<int> number = GpuMinorOf(open);
    return number && !but.contains(*number);
  };
  return FindHoldersAmong(matter, is_wanted);
}

std::optional<std::set<pid_t>> PossibleDriverUsers() {
  const absl::StatusOr<std::vector<pid_t>> pids = OtherPids();
  if (!pids.ok() || ProcHidesProcesses()) return std::nullopt;
  std::set<pid_t> users;
  for (const pid_t pid : *pids) {
    const auto note = [&](const OpenFile& file) {
      if (NvidiaSuffix(file)) users.insert(pid);
    };
    if (VisitFiles(pid, note, /*enough=*/true) == Sight::kHidden) users.insert(pid);
  }
  return users;
}

const GpuFiles::Look* GpuFiles::Of(pid_t pid) {
  const auto [entry, added] = looks_.try_emplace(pid);
  if (added) entry->second = LookAt(pid);
  return entry->second ? &*entry->second : nullptr;
}

bool GpuFiles::AreEvidence() {
  if (evidence_) return true;
  const Look* self = Of(getpid());
  return (self != nullptr && self->uses_driver) || Exists("/dev/nvidiactl");
}

const GpuFiles::Look* GpuFiles::Behind(pid_t listed_pid) {
  const Look* look = Of(listed_pid);
  if (look == nullptr || look->uses_driver || !look->inspected || !AreEvidence()) return look;
  // It may have opened the GPU since.
  const std::optional<Look> again = LookAt(listed_pid);
  return again && again->inspected && !again->uses_driver ? nullptr : look;
}

const GpuFiles::Look* GpuFiles::Behind(const Gpu& gpu, const GpuUser& user) {
  if (user.foreign) return nullptr;
  return gpu.source == Gpu::Source::kNvml ? Behind(user.pid) : Of(user.pid);
}

bool GpuFiles::IsHeir(pid_t pid, const std::set<pid_t>& listed) {
  std::set<pid_t> lineage;
  for (const Look* look = Of(pid); look != nullptr && !look->minors.empty();
       look = Of(look->parent)) {
    if (listed.contains(look->process.pid)) return false;
    if (!lineage.insert(look->process.pid).second) break;
  }
  return !lineage.empty();
}

std::vector<pid_t> GpuFiles::HeirsOf(int minor_number, const std::set<pid_t>& listed) {
  std::vector<pid_t> heirs;
  for (const pid_t pid : OtherPids().value_or(std::vector<pid_t>())) {
    if (IsHeir(pid, listed) && Of(pid)->minors.contains(minor_number) &&
        !WatchesGpus(NameOf(pid))) {
      heirs.push_back(pid);
    }
  }
  return heirs;
}

}  // namespace allstop::resources
