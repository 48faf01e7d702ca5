#include "agent/resources/command_lines.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/os/files.h"

namespace allstop::shims {
namespace {

// Lists of words have spaces between them.
bool In(absl::string_view word, absl::string_view words) {
  const std::vector<absl::string_view> list = absl::StrSplit(words, ' ', absl::SkipEmpty());
  return std::find(list.begin(), list.end(), word) != list.end();
}

std::string Variable(const Environment& environment, const std::string& name) {
  const std::string* value = Find(environment, name);
  return value == nullptr ? "" : *value;
}

// Only the options that take no word after them are listed. New releases mostly add the other kind.
struct Syntax {
  absl::string_view letters;
  absl::string_view words;
  // Letters that take the rest of their word, and no more.
  absl::string_view greedy_letters = "";
  bool abbreviations = false;
};

constexpr Syntax kDocker = {"Dhv", "debug help tls tlsverify version"};
constexpr Syntax kPodman = {"Dhrv", "debug help noout remote syslog trace transient-store version"};
constexpr Syntax kRun = {
    "diPqt",
    "detach disable-content-trust env-host help http-proxy init interactive no-healthcheck "
    "no-hostname no-hosts oom-kill-disable passwd privileged publish-all quiet read-only "
    "read-only-tmpfs replace rm rmi rootfs sig-proxy tls-verify tty unsetenv-all use-api-socket"};
constexpr Syntax kStart = {"ail", "all attach help interactive latest running sig-proxy"};
constexpr Syntax kExec = {"dilt", "detach help interactive latest no-session privileged tty"};
constexpr Syntax kSrun = {
    "EhHlOQsuvVXZ",
    "async bcast compress consolidate-segments contiguous debugger-test disable-status exact "
    "exclusive external-launcher help hold immediate interactive kill-on-bad-exit label multi-prog "
    "nice no-allocate no-kill oom-kill-step overcommit overlap oversubscribe parsable preserve-env "
    "propagate pty quiet quit-on-interrupt reboot resv-ports send-libs spread-job spread-segments "
    "stepmgr test-only unbuffered usage use-min-nodes verbose version wait-for-children whole x11",
    "IkK", true};
constexpr Syntax kKubectl = {"h",
                             "disable-compression help insecure-skip-tls-verify "
                             "match-server-version warnings-as-errors"};
constexpr Syntax kSsh = {"1246AaCfGgKkMNnqsTtVvXxYy", ""};

struct Option {
  // Without its dashes.
  std::string name;
  std::string value = "true";
  // The index after it and its value, or 0 if that is missing.
  size_t end = 0;
};

class Options {
 public:
  // Reads from arguments[at] up to the first operand, and leaves `at` there.
  Options(const Syntax& syntax, const Argv& arguments, size_t& at,
          const IsSwitch& is_switch = nullptr) {
    while (at < arguments.size() && arguments[at].size() > 1 && arguments[at][0] == '-') {
      const std::string& word = arguments[at++];
      if (word == "--") break;
      const size_t known = all_.size();
      const bool wants_value = word[1] == '-' ? ReadLong(syntax, word) : ReadShort(syntax, word);
      if (wants_value && at == arguments.size()) break;
      if (wants_value) {
        // Rather than swallow another option, take an unknown one for a switch.
        const bool lone = word[1] == '-' && (absl::StartsWith(arguments[at], "-") ||
                                             (is_switch && is_switch(all_.back().name)));
        if (!lone) all_.back().value = arguments[at++];
      }
      for (size_t i = known; i < all_.size(); ++i) all_[i].end = at;
    }
  }

  const std::vector<Option>& all() const { return all_; }

  // The last value under any of the names, or empty.
  std::string Value(absl::string_view names) const {
    const auto named = [&](const Option& option) { return In(option.name, names); };
    const auto last = std::find_if(all_.rbegin(), all_.rend(), named);
    return last == all_.rend() ? "" : last->value;
  }

