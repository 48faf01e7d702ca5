#include "agent/resources/slurm/slurm.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

constexpr char kWitnessName[] = "allstop-check";

// The controller's own answer for a job that it has purged.
bool IsPurged(const absl::Status& status) {
  return absl::StrContains(status.message(), "Invalid job id specified");
}

// Empty if `text` has no such marker.
absl::string_view After(absl::string_view text, absl::string_view marker) {
  const size_t at = text.find(marker);
  return at == absl::string_view::npos ? "" : text.substr(at + marker.size());
}

std::string FirstWord(absl::string_view text) {
  return std::string(text.substr(0, text.find(' ')));
}

Argv ShowSteps(const SlurmJob& job) { return {"--all", "--oneliner", "show", "step", job.id}; }

absl::StatusOr<std::vector<SlurmStep>> ParseSteps(absl::string_view output, const SlurmJob& job) {
  std::vector<SlurmStep> steps;
  for (absl::string_view line : absl::StrSplit(output, '\n', absl::SkipEmpty())) {
    if (absl::ConsumePrefix(&line, "StepId=")) {
      steps.push_back({FirstWord(line), FirstWord(After(line, " NodeList=")),
                       std::string(After(line, " Name="))});
    } else if (steps.empty()) {
      return Refused("scontrol printed ", Quote(line), " instead of steps");
    } else {
      absl::StrAppend(&steps.back().name_onwards, "\n", line);
    }
  }
  // Asked about the task that has its array's id, the controller lists the steps of every task.
  std::erase_if(steps, [&](const SlurmStep& step) {
    return !absl::StartsWith(step.id, job.id + ".") && !absl::StartsWith(step.id, job.alias + ".");
  });
  return steps;
}

}  // namespace

Cli SlurmCli(Argv srun, const std::string& command, BootTime deadline) {
  if (srun.empty()) return Cli({command}, deadline);
  const std::string beside = DirectoryOf(srun[0]) + "/" + command;
  srun[0] = Exists(beside) ? beside : command;
  return Cli(std::move(srun), deadline);
}

std::string PlainSlurmId(absl::string_view id) {
  std::string plain;
  for (size_t at = 0; at < id.size(); ++at) {
    const bool leads = plain.empty() || !absl::ascii_isalnum(plain.back());
    const bool padding =
        leads && id[at] == '0' && at + 1 < id.size() && absl::ascii_isdigit(id[at + 1]);
    if (!padding) plain += id[at];
  }
  return plain;
}

bool SlurmJob::IsOver() const {
  static const Argv kFinal = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                              "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return std::find(kFinal.begin(), kFinal.end(), state) != kFinal.end();
}

std::string SlurmStep::Number() const {
  const absl::string_view rest = After(id, ".");
  return std::string(rest.substr(0, rest.find('+')));
}

std::string NodesOfSlurmJob(const Argv& srun, const std::string& id) {
  Environment filters = OwnEnvironment();
  std::erase_if(filters, [](const auto& one) { return !one.first.starts_with("SQUEUE_"); });
  for (const auto& [name, value] : filters) unsetenv(name.c_str());
  const auto jobs = Slurm(srun).Job(PlainSlurmId(id), /*components=*/false);
  for (const auto& [name, value] : filters) setenv(name.c_str(), value.c_str(), /*replace=*/1);
  return jobs.ok() && !jobs->empty() ? jobs->front().nodes : "";
}

absl::StatusOr<std::string> Slurm::Ask(const std::string& command, const Argv& arguments) const {
  return SlurmCli(srun_, command, deadline_).Ask(arguments);
}

// Only the last column may contain anything.
absl::StatusOr<std::vector<Argv>> Slurm::Table(const std::string& command, Argv arguments,
                                               size_t columns) const {
  arguments.insert(arguments.end(), {"--all", "--noheader"});
  const absl::StatusOr<std::string> output = Ask(command, arguments);
  std::vector<Argv> rows;
  if (IsPurged(output.status())) return rows;
  RETURN_IF_ERROR(output.status());
  for (const absl::string_view line : absl::StrSplit(*output, '\n')) {
    Argv fields = absl::StrSplit(line, absl::MaxSplits('|', static_cast<int>(columns) - 1));
    if (fields.size() == columns) {
      rows.push_back(std::move(fields));
    } else if (line.empty() || absl::StartsWith(line, "CLUSTER: ")) {
      continue;  // --clusters prints that heading despite --noheader.
    } else if (rows.empty()) {
      return Refused(command, " printed ", Quote(line), " instead of its table");
    } else {
      absl::StrAppend(&rows.back().back(), "\n", line);
    }
  }
  return rows;
}

absl::StatusOr<std::vector<SlurmJob>> Slurm::Jobs(Argv filters) const {
  filters.insert(filters.end(), {"--states=all", "--format=%A|%i|%T|%r|%N|%j"});
  ASSIGN_OR_RETURN(const std::vector<Argv> rows, Table("squeue", std::move(filters), 6));
  std::vector<SlurmJob> jobs;
  jobs.reserve(rows.size());
  for (const Argv& row : rows) jobs.push_back({row[0], row[1], row[2], row[3], row[4], row[5]});
  return jobs;
}

