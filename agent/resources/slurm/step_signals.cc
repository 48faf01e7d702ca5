#include "agent/resources/slurm/step_signals.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/wave_sender.h"
#include "common/model/host_range.h"
#include "common/model/signals.h"
#include "common/os/marks.h"
#include "common/os/proc.h"
#include "common/part/far_side.h"

namespace allstop::resources {
namespace {

constexpr char kFoundLine[] = "allstop-found ";
constexpr char kSentLine[] = "allstop-sent ";
// Sets a launcher's name apart from the steps' numbers.
constexpr char kLauncherPrefix[] = "launcher=";
constexpr absl::Duration kLongestStart = absl::Seconds(5);
// A mere look that has no grace to spend holds up a kill.
constexpr absl::Duration kLongestStartOfLook = absl::Seconds(2);

// A node may have Allstop where this one has it, or on its PATH.
constexpr char kFindHelper[] =
    R"sh(for helper in "$0" "$(readlink -f "$(command -v allstop)")-helper"; do )sh"
    R"sh([ -x "$helper" ] && exec "$helper" "$@"; done; exit 127)sh";

// The output of srun, in which a site's prolog may have lines too.
class TaskLines {
 public:
  explicit TaskLines(Fd output) : output_(std::move(output)) {}

  // Returns what follows the prefix, for up to `count` lines that have it.
  std::vector<std::string> Read(absl::string_view prefix, size_t count, BootTime deadline) {
    std::vector<std::string> found;
    while (found.size() < count) {
      const size_t end = unread_.find('\n');
      if (end == std::string::npos) {
        if (!ReadMore(deadline)) break;
        continue;
      }
      absl::string_view line(unread_.data(), end);
      if (absl::ConsumePrefix(&line, prefix)) found.emplace_back(line);
      unread_.erase(0, end + 1);
    }
    return found;
  }

 private:
  bool ReadMore(BootTime deadline) {
    pollfd ready{.fd = output_.get(), .events = POLLIN};
    // What has come in time still counts after the deadline.
    const int left = std::max(static_cast<int>(absl::ToInt64Milliseconds(deadline - BootNow())), 0);
    std::array<char, 4096> buffer{};
    if (poll(&ready, 1, left) != 1) return false;
    const ssize_t size = read(output_.get(), buffer.data(), buffer.size());
    if (size > 0) unread_.append(buffer.data(), size);
    return size > 0;
  }

  Fd output_;
  std::string unread_;
};

// srun would take the job's own variables for options.
Environment EnvironmentForSrun() {
  Environment environment = OwnEnvironment();
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return (name.starts_with("SLURM_") || name.starts_with("SRUN_")) &&
           !In(name, kSlurmVariables) && name != "SLURM_CLUSTERS";
  });
  return environment;
}

// Whether a process is one of a step's tasks, or has the environment of one. A machine can be
// several of Slurm's nodes.
bool IsOfStep(pid_t pid, const ProcessStat& stat, const std::string& job, const std::string& step) {
  const std::string environment = '\0' + ReadProc(pid, "environ");
  const auto has = [&](const std::string& text) {
    return absl::StrContains(environment, '\0' + text);
  };
  const bool here = has("SLURMD_NODENAME=" + GetEnv("SLURMD_NODENAME") + '\0');
  const bool of_step =
      step == "batch" ? !has("SLURM_STEP_ID=") : has("SLURM_STEP_ID=" + step + '\0');
  if (here && has("SLURM_JOB_ID=" + job + '\0') && of_step) return true;
  return (here || !has("SLURMD_NODENAME=")) && stat.name != "slurmstepd" &&
         ReadProcessStat(stat.parent).value_or(ProcessStat()).name == "slurmstepd" &&
         absl::StrContains(ReadProc(stat.parent, "cmdline"), "[" + job + "." + step + "]");
}

void PrintLine(const std::string& line) { WriteAll(STDOUT_FILENO, line + "\n").IgnoreError(); }

// An srun that has been started.
struct Visit {
  Child srun;
  // It stays open here, so that a line to an srun that has given up raises no SIGPIPE.
  Fd srun_reads;
  Fd go;
  TaskLines lines;
  size_t node_count;
  std::map<std::string, std::string> ids_by_number;
  bool signals;
  absl::Duration patience;
  BootTime began = BootNow();
};

