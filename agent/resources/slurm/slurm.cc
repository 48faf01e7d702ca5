#include "agent/resources/slurm/slurm.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/shim_call.h"
#include "common/base/printable.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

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

// Root may submit a job as someone else.
Argv OfThisAccount() { return getuid() == 0 ? Argv() : Argv{absl::StrCat("--user=", getuid())}; }

Argv Show(const std::string& what, const std::string& job_id) {
  return {"--all", "--oneliner", "show", what, job_id};
}

absl::StatusOr<std::vector<SlurmStep>> ParseSteps(absl::string_view output) {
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

bool EndsWithTag(const std::string& label) {
  const size_t dot = label.find_last_not_of("0123456789abcdef");
  return absl::StrContains(label, '@') && label[dot] == '.' &&
         label.size() == dot + 1 + Fingerprint({}).size();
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

bool SlurmStep::IsNumbered() const { return absl::ascii_isdigit(Number()[0]); }

bool SlurmStep::IsOf(const SlurmJob& job) const {
  return id.starts_with(job.id + ".") || id.starts_with(job.alias + ".");
}

void UnsetSlurmVariables(std::initializer_list<const char*> prefixes) {
  for (const auto& [name, value] : OwnEnvironment()) {
    if (In(name, kSlurmVariables) || name == "SLURM_CLUSTERS") continue;
    for (const char* prefix : prefixes) {
      if (name.starts_with(prefix)) unsetenv(name.c_str());
    }
  }
}

absl::StatusOr<std::string> NodesOfSlurmJob(const Argv& srun, const std::string& id) {
  Environment filters = OwnEnvironment();
  std::erase_if(filters, [](const auto& one) { return !one.first.starts_with("SQUEUE_"); });
  for (const auto& [name, value] : filters) unsetenv(name.c_str());
  const auto jobs = Slurm(srun).Job(PlainSlurmId(id), /*components=*/false);
  for (const auto& [name, value] : filters) setenv(name.c_str(), value.c_str(), /*replace=*/1);
  RETURN_IF_ERROR(jobs.status());
  // A job that is completing lists only the nodes that it still waits for.
  return jobs->empty() || jobs->front().state == "COMPLETING" ? "" : jobs->front().nodes;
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
  if (absl::StrContains(output.status().message(), "Access/permission denied")) {
    return absl::PermissionDeniedError(output.status().message());
  }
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
  filters.insert(filters.end(), {"--states=all", std::string("--format=%A|%i|%T|%r|%N|%") +
                                                     static_cast<char>(label_)});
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

absl::StatusOr<std::vector<SlurmJob>> Slurm::Named(const std::string& id) const {
  return Jobs({"--jobs=" + id});
}

absl::StatusOr<int64_t> Slurm::Restarts(const std::string& id) const {
  const Argv options = {"--jobs=" + id, "--states=all", "--Format=RestartCnt:|,JobID:"};
  ASSIGN_OR_RETURN(const std::vector<Argv> rows, Table("squeue", options, 2));
  int64_t sum = 0;
  for (const Argv& row : rows) {
    int count = 0;
    if (!absl::SimpleAtoi(row[0], &count)) return Refused("squeue printed ", Quote(row[0]));
    sum += count;
  }
  return sum;
}

absl::StatusOr<std::vector<SlurmJob>> Slurm::OwnJobs() const { return Jobs(OfThisAccount()); }

absl::StatusOr<Argv> Slurm::UntaggedAllocations(const std::set<std::string>& sessions,
                                                absl::Time time) const {
  setenv("SLURM_TIME_FORMAT", "%s", /*replace=*/1);
  Argv options = OfThisAccount();
  options.emplace_back("--Format=JobID:|,BatchFlag:|,AllocSID:|,SubmitTime:|,Name:|,Comment:");
  ASSIGN_OR_RETURN(const std::vector<Argv> rows, Table("squeue", std::move(options), 6));
  Argv ids;
  for (const Argv& row : rows) {
    int64_t seconds = 0;
    const bool older = absl::SimpleAtoi(row[3], &seconds) && absl::FromUnixSeconds(seconds) < time;
    if (row[1] == "0" && sessions.contains(row[2]) && !older && !EndsWithTag(row[4]) &&
        !EndsWithTag(row[5])) {
      ids.push_back(row[0]);
    }
  }
  return ids;
}

absl::StatusOr<std::vector<SlurmStep>> Slurm::Steps(const std::string& job_id) const {
  ASSIGN_OR_RETURN(const RunResult result,
                   SlurmCli(srun_, "scontrol", deadline_).Run(Show("step", job_id)));
  if (result.exit_code == 0) return ParseSteps(result.output);
  const absl::Status error = result.AsError("scontrol");
  const bool none = absl::StartsWith(result.output, "Job step " + job_id) &&
                    absl::EndsWith(result.output, " not found\n");
  if (none || IsPurged(error)) return std::vector<SlurmStep>();
  return error;
}

absl::StatusOr<bool> Slurm::HasStepManager(const SlurmJob& job) const {
  ASSIGN_OR_RETURN(const std::string said, Ask("scontrol", Show("job", job.id)));
  if (!absl::StrContains(said, "JobId=")) return Refused("scontrol does not show job ", job.alias);
  return absl::StrContains(said, " StepMgrEnabled=Yes");
}

bool SlurmStep::IsAllstops() const { return FirstWord(name_onwards) == kOwnStepName; }

bool SlurmStep::IsUntaggedOrphan() const {
  const std::pair<std::string, std::string> srun =
      absl::StrSplit(FirstWord(After(name_onwards, " SrunHost:Pid=")), ':');
  ProcessId process;
  return IsNumbered() && !IsAllstops() &&
         !EndsWithTag(name_onwards.substr(0, name_onwards.rfind(" Network="))) &&
         (HostName() + ".").starts_with(srun.first + ".") &&
         absl::SimpleAtoi(srun.second, &process.pid) && IsPidFree(process);
}

Argv Slurm::OwnStep(const SlurmJob& job, size_t nodes) const {
  return SlurmCli(srun_, "srun")
      .Command({"--jobid=" + job.id, "--overlap", absl::StrCat("--nodes=", nodes),
                absl::StrCat("--ntasks=", nodes), "--mpi=none", "--quiet", "--export=ALL",
                "--chdir=/", absl::StrCat("--job-name=", kOwnStepName)});
}

absl::StatusOr<std::vector<SlurmStep>> Slurm::WitnessedSteps(const SlurmJob& job) const {
  const Argv scontrol = SlurmCli(srun_, "scontrol").Command(Show("step", job.id));
  ASSIGN_OR_RETURN(const std::string output, Cli(OwnStep(job, 1), deadline_).Ask(scontrol));
  // A site's task prolog may print something first.
  ASSIGN_OR_RETURN(std::vector<SlurmStep> steps,
                   ParseSteps(output.substr(std::min(output.find("StepId="), output.size()))));
  std::erase_if(steps, [&](const SlurmStep& step) { return !step.IsOf(job); });
  const auto is_witness = [](const SlurmStep& step) { return step.IsAllstops(); };
  if (std::erase_if(steps, is_witness) == 0) return Refused("a step that ran was not listed");
  return steps;
}

absl::StatusOr<std::vector<SlurmNode>> Slurm::Nodes(const std::string& ranges) const {
  ASSIGN_OR_RETURN(const std::vector<Argv> rows,
                   Table("sinfo", {"--Node", "--nodes=" + ranges, "--format=%N|%T|%E"}, 3));
  std::vector<SlurmNode> nodes;
  nodes.reserve(rows.size());
  for (const Argv& row : rows) nodes.push_back({row[0], row[1], row[2]});
  RETURN_IF_ERROR(NoteLost(nodes));
  return nodes;
}

// A star marks a node that does not respond. But sinfo has only one word and one mark for a state,
// so "drained" or "$" may stand in the place of "down" or the star. Its filter goes by the flags.
absl::Status Slurm::NoteLost(std::vector<SlurmNode>& nodes) const {
  bool unclear = false;
  for (SlurmNode& node : nodes) {
    node.lost = node.state.starts_with("down") || absl::StrContains(node.state, '*');
    unclear = unclear || !(node.lost || In(node.state, "allocated completing idle mixed"));
  }
  if (!unclear) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Argv> rows,
                   Table("sinfo", {"--Node", "--states=down,no_respond", "--format=%N|%T"}, 2));
  std::set<std::string> lost;
  for (const Argv& row : rows) lost.insert(row[0]);
  for (SlurmNode& node : nodes) node.lost = node.lost || lost.contains(node.name);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<SlurmNode>> Slurm::NodesOutSince(absl::Time time) const {
  setenv("SLURM_TIME_FORMAT", "%s", /*replace=*/1);
  ASSIGN_OR_RETURN(const std::vector<Argv> rows,
                   Table("sinfo", {"--Node", "--states=down,drain", "--format=%N|%T|%H|%E"}, 4));
  std::vector<SlurmNode> nodes;
  for (const Argv& row : rows) {
    int64_t seconds = 0;
    if (!absl::SimpleAtoi(row[2], &seconds) || absl::FromUnixSeconds(seconds) >= time) {
      nodes.push_back({row[0], row[1], row[3]});
    }
  }
  RETURN_IF_ERROR(NoteLost(nodes));
  return nodes;
}

absl::Status Slurm::CheckInService(const SlurmJob& job) const {
  const absl::StatusOr<std::string> shown = Ask("scontrol", Show("job", job.id));
  if (!IsPurged(shown.status())) RETURN_IF_ERROR(shown.status());
  // Sites refuse jobs that lack some of these.
  Argv test = {"--test-only", "--nodelist=" + job.nodes, "--time=1", "--wrap=true"};
  for (const auto& [field, option] : {std::pair(" Partition=", "--partition="),
                                      {" Account=", "--account="},
                                      {" QOS=", "--qos="},
                                      {" Reservation=", "--reservation="},
                                      {" TresPerNode=gres:", "--gres="},
                                      {" TresPerNode=gres/", "--gres="}}) {
    const std::string value =
        shown.ok() ? FirstWord(After(absl::StripTrailingAsciiWhitespace(*shown), field)) : "";
    if (!value.empty() && value != "(null)") test.push_back(option + value);
  }
  UnsetSlurmVariables({"SBATCH_", "SLURM_"});
  absl::Status status = Ask("sbatch", test).status();
  const absl::string_view refusal = After(status.message(), "allocation failure: ");
  // That is also how sbatch reports a controller that it cannot reach.
  if (refusal.empty() || absl::StrContains(refusal, "Unable to contact") ||
      absl::StrContains(refusal, "timed out")) {
    return status;
  }
  return absl::DataLossError(
      absl::StrCat("Slurm would not start a job on ", job.nodes, " (", refusal, ")"));
}

absl::StatusOr<std::vector<std::string>> Slurm::HostNames(const std::string& ranges) const {
  std::vector<std::string> names;
  if (ranges.empty()) return names;
  ASSIGN_OR_RETURN(const std::string said, Ask("scontrol", {"show", "hostnames", ranges}));
  names = absl::StrSplit(said, '\n', absl::SkipEmpty());
  if (names.empty()) return Refused("scontrol finds no host in ", Quote(ranges));
  return names;
}

absl::StatusOr<absl::Duration> Slurm::Setting(const std::string& name) const {
  ASSIGN_OR_RETURN(const std::string config, Ask("scontrol", {"show", "config"}));
  int seconds = 0;
  if (!absl::SimpleAtoi(FirstWord(After(After(config, "\n" + name + " "), "= ")), &seconds)) {
    return Refused("scontrol does not show the cluster's ", name);
  }
  return absl::Seconds(seconds);
}

}  // namespace allstop::resources