absl::StatusOr<std::vector<SlurmJob>> Slurm::Job(const std::string& id, bool components) const {
  const std::string base = id.substr(0, id.find_first_of("_+"));
  ASSIGN_OR_RETURN(std::vector<SlurmJob> jobs, Jobs({"--jobs=" + base}));
  if (components && !jobs.empty() && absl::StrContains(jobs[0].alias, '+')) {
    const std::string leader = jobs[0].alias.substr(0, jobs[0].alias.find('+'));
    if (leader == base) return jobs;
    return Jobs({"--jobs=" + leader});
  }
  // The filter also matches the other tasks of an array, and the other components of a job. An id
  // that is no number is a SLUID, which matches one job.
  if (absl::ascii_isdigit(id[0])) {
    std::erase_if(jobs, [&](const SlurmJob& job) { return job.id != id && job.alias != id; });
  }
  return jobs;
}

absl::StatusOr<std::vector<SlurmJob>> Slurm::OwnJobs() const {
  // Root's srun may make a job as someone else.
  return Jobs(getuid() == 0 ? Argv() : Argv{absl::StrCat("--user=", getuid())});
}

absl::StatusOr<std::vector<SlurmStep>> Slurm::Steps(const SlurmJob& job) const {
  ASSIGN_OR_RETURN(const RunResult result,
                   SlurmCli(srun_, "scontrol", deadline_).Run(ShowSteps(job)));
  if (result.exit_code == 0) return ParseSteps(result.output, job);
  const absl::Status error = result.AsError("scontrol");
  const bool none = absl::StartsWith(result.output, "Job step " + job.id) &&
                    absl::EndsWith(result.output, " not found\n");
  if (none || IsPurged(error)) return std::vector<SlurmStep>();
  return error;
}

absl::StatusOr<bool> Slurm::HasStepManager(const SlurmJob& job) const {
  ASSIGN_OR_RETURN(const std::string said,
                   Ask("scontrol", {"--all", "--oneliner", "show", "job", job.id}));
  if (!absl::StrContains(said, "JobId=")) return Refused("scontrol does not show job ", job.alias);
  return absl::StrContains(said, " StepMgrEnabled=Yes");
}

absl::StatusOr<std::vector<SlurmStep>> Slurm::WitnessedSteps(const SlurmJob& job) const {
  Argv srun = {"--jobid=" + job.id, "--overlap",  "--nodes=1",
               "--ntasks=1",        "--mpi=none", "--quiet",
               "--export=ALL",      "--chdir=/",  absl::StrCat("--job-name=", kWitnessName)};
  const Argv scontrol = SlurmCli(srun_, "scontrol").Command(ShowSteps(job));
  srun.insert(srun.end(), scontrol.begin(), scontrol.end());
  ASSIGN_OR_RETURN(const std::string output, Ask("srun", srun));
  // A site's task prolog may print something first.
  ASSIGN_OR_RETURN(std::vector<SlurmStep> steps,
                   ParseSteps(output.substr(std::min(output.find("StepId="), output.size())), job));
  const auto is_witness = [](const SlurmStep& step) {
    return FirstWord(step.name_onwards) == kWitnessName;
  };
  if (std::erase_if(steps, is_witness) == 0) return Refused("a step that ran was not listed");
  return steps;
}

absl::StatusOr<std::vector<SlurmNode>> Slurm::Nodes(const std::string& ranges) const {
  const absl::StatusOr<std::vector<Argv>> rows =
      Table("sinfo", {"--Node", "--nodes=" + ranges, "--format=%N|%T|%E"}, 3);
  if (absl::StrContains(rows.status().message(), "Access/permission denied")) {
    return absl::PermissionDeniedError(rows.status().message());
  }
  RETURN_IF_ERROR(rows.status());
  std::vector<SlurmNode> nodes;
  for (const Argv& row : *rows) nodes.push_back({row[0], row[1], row[2]});
  return nodes;
}

absl::StatusOr<std::vector<std::string>> Slurm::HostNames(const std::string& ranges) const {
  std::vector<std::string> names;
  if (ranges.empty()) return names;
  ASSIGN_OR_RETURN(const std::string said, Ask("scontrol", {"show", "hostnames", ranges}));
  names = absl::StrSplit(said, '\n', absl::SkipEmpty());
  if (names.empty()) return Refused("scontrol finds no host in ", Quote(ranges));
  return names;
}

absl::StatusOr<absl::Duration> Slurm::UnkillableStepTimeout() const {
  ASSIGN_OR_RETURN(const std::string config, Ask("scontrol", {"show", "config"}));
  int seconds = 0;
  if (!absl::SimpleAtoi(FirstWord(After(After(config, "\nUnkillableStepTimeout"), "= ")),
                        &seconds)) {
    return Refused("scontrol does not show the cluster's UnkillableStepTimeout");
  }
  return absl::Seconds(seconds);
}

}  // namespace allstop::resources
