#include "common/os/subreapers.h"

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"

namespace allstop {
namespace {

void SignalDescendants(const ProcessId& root, int signal) {
  VisitDescendants(root, [signal](const ProcessId&, const ProcessStat&, const Fd& pidfd) {
    SendSignal(pidfd, signal);
    return true;
  });
}

}  // namespace

Argv Subreapers::Command(const Argv& program) const {
  Argv command = {SiblingProgram("allstop-keeper"), kOption, directory_};
  command.insert(command.end(), program.begin(), program.end());
  return command;
}

absl::StatusOr<bool> Subreapers::Populated() const {
  ASSIGN_OR_RETURN(const Census census, Count());
  if (!census.alive.empty()) return true;
  if (census.lost.empty()) return false;
  return absl::UnknownError(absl::StrCat("the subreaper of ", census.lost[0],
                                         " was killed, so processes may have got away"));
}

bool Subreapers::ContainCaller() const {
  const std::vector<ProcessId> alive = Count().value_or(Census()).alive;
  return std::any_of(alive.begin(), alive.end(),
                     [](const ProcessId& subreaper) { return CallerIsBelow(subreaper.pid); });
}

void Subreapers::Freeze() const {
  const Census census = Count().value_or(Census());
  for (const ProcessId& subreaper : census.alive) SignalDescendants(subreaper, SIGSTOP);
}

absl::Status Subreapers::Kill() const {
  ASSIGN_OR_RETURN(Census census, Count());
  // The caller's own subreaper comes last.
  std::partition(census.alive.begin(), census.alive.end(),
                 [](const ProcessId& subreaper) { return !CallerIsBelow(subreaper.pid); });
  absl::Status status;
  for (const ProcessId& subreaper : census.alive) {
    const Fd pidfd = OpenProcess(subreaper);
    if (SendSignal(pidfd, SIGCONT) && SendSignal(pidfd, kKillOrder)) continue;
    if (errno == EPERM) status = ErrnoError(absl::StrCat("signal process ", subreaper.pid));
  }
  return status;
}

void Subreapers::ForgetLost() const {
  const Census census = Count().value_or(Census());
  std::error_code ignored;
  for (const std::string& record : census.lost) std::filesystem::remove_all(record, ignored);
}

absl::StatusOr<Subreapers::Census> Subreapers::Count() const {
  Census census;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory_));
  ASSIGN_OR_RETURN(const std::string boot, ReadWord(kKernelBootIdFile));
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, boot)) continue;
    const std::string record = absl::StrCat(directory_, "/", name);
    const std::optional<ProcessId> owner = IdOf(DirectoryOwner(record));
    if (owner && DirectoryOwner(record) == owner->pid) {
      census.alive.push_back(*owner);
      continue;
    }
    // A subreaper that ends in order removes its record before it lets go of the lock.
    const absl::StatusOr<std::vector<std::string>> left = ListDirectory(record);
    if (absl::IsNotFound(left.status())) continue;
    RETURN_IF_ERROR(left.status());
    if (!left->empty()) census.lost.push_back(record);
  }
  return census;
}

}  // namespace allstop
