#include "agent/resources/claims/suspects.h"

#include <grp.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "agent/resources/claims/outer_containers.h"
#include "agent/resources/claims/process_walk.h"
#include "common/base/path.h"
#include "common/os/descendants.h"
#include "common/os/proc.h"
#include "common/os/users.h"
#include "common/part/reaper.h"

namespace allstop::resources {
namespace {

// Logging in starts these under the user's account, and the user may not inspect them. They do no
// job's work themselves, and what they start is looked at like any other process.
bool IsPartOfALogin(const std::string& name) {
  const std::array names = {"sshd",     "sshd-session", "systemd",
                            "(sd-pam)", "ssh-agent",    "gpg-agent"};
  return std::find(names.begin(), names.end(), name) != names.end();
}

// A root helper cannot try the account's rights out, so it takes any access list for a yes.
bool MayWrite(const wire::Account& account, const char* path) {
  if (account.uid() == 0 || account.uid() == getuid()) return access(path, W_OK) == 0;
  struct stat file {};
  if (stat(path, &file) != 0) return false;
  const bool in_group =
      account.gid() == file.st_gid || std::ranges::count(account.groups(), file.st_gid) > 0;
  return file.st_uid == account.uid() || (file.st_mode & (in_group ? S_IWGRP : S_IWOTH)) != 0 ||
         getxattr(path, "system.posix_acl_access", nullptr, 0) > 0;
}

// A job can run sudo past its shim, and the rules for these groups let it run anything.
bool IsAdministrator(const wire::Account& account) {
  return std::ranges::any_of(
      std::array{"admin", "google-sudoers", "sudo", "wheel"}, [&](const char* name) {
        const group* known = getgrnam(name);
        return known != nullptr && (known->gr_gid == account.gid() ||
                                    std::ranges::count(account.groups(), known->gr_gid) > 0);
      });
}

// A job that is started in a session of the server has its own keeper and environment.
bool IsInMultiplexer(pid_t pid) {
  const std::vector<pid_t> lineage = LineageOf(pid);
  return std::any_of(lineage.begin(), std::ranges::find_if(lineage, IsKeeperOrReaper),
                     IsMultiplexer);
}

// The names of the groups that stand for a pod and for a Slurm job, as far as there are any.
std::set<std::string> ScheduledGroupsIn(const std::string& groups) {
  std::set<std::string> found;
  for (const absl::string_view line : absl::StrSplit(groups, '\n')) {
    const bool in_pod = IsPodCgroup(std::string(line));
    const bool in_job = IsSlurmJobCgroup(std::string(line));
    absl::string_view above;
    for (const absl::string_view name : absl::StrSplit(line, '/')) {
      if (in_pod && (absl::StartsWith(name, "pod") || absl::StrContains(name, "-pod"))) {
        found.emplace(name);
      }
      if (in_job && absl::StartsWith(name, "job_")) found.emplace(name);
      if (in_job && absl::StartsWith(name, "step_")) found.emplace(above);
      above = name;
    }
  }
  return found;
}

// Whether a process's cgroups are in a pod or a Slurm job that `own` are not in.
bool IsScheduledApart(const std::string& groups, const std::string& own) {
  if (!IsPodCgroup(groups) && !IsSlurmJobCgroup(groups)) return false;
  const std::set<std::string> theirs = ScheduledGroupsIn(groups);
  return theirs.empty() ? !absl::StrContains(own, groups)
                        : !std::ranges::includes(ScheduledGroupsIn(own), theirs);
}

}  // namespace

Suspects::Suspects(const wire::HelperRequest& request, uint64_t start_ticks)
    : own_(request.pids().begin(), request.pids().end()),
      named_(request.strays().suspect_pids().begin(), request.strays().suspect_pids().end()),
      job_id_(request.job_id()),
      start_ticks_(start_ticks),
      helpers_groups_(ReadProc(getpid(), "cgroup")),
      parts_groups_(helpers_groups_ + request.caller_cgroups()),
      used_sudo_(request.used_sudo()),
      account_is_lost_(request.account_is_lost()),
      account_(request.tracked().has_account() ? request.tracked().account()
                                               : MakeAccount(getuid(), getgid())) {}

bool Suspects::IsPartsAccount(uid_t uid) const {
  return account_is_lost_ || uid == account_.uid() || (used_sudo_ && uid == 0);
}

bool Suspects::IsFromAnOpenEngine(const std::string& groups) const {
  const std::string container = ContainerIn(groups);
  if (container.empty() || container == ContainerIn(helpers_groups_)) return false;
  // A rootless engine's containers are in its user's slice, though they may run under other ids.
  return used_sudo_ || account_.uid() == 0 ||
         absl::StrContains(groups, absl::StrCat("/user-", account_.uid(), ".slice/")) ||
         std::ranges::any_of(
             kEngineSockets,
             [&](const EngineSocket& engine) { return MayWrite(account_, engine.path); }) ||
         account_is_lost_ || IsAdministrator(account_);
}

bool Suspects::Include(pid_t pid) const {
  if (own_.contains(pid) || named_.contains(pid)) return true;
  const std::optional<ProcessStat> stat = ReadProcessStat(pid);
  return stat && stat->start_ticks >= start_ticks_ && IncludeAtAnyAge(pid);
}

bool Suspects::IncludeAtAnyAge(pid_t pid) const {
  const std::string name = NameOf(pid);
  if (IsPartOfALogin(name) || WatchesGpus(name)) return false;
  if (const std::string job = JobInEnvironment(pid); !job.empty()) {
    if (job == job_id_ || !IsInMultiplexer(pid)) return job == job_id_;
  }
  const std::string groups = ReadProc(pid, "cgroup");
  if (IsScheduledApart(groups, parts_groups_)) return false;
  const std::optional<wire::Account> owner = AccountOfProcess(pid);
  // Root can become any account.
  return account_.uid() == 0 || (owner && IsPartsAccount(owner->uid())) ||
         IsFromAnOpenEngine(groups);
}

bool Suspects::MayHaveStarted(const wire::ProcessFacts& facts) const {
  if (IsScheduledApart(facts.cgroups(), parts_groups_)) return false;
  return (facts.has_uid() && IsPartsAccount(facts.uid())) || IsFromAnOpenEngine(facts.cgroups());
}

absl::StatusOr<std::vector<pid_t>> Suspects::Hidden() const {
  std::vector<pid_t> hidden;
  if (!ProcHidesProcesses()) return hidden;
  ASSIGN_OR_RETURN(auto all, CgroupsOfAllProcesses());
  // Those whose parent shows that they are in another job.
  std::set<pid_t> others;
  for (const auto& [pid, groups] : all) {
    const std::string job = JobInEnvironment(pid);
    if (job.empty() ? NameOf(pid).starts_with("allstop-") : job != job_id_) {
      for (const pid_t child : ChildrenOf(pid)) others.insert(child);
    }
  }
  for (const auto& [pid, groups] : all) {
    if (!IsHidden(pid) || (others.contains(pid) && !own_.contains(pid))) continue;
    // Signal 0 is never sent. It only asks whether the process is this account's.
    const bool same_account = kill(pid, 0) == 0;
    if (own_.contains(pid) || (!IsScheduledApart(groups, parts_groups_) &&
                               (same_account || IsFromAnOpenEngine(groups)))) {
      hidden.push_back(pid);
    }
  }
  return hidden;
}

absl::Status Suspects::CheckNoneIsHidden(const std::function<bool(pid_t)>& is_older) const {
  ASSIGN_OR_RETURN(const std::vector<pid_t> hidden, Hidden());
  const auto suspect = std::ranges::find_if_not(hidden, is_older);
  if (suspect == hidden.end()) return absl::OkStatus();
  return Refused(
      "/proc hides pid ", *suspect,
      " from this account, and it may be the job's; end it if it is a login or an agent of yours");
}

bool IsKeeper(pid_t pid) { return NameOf(pid) == "allstop-keeper"; }

bool IsKeeperOrReaper(pid_t pid) { return IsKeeper(pid) || NameOf(pid) == kReaperName; }

bool IsMultiplexer(pid_t pid) {
  const std::string name = NameOf(pid);
  return name == "tmux: server" || name == "screen";
}

bool WatchesGpus(const std::string& name) {
  const std::array stems = {"nvidia-", "nv-", "dcgm", "allstop-"};
  return std::any_of(stems.begin(), stems.end(),
                     [&](const char* stem) { return absl::StartsWith(name, stem); });
}

// Any process can take a name, so its program counts where that can be seen.
bool IsDisplayServer(pid_t pid) {
  const std::array names = {"X", "Xorg", "Xwayland", "gnome-shell", "kwin_x11", "kwin_wayland"};
  std::string name = NameOf(pid);
  if (struct stat program{}; stat(ProcPath(pid, "exe").c_str(), &program) == 0) {
    if (program.st_uid != 0) return false;
    const std::string path = ReadProcLink(pid, "exe");
    name = std::string(absl::StripSuffix(BaseName(path), " (deleted)"));
  }
  return std::find(names.begin(), names.end(), name) != names.end();
}

// The services of slurmd, sshd and cron have users' processes too, under those users' accounts.
bool IsSystemService(pid_t pid) {
  constexpr uid_t kFirstOrdinaryUser = 1000;
  const std::string groups = ReadProc(pid, "cgroup");
  const std::optional<wire::Account> owner = AccountOfProcess(pid);
  return owner && owner->uid() < kFirstOrdinaryUser &&
         absl::StrContains(groups, "/system.slice/") && absl::StrContains(groups, ".service\n") &&
         ContainerIn(groups).empty();
}

bool IsPodCgroup(const std::string& groups) { return absl::StrContains(groups, "kubepods"); }

// Since 26.05, the group of a job is named with an opaque id that starts with "s".
bool IsSlurmJobCgroup(const std::string& groups) {
  return ((absl::StrContains(groups, "/slurm") || absl::StrContains(groups, "slurmstepd.scope/")) &&
          absl::StrContains(groups, "/job_")) ||
         (absl::StrContains(groups, "slurmstepd.scope/s") && absl::StrContains(groups, "/step_"));
}

std::string ContainerOf(pid_t pid) { return ContainerIn(ReadProc(pid, "cgroup")); }

// Docker, Podman, containerd and CRI-O all put a container's id in the name of its cgroup, as in
// "docker/ID" or "libpod-ID.scope".
std::string ContainerIn(const std::string& cgroups) {
  std::string id;
  for (const absl::string_view name : absl::StrSplit(cgroups, absl::ByAnyChar("/\n"))) {
    if (absl::StrContains(name, "-conmon-")) continue;
    for (const absl::string_view word : absl::StrSplit(name, absl::ByAnyChar("-.:"))) {
      if (word.size() == 64 && std::all_of(word.begin(), word.end(), absl::ascii_isxdigit)) {
        id = std::string(word);
      }
    }
  }
  return id;
}

bool IsAnotherSchedulers(const std::string& cgroups) {
  return IsScheduledApart(cgroups, ReadProc(getpid(), "cgroup"));
}

std::string JobInEnvironment(pid_t pid) { return VariableOf(pid, "ALLSTOP_JOB_ID"); }

}  // namespace allstop::resources