  bool On(absl::string_view names) const { return !Value(names).empty() && !Off(names); }
  bool Off(absl::string_view names) const { return In(Value(names), "false False FALSE f F 0"); }

 private:
  // These return whether the option's value is in the next word.
  bool ReadLong(const Syntax& syntax, absl::string_view word) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(word.substr(2), absl::MaxSplits('=', 1));
    all_.push_back({halves.first});
    if (absl::StrContains(word, '=')) {
      all_.back().value = halves.second;
      return false;
    }
    if (!syntax.abbreviations) return !In(halves.first, syntax.words);
    if (halves.first == "wait") return true;  // An option of its own, not short for another.
    return !absl::StrContains(absl::StrCat(" ", syntax.words), " " + halves.first);
  }

  bool ReadShort(const Syntax& syntax, absl::string_view word) {
    for (word.remove_prefix(1); !word.empty();) {
      const char letter = word[0];
      word.remove_prefix(1);
      all_.push_back({std::string(1, letter)});
      if (!absl::ConsumePrefix(&word, "=") && absl::StrContains(syntax.letters, letter)) continue;
      if (!word.empty()) all_.back().value = std::string(word);
      return word.empty() && !absl::StrContains(syntax.greedy_letters, letter);
    }
    return false;
  }

  std::vector<Option> all_;
};

Argv EngineOptions(bool podman, const Options& globals, const std::string& directory) {
  Argv kept;
  for (Option option : globals.all()) {
    // These would spoil the output that is read from the engine.
    if (In(option.name, "D debug l log-level noout out syslog trace")) continue;
    if (option.name == "H") option.name = podman ? "url" : "host";
    if (option.name == "c") option.name = podman ? "connection" : "context";
    if (option.name == "r") option.name = "remote";
    if (!option.value.empty() &&
        In(option.name,
           "config identity imagestore root runroot tlscacert tlscert tlskey tmpdir")) {
      option.value = AbsolutePath(option.value, directory);
    }
    const bool bare = option.value == "true" && In(option.name, (podman ? kPodman : kDocker).words);
    kept.push_back(absl::StrCat("--", option.name, bare ? "" : "=" + option.value));
  }
  return kept;
}

// Whether a command, given the words after it, starts containers that get no label.
bool StartsUnlabelled(absl::string_view command, const Argv& rest) {
  const auto has = [&](absl::string_view verbs) {
    return std::any_of(rest.begin(), rest.end(), [&](const auto& word) { return In(word, verbs); });
  };
  if (has("--help")) return false;
  if (command == "compose") return has("exec restart run scale start up watch");
  if (command == "service") return has("create rollback scale update");
  if (command == "stack") return has("deploy up");
  if (command == "pod") return has("clone restart start");
  if (command == "kube") return has("apply play");
  if (command == "machine") return has("ssh start --now");
  if (command == "clone") return has("--run");
  return In(command, "auto-update play restore runlabel");
}

void ReadStart(const Argv& arguments, size_t at, EngineLine& line) {
  const std::string& verb = arguments[at - 1];
  // Options may come between the containers.
  for (; at < arguments.size(); ++at) {
    const Options options(kStart, arguments, at);
    if (options.On("help")) {
      line = {};
      return;
    }
    if (options.On("a attach i interactive")) line.proxies_signals = true;
    if (options.On("all l latest f filter cidfile")) line.unfollowed = verb + " without a name";
    if (at < arguments.size()) line.containers.push_back(arguments[at]);
  }
  if (!line.containers.empty()) line.action = EngineLine::Action::kStart;
}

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

EngineLine ReadEngineLine(bool podman, const Argv& arguments, const std::string& directory) {
  size_t at = 0;
  const Options globals(podman ? kPodman : kDocker, arguments, at);
  if (at < arguments.size() && arguments[at] == "container") ++at;
  // Global options may also stand between the two words.
  const Options more(podman ? kPodman : kDocker, arguments, at);
  if (at == arguments.size() || globals.On("h help v version") || more.On("h help")) return {};
  EngineLine line{.options = EngineOptions(podman, globals, directory)};
  for (std::string& option : EngineOptions(podman, more, directory)) {
    line.options.push_back(std::move(option));
  }

  const std::string& verb = arguments[at++];
  if (In(verb, "create run")) {
    line.after_verb = at;
    const Options options(kRun, arguments, at);
    if (options.On("help") || line.after_verb == arguments.size()) return {};
    line.action = EngineLine::Action::kCreate;
    line.proxies_signals = verb == "run" && !options.On("d detach") && !options.Off("sig-proxy");
    if (absl::StartsWith(options.Value("pod"), "new:")) line.unfollowed = verb + " --pod new:";
    // Podman takes these after the verb as well.
    for (std::string& option : EngineOptions(podman, options, directory)) {
      if (podman && In(option.substr(0, option.find('=')),
                       "--imagestore --root --runroot --storage-driver --tmpdir --url")) {
        line.options.push_back(std::move(option));
      }
    }
  } else if (In(verb, "restart start")) {
    ReadStart(arguments, at, line);
  } else if (verb == "exec") {
    const Options options(kExec, arguments, at);
    if (options.On("help") || at == arguments.size()) return {};
    line.action = EngineLine::Action::kExec;
    line.containers = {options.On("l latest") ? "--latest" : arguments[at]};
  } else if (verb == "attach") {
    line.proxies_signals = true;
  } else if (StartsUnlabelled(verb, {arguments.begin() + static_cast<int>(at), arguments.end()})) {
    line.unfollowed = verb;
  }
  return line;
}

std::string OptionValue(const Argv& options, absl::string_view name) {
  size_t at = 0;
  return Options({}, options, at).Value(name);
}

std::string RemoteHost(bool podman, const Argv& options, const Environment& environment) {
  const auto either = [&](absl::string_view option, const std::string& variable) {
    const std::string value = OptionValue(options, option);
    return value.empty() ? Variable(environment, variable) : value;
  };
  if (!podman) return RemoteHost(either("host", "DOCKER_HOST"));
  if (const std::string name = either("connection", "CONTAINER_CONNECTION"); !name.empty()) {
    return "connection " + Printable(name);
  }
  const std::string url = either("url", "CONTAINER_HOST");
  if (url.empty() && OptionValue(options, "remote") == "true") return "the default connection";
  return RemoteHost(url);
}

std::string RemoteHost(absl::string_view address) {
  // A port on loopback may be a tunnel.
  if (absl::StartsWith(address, "unix:") || absl::StartsWith(address, "fd:")) return "";
  // What comes before an @ may hold a password.
  return Printable(address.substr(address.rfind('@') + 1));
}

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

std::string WarningFor(absl::string_view program, const Argv& arguments) {
  const auto has = [&](absl::string_view words) {
    return std::any_of(arguments.begin(), arguments.end(),
                       [&](const auto& word) { return In(word, words); });
  };
  size_t at = 0;
  if (program == "sbatch") {
    if (!arguments.empty() && In(arguments[0], "-h --help --usage -V --version --test-only"))
      return "";
    return "the job ran sbatch; what it submitted is not followed";
  }
  if (program == "ssh") {
    const Options options(kSsh, arguments, at);
    if (at == arguments.size() || options.On("G N O Q V W")) return "";
    // This is how docker reaches a remote engine, where its containers are followed.
    if (absl::EndsWith(arguments.back(), "dial-stdio")) return "";
    return "the job ran ssh; what it started on the other host is not followed";
  }
  const Options options(kKubectl, arguments, at);
  if (at == arguments.size() || has("-h --help --dry-run --dry-run=client --dry-run=server") ||
      !In(arguments[at], "apply autoscale create debug edit exec patch replace run scale set")) {
    return "";
  }
  return "the job ran kubectl; what it started is not followed unless given to `allstop attach`";
}

}  // namespace allstop::shims
