#include "agent/resources/claims/holder.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "common/os/background.h"
#include "common/os/cgroup.h"
#include "common/os/users.h"

namespace allstop::resources {
namespace {

// A job may run another through `allstop exec`, and the inner one counts.
std::string JobAbove(pid_t pid, const SearchedParts& parts) {
  std::set<pid_t> lineage;
  while (lineage.insert(pid).second) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (!stat) break;
    for (const auto& part : parts) {
      if (part.subreaper_pid() == pid && part.subreaper_start_ticks() == stat->start_ticks) {
        return part.job_id();
      }
    }
    pid = stat->parent;
  }
  return "";
}

std::string JobAround(pid_t pid, const SearchedParts& parts) {
  const absl::StatusOr<Cgroup> group = Cgroup::Of(pid);
  const wire::HolderSearch::Part* innermost = &wire::HolderSearch::Part::default_instance();
  for (const auto& part : parts) {
    if (group.ok() && part.cgroup().size() > innermost->cgroup().size() &&
        absl::StartsWith(group->path() + "/", part.cgroup() + "/")) {
      innermost = &part;
    }
  }
  return innermost->job_id();
}

// A directory service, or a process that is stuck, may never answer. That must not fail the check
// that only wants to name a holder, so one wait in vain ends all such questions of this run.
std::optional<std::string> AskBriefly(bool& hangs, std::function<std::string()> question) {
  if (hangs) return std::nullopt;
  std::optional<std::string> answer = RunWithin(absl::Seconds(2), std::move(question));
  hangs = !answer;
  return answer;
}

std::string NameOfUser(uid_t uid) {
  static bool hangs = false;
  return AskBriefly(hangs, [uid] { return UserName(uid); }).value_or(absl::StrCat(uid));
}

std::string JobOfContainer(pid_t pid, const SearchedParts& parts) {
  static bool hangs = false;
  const std::string job = AskBriefly(hangs, [pid] { return JobInEnvironment(pid); }).value_or("");
  const auto is_it = [&](const auto& part) { return part.job_id() == job; };
  return std::any_of(parts.begin(), parts.end(), is_it) ? job : "";
}

}  // namespace

v1::Holder DescribeHolder(pid_t pid, const SearchedParts& parts) {
  v1::Holder holder;
  holder.set_pid(pid);
  holder.set_process_name(NameOf(pid));
  if (const auto owner = AccountOfProcess(pid)) holder.set_user(NameOfUser(owner->uid()));
  holder.set_container(ContainerOf(pid));
  std::string job = JobAbove(pid, parts);
  if (job.empty()) job = JobAround(pid, parts);
  if (job.empty() && !holder.container().empty()) job = JobOfContainer(pid, parts);
  holder.set_job_id(job);
  return holder;
}

}  // namespace allstop::resources
