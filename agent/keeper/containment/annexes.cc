#include "agent/keeper/containment/annexes.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace allstop::agent {
namespace {

std::string NameFor(Mark mark) { return absl::StrCat("allstop.annex-", absl::Hex(mark)); }

std::vector<pid_t> PidsIn(const std::string& path) {
  return Cgroup(path).Pids().value_or(std::vector<pid_t>());
}

}  // namespace

bool Annexes::Take(const ProcessId& id, const Cgroup& own, Mark mark) {
  const absl::StatusOr<Cgroup> from = Cgroup::Of(id.pid);
  if (!from.ok() || absl::StrContains(from->path(), NameFor(mark))) return false;
  // It may have been forked since the tree's own group was listed.
  if (absl::StartsWith(from->path() + "/", own.path() + "/")) return false;
  const Cgroup annex = from->Child(NameFor(mark));
  if (!annex.Create().ok()) return false;
  paths_.insert(annex.path());
  return IsAlive(id) && annex.Add(id.pid).ok();
}

void Annexes::Recover(const Cgroup& own, Mark mark) {
  for (const Cgroup& annex : own.FindInHierarchy(NameFor(mark))) paths_.insert(annex.path());
}

std::vector<pid_t> Annexes::Pids() const {
  std::vector<pid_t> pids;
  for (const std::string& path : paths_) std::ranges::copy(PidsIn(path), std::back_inserter(pids));
  return pids;
}

bool Annexes::Remove(const std::set<ProcessId>& strangers) {
  const auto is_stranger = [&](pid_t pid) {
    return strangers.contains(IdOf(pid).value_or(ProcessId()));
  };
  std::erase_if(paths_, [&](const std::string& path) {
    const Cgroup annex(path);
    return annex.Remove().ok() || !annex.Populated().value_or(true) ||
           std::ranges::any_of(PidsIn(path), is_stranger);
  });
  return paths_.empty();
}

}  // namespace allstop::agent
