#include "agent/keeper/containment/escapee_cgroups.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace allstop::agent {
namespace {

std::string NameFor(Mark mark) { return absl::StrCat("allstop.annex-", absl::Hex(mark)); }

std::vector<pid_t> PidsIn(const std::string& path) {
  return Cgroup(path).Pids().value_or(std::vector<pid_t>());
}

}  // namespace

bool EscapeeCgroups::Take(const ProcessId& id, const Cgroup& own, Mark mark) {
  const absl::StatusOr<Cgroup> from = Cgroup::Of(id.pid);
  if (!from.ok() || absl::StrContains(from->path(), NameFor(mark))) return false;
  // It may have been forked since the tree's own group was listed.
  if (absl::StartsWith(from->path() + "/", own.path() + "/")) return false;
  const Cgroup group = from->Child(NameFor(mark));
  if (!group.Create().ok()) return false;
  paths_.insert(group.path());
  return IsAlive(id) && group.Add(id.pid).ok();
}

void EscapeeCgroups::Recover(const Cgroup& own, Mark mark) {
  for (const Cgroup& group : own.FindInHierarchy(NameFor(mark))) paths_.insert(group.path());
}

std::vector<pid_t> EscapeeCgroups::Pids() const {
  std::vector<pid_t> pids;
  for (const std::string& path : paths_) std::ranges::copy(PidsIn(path), std::back_inserter(pids));
  return pids;
}

bool EscapeeCgroups::Remove(const std::set<ProcessId>& exempt) {
  const auto is_exempt = [&](pid_t pid) {
    return exempt.contains(IdOf(pid).value_or(ProcessId()));
  };
  std::erase_if(paths_, [&](const std::string& path) {
    const Cgroup group(path);
    return group.Remove().ok() || !group.Populated().value_or(true) ||
           std::ranges::any_of(PidsIn(path), is_exempt);
  });
  return paths_.empty();
}

}  // namespace allstop::agent
