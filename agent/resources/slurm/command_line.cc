#include "agent/resources/slurm/command_line.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/find.h"

namespace allstop::resources {
namespace {

constexpr Syntax kSrun = {
    "EhHlOQsuvVXZ",
    "async bcast compress consolidate-segments contiguous debugger-test disable-status exact "
    "exclusive external-launcher help hold immediate interactive kill-on-bad-exit label multi-prog "
    "nice no-allocate no-kill oom-kill-step overcommit overlap oversubscribe parsable preserve-env "
    "propagate pty quiet quit-on-interrupt reboot resv-ports send-libs spread-job spread-segments "
    "stepmgr test-only unbuffered usage use-min-nodes verbose version wait-for-children whole x11",
    "IkK", true};

// An option of srun that takes a value. getopt takes any prefix of a long option that no other
// shares.
struct SrunOption {
  absl::string_view letter;
  absl::string_view shortest;
  absl::string_view name;
  // Those that set it by default, weakest first.
  absl::string_view variables = "";

  bool Is(const Option& option) const {
    return (!letter.empty() && option.name == letter) ||
           (absl::StartsWith(option.name, shortest) && absl::StartsWith(name, option.name));
  }

  // Empty if the command line does not give it.
  std::string Given(const Options& options) const {
    std::string value;
    for (const Option& option : options.all()) {
      if (Is(option)) value = option.value;
    }
    return value;
  }

  std::string Value(const Options& options, const Environment& environment) const {
    if (std::string given = Given(options); !given.empty()) return given;
    std::string value;
    for (const absl::string_view variable : absl::StrSplit(variables, ' ', absl::SkipEmpty())) {
      if (const std::string* set = Find(environment, std::string(variable))) value = *set;
    }
    return value;
  }

  // Where to insert a value that overrides the user's. Where srun's options end is only a guess, so
  // that is the start, or else right after the user's, since the last one counts.
  size_t Place(const Options& options) const {
    size_t place = 0;
    for (const Option& option : options.all()) {
      if (Is(option)) place = std::max(place, option.end);
    }
    return place;
  }
};

constexpr SrunOption kJobId = {"", "jobi", "jobid"};
constexpr SrunOption kJobName = {"J", "job-", "job-name", "SLURM_JOB_NAME"};
constexpr std::array<SrunOption, 3> kFiles = {
    {{"e", "er", "error", "SLURM_STDERRMODE SRUN_ERROR"},
     {"i", "inp", "input", "SLURM_STDINMODE SRUN_INPUT"},
     {"o", "ou", "output", "SLURM_STDOUTMODE SRUN_OUTPUT"}}};

// One of srun's patterns for a file's name, with the job's name in place of %x.
std::string WithJobName(const std::string& pattern, const std::string& job_name) {
  // In a pattern with a backslash, srun expands nothing.
  if (absl::StrContains(pattern, '\\')) return pattern;
  std::string filled;
  for (size_t at = 0; at < pattern.size();) {
    const size_t letter = pattern[at] == '%' ? pattern.find_first_not_of("0123456789", at + 1) : at;
    if (letter == std::string::npos) return filled + pattern.substr(at);
    if (letter > at && pattern[letter] == 'x') {
      // At the start, srun would take a name such as "allreduce" for the keyword "all".
      if (at == 0 && !absl::StartsWith(job_name, "/")) filled = "./";
      filled += absl::StrReplaceAll(job_name, {{"%", "%%"}});
    } else {
      filled += pattern.substr(at, letter + 1 - at);
    }
    at = letter + 1;
  }
  return filled;
}

// A lone colon divides a heterogeneous step, even among the command's own arguments.
std::vector<Argv> Components(const Argv& arguments) {
  std::vector<Argv> components(1);
  for (const std::string& argument : arguments) {
    if (argument == ":") {
      components.emplace_back();
    } else {
      components.back().push_back(argument);
    }
  }
  return components;
}

}  // namespace

SrunLine ReadSrunLine(const Argv& arguments, const Environment& environment,
                      const IsSwitch& is_switch) {
  SrunLine line{.launches = !arguments.empty(),
                .job_id = Variable(environment, "SLURM_JOB_ID"),
                .clusters = Variable(environment, "SLURM_CLUSTERS")};
  if (line.job_id.empty()) line.job_id = Variable(environment, "SLURM_JOBID");
  for (const Argv& component : Components(arguments)) {
    size_t at = 0;
    const Options options(kSrun, component, at, is_switch);
    if (options.On("h help usage V version test-only")) line.launches = false;
    if (options.On("Z no-allocate")) line.unfollowed = "--no-allocate";
    if (std::string id = kJobId.Given(options); !id.empty()) line.job_id = id;
    if (options.On("M cluster clusters")) line.clusters = options.Value("M cluster clusters");
  }
  // Ids are unique only within a cluster.
  if (line.clusters == "all" || absl::StrContains(line.clusters, ','))
    line.unfollowed = "--clusters";
  return line;
}

NamedSteps NameSteps(const Argv& arguments, const Environment& environment,
                     absl::string_view suffix, const IsSwitch& is_switch) {
  const bool allocates = ReadSrunLine(arguments, environment, is_switch).job_id.empty();
  Argv named;
  std::set<std::string> job_names;
  for (Argv& component : Components(arguments)) {
    size_t at = 0;
    const Options options(kSrun, component, at, is_switch);
    const std::string command = at < component.size() ? component[at] : "srun";
    const std::string program = command.substr(command.rfind('/') + 1);
    const std::string chosen = kJobName.Value(options, environment);
    job_names.insert(chosen.empty() ? program : chosen);

    // In an allocation, the variable names the job, and only the option names the step.
    std::string name = allocates ? chosen : kJobName.Given(options);
    if (name.empty()) name = program;
    // The name has to stay on its line in what Slurm prints.
    std::replace_if(name.begin(), name.end(), absl::ascii_iscntrl, '_');
    std::multimap<size_t, std::string, std::greater<>> additions;
    additions.emplace(kJobName.Place(options), absl::StrCat("--job-name=", name, suffix));
    // In an allocation, %x is the variable's value as srun found it, whatever the option says.
    for (const SrunOption& file : kFiles) {
      const std::string pattern = allocates ? file.Value(options, environment) : "";
      const std::string filled = WithJobName(pattern, chosen.empty() ? command : chosen);
      if (filled == pattern) continue;
      additions.emplace(file.Place(options), absl::StrCat("--", file.name, "=", filled));
    }
    for (const auto& [place, addition] : additions) {
      component.insert(component.begin() + static_cast<int>(place), addition);
    }
    if (!named.empty()) named.emplace_back(":");
    named.insert(named.end(), component.begin(), component.end());
  }
  return {std::move(named), job_names.size() == 1 ? *job_names.begin() : ""};
}

std::string SbatchWarning(const Argv& arguments) {
  if (!arguments.empty() && In(arguments[0], "-h --help --usage -V --version --test-only")) {
    return "";
  }
  return "the job ran sbatch; what it submitted is not followed";
}

}  // namespace allstop::resources
