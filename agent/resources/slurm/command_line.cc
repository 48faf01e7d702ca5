#include "agent/resources/slurm/command_line.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/find.h"
#include "common/base/path.h"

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

// Of sbatch and salloc.
constexpr Syntax kJob = {
    "hHOQsvVW",
    "bell consolidate-segments contiguous exclusive get-user-env help hold ignore-pbs immediate "
    "kill-command nice no-bell no-kill no-requeue no-shell oom-kill-step overcommit oversubscribe "
    "parsable propagate quiet reboot requeue resv-ports spread-job spread-segments stepmgr "
    "test-only usage use-min-nodes verbose version wait x11",
    "IkK", true};

// getopt takes any prefix of a long option that no other shares.
struct SlurmOption {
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

constexpr SlurmOption kChdir = {"D", "chd", "chdir"};
constexpr SlurmOption kClusters = {"M", "cluster", "clusters"};
constexpr SlurmOption kComment = {"", "comm", "comment"};
constexpr SlurmOption kNoAllocate = {"Z", "no-a", "no-allocate"};
constexpr SlurmOption kNoShell = {"", "no-s", "no-shell"};
constexpr SlurmOption kWrap = {"", "wr", "wrap"};
constexpr SlurmOption kJobId = {"", "jobi", "jobid"};
constexpr SlurmOption kJobName = {"J", "job-", "job-name", "SLURM_JOB_NAME"};
constexpr std::array<SlurmOption, 3> kFiles = {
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

// Splits as sbatch does, which knows quotes, backslashes and comments.
void AddWords(absl::string_view text, Argv& words) {
  char quote = 0;
  bool in_word = false;
  for (size_t at = 0; at < text.size() && (quote != 0 || text[at] != '#'); ++at) {
    if (quote == 0 && absl::ascii_isspace(text[at])) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (text[at] == '\\' && at + 1 < text.size()) {
      words.back() += text[++at];
    } else if (quote == 0 ? text[at] == '"' || text[at] == '\'' : text[at] == quote) {
      quote = quote == 0 ? text[at] : '\0';
    } else {
      words.back() += text[at];
    }
  }
}

// The options in a script's #SBATCH lines, as a command line would have them.
Argv Directives(absl::string_view script) {
  Argv words;
  for (absl::string_view line : absl::StrSplit(script, '\n', absl::SkipWhitespace())) {
    if (absl::ConsumePrefix(&line, "#SBATCH") || absl::ConsumePrefix(&line, "#SLURM")) {
      AddWords(line, words);
    } else if (absl::StripLeadingAsciiWhitespace(line)[0] != '#') {
      break;
    }
  }
  for (std::string& word : words) {
    if (In(absl::AsciiStrToLower(word), "hetjob packjob")) word = ":";
  }
  return words;
}

// Lays the options of all components over `line`, and returns the index of the first operand.
size_t ReadJobOptions(const Argv& arguments, const IsSwitch& is_switch, JobLine& line) {
  for (size_t at = 0;; ++at) {
    const bool first = at == 0;
    const Options options(kJob, arguments, at, is_switch);
    if (options.On("h help usage V version test-only")) line.submits = false;
    if (options.On("W wait")) line.waits = true;
    for (const Option& option : options.all()) {
      if (kNoShell.Is(option)) line.waits = false;
      if (kWrap.Is(option)) line.script.clear();
      if (kChdir.Is(option)) line.directory = option.value;
      if (kClusters.Is(option)) line.clusters = option.value;
      if (kComment.Is(option) && first) line.comment = option.value;
    }
    if (first) line.comment_place = kComment.Place(options);
    if (at == arguments.size() || arguments[at] != ":") return at;
  }
}

// Slurm takes an empty value for "yes".
bool IsSwitchedOn(const Environment& environment, const std::string& name) {
  const std::string* value = Find(environment, name);
  return value != nullptr && (value->empty() || absl::EqualsIgnoreCase(*value, "yes") ||
                              std::strtol(value->c_str(), nullptr, 10) != 0);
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
    if (!kNoAllocate.Given(options).empty()) line.unfollowed = "--no-allocate";
    if (std::string id = kJobId.Given(options); !id.empty()) line.job_id = id;
    if (std::string clusters = kClusters.Given(options); !clusters.empty())
      line.clusters = clusters;
  }
  if (AreSeveral(line.clusters)) line.unfollowed = "--clusters";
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
    const std::string program = BaseName(command);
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
    for (const SlurmOption& file : kFiles) {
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

JobLine ReadJobLine(absl::string_view program, const Argv& arguments,
                    const Environment& environment, absl::string_view script,
                    const IsSwitch& is_switch) {
  const bool batch = program == "sbatch";
  JobLine line{.waits = !batch || IsSwitchedOn(environment, "SBATCH_WAIT")};
  // The environment overrides the script, and the command line overrides both.
  ReadJobOptions(Directives(script), is_switch, line);
  for (const char* name : {batch ? "SBATCH_CLUSTERS" : "SALLOC_CLUSTERS", "SLURM_CLUSTERS"}) {
    if (const std::string* clusters = Find(environment, name)) line.clusters = *clusters;
  }
  if (batch) line.script = "/dev/stdin";
  const size_t operand = ReadJobOptions(arguments, is_switch, line);
  if (!line.script.empty() && operand < arguments.size()) line.script = arguments[operand];
  // The comment has to stay on its line in what Slurm prints.
  std::ranges::replace_if(line.comment, absl::ascii_iscntrl, '_');
  return line;
}

bool AreSeveral(absl::string_view clusters) {
  return absl::EqualsIgnoreCase(clusters, "all") || absl::StrContains(clusters, ',');
}

}  // namespace allstop::resources
