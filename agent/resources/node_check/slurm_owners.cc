#include "agent/resources/node_check/slurm_owners.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/shared/cli.h"
#include "common/base/printable.h"
#include "common/os/proc.h"
#include "common/os/system.h"
#include "common/os/users.h"

namespace allstop::resources {
namespace {

constexpr char kSlurmJobVariable[] = "\nSLURM_JOB_ID=";
constexpr char kSshVariable[] = "\nSSH_CONNECTION=";

// The digits that follow the first `prefix` in `text`.
std::string DigitsAfter(absl::string_view prefix, absl::string_view text) {
  const size_t start = text.find(prefix);
  if (start == absl::string_view::npos) return "";
  text.remove_prefix(start + prefix.size());
  return std::string(text.substr(0, text.find_first_not_of("0123456789")));
}

// The daemon of a step has a title such as "slurmstepd: [12.batch]". Unset for any other process.
std::optional<std::string> JobOfStepDaemon(pid_t pid) {
  if (NameOf(pid) != "slurmstepd" || !RunsAs(pid, 0)) return std::nullopt;
  return DigitsAfter("[", ReadProc(pid, "cmdline"));
}

std::optional<std::string> JobOfStepAbove(pid_t pid) {
  for (const pid_t ancestor : LineageOf(pid)) {
    if (std::optional<std::string> id = JobOfStepDaemon(ancestor)) return id;
  }
  return std::nullopt;
}

// With a line for each variable, and a line break before the first. A program that sets its title
// writes over its environment, as Ray's workers do, and its nearest ancestor's then has to serve.
std::string InheritedEnvironment(pid_t pid) {
  for (const pid_t ancestor : LineageOf(pid)) {
    std::string lines = "\n" + ReadProc(LiveThread(ancestor).value_or(ancestor), "environ");
    std::ranges::replace(lines, '\0', '\n');
    for (const char* sign : {"\nPATH=", kSlurmJobVariable, kSshVariable}) {
      if (absl::StrContains(lines, sign)) return lines;
    }
  }
  return "";
}

std::string InSlurmJob(const std::string& id) {
  return id.empty() ? "in a Slurm job" : "in Slurm job " + id;
}

}  // namespace

SlurmOwners::SlurmOwners() {
  if (GetEnv("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd") ended_job_ = GetEnv("SLURM_JOB_ID");
}

absl::StatusOr<std::string> SlurmOwners::Of(const ProcessId& process) {
  const std::string groups = ReadProc(process.pid, "cgroup");
  const std::string environment = InheritedEnvironment(process.pid);
  const bool in_cgroup = IsSlurmJobCgroup(groups);
  const std::optional<std::string> above = JobOfStepAbove(process.pid);
  // Since 26.05 a job's cgroup need not have its id, and without cgroups an orphan has only this
  // variable to show for its job.
  std::string id = above.value_or("");
  if (id.empty() && in_cgroup) id = DigitsAfter("/job_", groups);
  if (id.empty()) id = DigitsAfter(kSlurmJobVariable, environment);

  if (!id.empty() && id == ended_job_) return "";
  if (above || (in_cgroup && id.empty())) return InSlurmJob(id);
  if (!id.empty()) return OfNamedJob(id, in_cgroup);
  if (!daemons().has_slurmd) return "";
  if (!ListProc(process.pid, "fd").ok() && IsAlive(process)) {
    return Refused("this account may not inspect it, and it may be a Slurm job's");
  }
  return OfUnnamedJob(process, absl::StrContains(environment, kSshVariable));
}

// Slurm's manual advises against calls from an epilog, so the controller is asked last. It alone
// knows of an allocation that has no step on this node at the moment.
absl::StatusOr<std::string> SlurmOwners::OfNamedJob(const std::string& id, bool in_its_cgroup) {
  if (daemons().jobs_with_steps.contains(id)) return InSlurmJob(id);
  if (!daemons().has_slurmd && !in_its_cgroup) return "";
  RETURN_IF_ERROR(jobs().status());
  return std::ranges::count(*jobs(), id, &Job::id) > 0 ? InSlurmJob(id) : "";
}

// What a job starts through ssh or a container engine bears no sign of the job. It is spared while
// a job runs that may have started it, and falls to the epilog of the last such job.
absl::StatusOr<std::string> SlurmOwners::OfUnnamedJob(const ProcessId& process, bool came_by_ssh) {
  const bool in_container = ContainerOf(process.pid) != ContainerOf(getpid());
  if (!in_container && !came_by_ssh) return "";
  RETURN_IF_ERROR(jobs().status());
  const BootTime born = TimeOfTicks(process.start_ticks);
  for (const Job& job : *jobs()) {
    if (job.started <= born && (in_container || RunsAs(process.pid, job.uid))) {
      return "may be the work of Slurm job " + job.id;
    }
  }
  return "";
}

const SlurmOwners::Daemons& SlurmOwners::daemons() {
  if (daemons_) return *daemons_;
  Daemons& found = daemons_.emplace(Daemons());
  for (const pid_t pid : OtherPids().value_or(std::vector<pid_t>())) {
    if (NameOf(pid) == "slurmd") found.has_slurmd = true;
    if (const auto id = JobOfStepDaemon(pid)) found.jobs_with_steps.insert(*id);
  }
  return found;
}

const absl::StatusOr<std::vector<SlurmOwners::Job>>& SlurmOwners::jobs() {
  if (!jobs_) jobs_ = AskController();
  return *jobs_;
}

absl::StatusOr<std::vector<SlurmOwners::Job>> SlurmOwners::AskController() const {
  // squeue takes filters from its environment, and those would hide jobs.
  Argv squeue = {"env"};
  for (const auto& variable : OwnEnvironment()) {
    if (variable.first.starts_with("SQUEUE_")) squeue.push_back("--unset=" + variable.first);
  }
  squeue.insert(squeue.end(), {"SLURM_TIME_FORMAT=%s", "squeue"});
  const std::string node = GetEnv("SLURMD_NODENAME");
  const absl::StatusOr<std::string> listed =
      Cli(squeue).Ask({"--all", "--noheader", "--format=%A %U %S %T",
                       "--nodelist=" + (node.empty() ? "localhost" : node)});
  RETURN_IF_ERROR(Annotate(listed.status(), "Slurm does not say which jobs run here"));
  const Instant now = Now();
  std::vector<Job> running;
  for (const absl::string_view line : absl::StrSplit(*listed, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    Job job{.id = words[0]};
    int64_t start = 0;
    if (words.size() != 4 || !absl::SimpleAtoi(words[1], &job.uid)) {
      return Refused("squeue printed ", Quote(line));
    }
    // A health check leaves a job that is ending to that job's epilog. Two epilogs must not leave
    // a process to each other.
    if (job.id == ended_job_ || (!ended_job_.empty() && words[3] == "COMPLETING")) continue;
    if (!absl::SimpleAtoi(words[2], &start)) start = 0;
    job.started = now.boot - (now.wall - absl::FromUnixSeconds(start));
    running.push_back(job);
  }
  return running;
}

}  // namespace allstop::resources