StepSignals FinishVisit(Visit& visit) {
  const std::vector<std::string> answers =
      visit.lines.Read(kFoundLine, visit.node_count, visit.began + visit.patience);
  StepSignals sent{.searched = answers.size() == visit.node_count};
  std::set<std::string> found;
  for (const std::string& answer : answers) {
    for (absl::string_view word : absl::StrSplit(answer, ' ', absl::SkipEmpty())) {
      absl::ConsumePrefix(&word, kLauncherPrefix)
          ? sent.launchers.emplace(word)
          : found.insert(visit.ids_by_number[std::string(word)]);
    }
  }
  if (sent.searched && !visit.signals) return sent;
  if (!sent.searched || !WriteAll(visit.go.get(), "go\n").ok()) {
    SendSignal(visit.srun.pidfd(), SIGTERM);
    return sent;
  }
  sent.reached = std::move(found);
  for (const std::string& line :
       visit.lines.Read(kSentLine, visit.node_count, BootNow() + visit.patience)) {
    if (int count = 0; absl::SimpleAtoi(line, &count)) sent.count += count;
  }
  return sent;
}

}  // namespace

std::function<StepSignals()> SignalOnNodes(const Slurm& slurm, const SlurmJob& job,
                                           const std::vector<SlurmStep>& steps,
                                           const v1::StopPolicy& policy) {
  const auto nothing = [] { return StepSignals(); };
  std::set<std::string> nodes;
  std::map<std::string, std::string> ids_by_number;
  for (const SlurmStep& step : steps) {
    const auto names = ExpandHosts(step.nodes);
    if (!names.ok() || absl::StrContains(step.id, '+')) continue;
    nodes.insert(names->begin(), names->end());
    ids_by_number[step.Number()] = step.id;
  }
  std::array<int, 2> input{};
  std::array<int, 2> output{};
  if (nodes.empty() || pipe2(input.data(), O_CLOEXEC) != 0) return nothing;
  Fd srun_reads(input[0]);
  Fd go(input[1]);
  if (pipe2(output.data(), O_CLOEXEC) != 0) return nothing;
  TaskLines lines{Fd(output[0])};
  const Fd srun_writes(output[1]);

  Argv argv = slurm.OwnStep(job, nodes.size());
  argv.insert(argv.end(),
              {"--nodelist=" + FormatHosts({nodes.begin(), nodes.end()}), "--ntasks-per-node=1",
               "--gres=none", "/bin/sh", "-c", kFindHelper, SiblingProgram("allstop-helper"),
               kSignalStepsMode, AsWord(policy), job.id});
  for (const auto& [number, id] : ids_by_number) argv.push_back(number);
  absl::StatusOr<Child> srun = Child::Spawn({.argv = argv,
                                             .environment = EnvironmentForSrun(),
                                             .descriptors = {srun_reads.get(), srun_writes.get()}});
  if (!srun.ok()) return nothing;

  const bool signals = !policy.signal().empty();
  const absl::Duration patience =
      std::min(signals ? kLongestStart : kLongestStartOfLook,
               policy.has_grace() ? FromProto(policy.grace()) / 3 : kNever);
  const auto visit = std::make_shared<Visit>(Visit{*std::move(srun), std::move(srun_reads),
                                                   std::move(go), std::move(lines), nodes.size(),
                                                   std::move(ids_by_number), signals, patience});
  return [visit] { return FinishVisit(*visit); };
}

int SignalStepsHere(const Argv& arguments) {
  v1::StopPolicy policy;
  if (arguments.size() < 3 || !FromWord(arguments[0], policy)) return 2;
  std::set<ProcessId> related;
  std::set<ProcessId> members;
  std::set<std::string> found;
  for (const pid_t pid : ListPids().value_or(std::vector<pid_t>())) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    for (auto step = arguments.begin() + 2; stat && step != arguments.end(); ++step) {
      if (!IsOfStep(pid, *stat, arguments[1], *step)) continue;
      related.insert({pid, stat->start_ticks});
      // That is another job's, which has been given the environment or gets an inner exec's signal.
      if (HasSomeMark(pid)) continue;
      members.insert({pid, stat->start_ticks});
      found.insert(*step);
    }
  }
  std::set<std::string> words = found;
  for (const ProcessId& id : WithDescendants(related)) {
    const ProcessStat stat = ReadProcessStat(id.pid).value_or(ProcessStat());
    if (const auto name = LauncherAtWork(id.pid, stat)) words.insert(kLauncherPrefix + *name);
  }
  PrintLine(kFoundLine + absl::StrJoin(words, " "));
  if (std::string line; !std::getline(std::cin, line)) return 0;

  const ProcessPlace place = LocalPlace([&members] {
    members = WithDescendants(members);
    std::vector<pid_t> pids;
    pids.reserve(members.size());
    for (const ProcessId& id : members) pids.push_back(id.pid);
    return pids;
  });
  if (!policy.has_grace()) {
    PrintLine(
        absl::StrCat(kSentLine, SendNotice(place, SignalNumber(policy.signal())).value_or(0)));
    return 0;
  }
  WaveSender sender(place, policy, /*of_ranks=*/!found.contains("batch"));
  sender.NeedsWaves();
  PrintLine(absl::StrCat(kSentLine, sender.Begin()));
  sender.Finish();
  return 0;
}

}  // namespace allstop::resources
