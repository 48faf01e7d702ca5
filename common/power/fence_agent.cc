#include "common/power/fence_agent.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/path.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/os/subprocess.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

absl::Status CheckOptionName(const std::string& name) {
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos) {
    return Invalid(Quote(name), " is not an option's name: use small letters, digits and '_'");
  }
  if (name == "action" || name == "option") return Invalid("Allstop chooses the action");
  if (name == "missing_as_off") return Invalid("a machine that is not found must not count as off");
  if (name == "plug_separator") return Invalid("an instance id must name only one machine");
  return absl::OkStatus();
}

bool IsSecret(const std::string& name) {
  const std::set<std::string> words = {"community", "key", "pass", "secret", "token"};
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return absl::StrContains(name, word); });
}

bool HasLine(const std::string& output, absl::string_view wanted) {
  const std::vector<absl::string_view> lines = absl::StrSplit(output, '\n');
  return std::any_of(lines.begin(), lines.end(), [&](absl::string_view line) {
    return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(line), wanted);
  });
}

class FenceAgentProvider : public Provider {
 public:
  explicit FenceAgentProvider(const Config& table)
      : program_(table.Require("program").Program("program")),
        instance_option_(table.String("instance_option", "plug")),
        timeout_(table.Duration("timeout", absl::Seconds(60))) {
    // An agent that has arguments ignores its standard input, and its default action is reboot.
    if (program_.size() > 1 && !absl::StartsWith(BaseName(program_.back()), "fence_")) {
      table.Check("program", Invalid("the agent, fence_NAME, must be the last word: put its "
                                     "options in the table `options`"));
    }
    table.Check("instance_option", CheckOptionName(instance_option_));
    ReadOptions(table.Table("options"));
  }

  std::vector<absl::StatusOr<Instance>> Describe(const Ids& ids) const override {
    return ForEachAtOnce(ids, [this](const std::string& id) { return DescribeOne(id); });
  }

  // Agents cannot terminate, so that too is `off`.
  std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const override {
    const std::string verb = action == v1::FallbackPolicy::REBOOT ? "reboot" : "off";
    return ForEachAtOnce(ids, [&](const std::string& id) -> absl::Status {
      // Shows that the agent understands which machine is meant, before it can do harm.
      RETURN_IF_ERROR(DescribeOne(id).status());
      ASSIGN_OR_RETURN(const RunResult result, Run(verb, id));
      return result.exit_code == 0 ? absl::OkStatus() : ErrorOf(result);
    });
  }

  std::vector<absl::Status> Check(const Ids& ids, Action /*action*/) const override {
    return ForEachAtOnce(ids, [this](const std::string& id) { return DescribeOne(id).status(); });
  }

 private:
  void ReadOptions(const Config& options) {
    for (const std::string& name : options.Keys()) {
      const std::string value = options.String(name);
      options.Check(name, CheckOptionName(name));
      if (name == instance_option_)
        options.Check(name, Invalid("this option takes the instance id"));
      if (std::any_of(value.begin(), value.end(), absl::ascii_iscntrl)) {
        options.Check(name, Invalid("expected one line, without control characters"));
      }
      absl::StrAppend(&options_, name, "=", value, "\n");
      if (IsSecret(name)) secrets_.emplace_back(value, "***");
    }
  }

  // An agent for one machine's controller takes a plug without a word, and ignores it.
  absl::Status CheckHonoursPlug(const std::string& id) const {
    if (plug_checked_ || (instance_option_ != "plug" && instance_option_ != "port"))
      return absl::OkStatus();
    ASSIGN_OR_RETURN(const RunResult metadata, Run("metadata", id));
    if (metadata.exit_code != 0) return Annotate(ErrorOf(metadata), "no metadata");
    if (absl::StrContains(metadata.output, R"(name="port_as_ip")")) {
      return Refused(program_.back(), " has no plugs: set instance_option to \"ip\"");
    }
    plug_checked_ = true;
    return absl::OkStatus();
  }

  // The exit code is not enough: Python's usage errors and the shell's syntax errors give 2 too.
  absl::StatusOr<Instance> DescribeOne(const std::string& id) const {
    RETURN_IF_ERROR(CheckHonoursPlug(id));
    ASSIGN_OR_RETURN(const RunResult result, Run("status", id));
    const bool on = HasLine(result.output, "Status: ON");
    const bool off = HasLine(result.output, "Status: OFF");
    if (result.exit_code == 0 && on && !off) return Instance{v1::Node::ON};
    if (result.exit_code == 2 && off && !on) return Instance{v1::Node::STOPPED};
    return Annotate(ErrorOf(result), "no clear status");
  }

  absl::StatusOr<RunResult> Run(const std::string& action, const std::string& id) const {
    // This also keeps out line breaks, and the commas that would name several plugs.
    RETURN_IF_ERROR(CheckInstanceId(id));
    ASSIGN_OR_RETURN(RunResult result,
                     RunProgram({.argv = program_,
                                 .input = absl::StrCat(options_, instance_option_, "=", id,
                                                       "\naction=", action, "\n"),
                                 .timeout = timeout_}));
    // An agent only warns of this, and goes on to act on some default machine.
    if (absl::StrContains(result.errors, "Ignoring unknown option '" + instance_option_ + "=")) {
      return Refused(program_.back(), " has no option ", Quote(instance_option_),
                     ": set instance_option to the one that names a machine");
    }
    return result;
  }

  // Agents echo the lines that they do not understand.
  absl::Status ErrorOf(RunResult result) const {
    absl::StrReplaceAll(secrets_, &result.output);
    absl::StrReplaceAll(secrets_, &result.errors);
    return result.AsError(program_.back());
  }

  Argv program_;
  std::string instance_option_;
  absl::Duration timeout_;
  mutable std::atomic<bool> plug_checked_ = false;
  // As lines of the agent's input.
  std::string options_;
  // Each with what is shown in its place.
  std::vector<std::pair<std::string, std::string>> secrets_;
};

}  // namespace

std::shared_ptr<const Provider> ReadFenceAgentProvider(const Config& table) {
  return std::make_shared<FenceAgentProvider>(table);
}

}  // namespace allstop::power
