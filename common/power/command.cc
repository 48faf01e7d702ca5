#include "common/power/command.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/os/subprocess.h"
#include "common/power/addresses.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

constexpr char kInstance[] = "{instance}";

// A word on standard output rather than an exit code, which a broken script could give by accident.
absl::StatusOr<Instance> ParseStatus(const std::string& output) {
  const std::map<std::string, v1::Node::Power> powers = {
      {"on", v1::Node::ON},
      {"stopping", v1::Node::STOPPING},
      {"off", v1::Node::STOPPED},
      {"stopped", v1::Node::STOPPED},
      {"terminated", v1::Node::TERMINATED},
  };
  const std::vector<std::string> lines = absl::StrSplit(output, '\n', absl::SkipWhitespace());
  std::vector<std::string> words;
  if (lines.size() == 1)
    words = absl::StrSplit(lines[0], absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  const auto power = words.empty() ? powers.end() : powers.find(ChoiceName(words[0]));
  const bool has_launch = words.size() == 2 && absl::StartsWith(words[1], "launch=");
  if (power == powers.end() || (words.size() > 1 && !has_launch)) {
    return absl::UnknownError(absl::StrCat("the status program printed ", Quote(output),
                                           " instead of on, stopping, off or terminated"));
  }
  return Instance{power->second, has_launch ? Printable(words[1]) : ""};
}

class CommandProvider : public Provider {
 public:
  explicit CommandProvider(const Config& table)
      : off_(ReadTemplate(table, "off")),
        status_(ReadTemplate(table, "status")),
        addresses_(table.Has("addresses") ? ReadTemplate(table, "addresses") : Argv()),
        timeout_(table.Duration("timeout", absl::Seconds(30))) {}

  std::vector<absl::StatusOr<Instance>> Describe(const Ids& ids) const override {
    return ForEachAtOnce(ids, [this](const std::string& id) { return DescribeOne(id); });
  }

  std::vector<absl::Status> PowerOff(const Ids& ids, Action action) const override {
    const std::string verb = ActionName(action);
    return ForEachAtOnce(ids, [&](const std::string& id) {
      RETURN_IF_ERROR(CheckCanDo(action));
      return Run(off_, id, verb).status();
    });
  }

  std::vector<absl::Status> Check(const Ids& ids, Action action) const override {
    return ForEachAtOnce(ids, [&](const std::string& id) {
      RETURN_IF_ERROR(CheckCanDo(action));
      RETURN_IF_ERROR(FindProgram(off_[0]).status());
      return DescribeOne(id).status();
    });
  }

  absl::StatusOr<std::vector<std::string>> Addresses(const std::string& id) const override {
    if (addresses_.empty()) {
      return absl::UnimplementedError("the provider's table has no `addresses` program");
    }
    RETURN_IF_ERROR(CheckInstanceId(id));  // It is a stranger's claim, and becomes an argument.
    ASSIGN_OR_RETURN(const Instance instance, DescribeOne(id));
    if (instance.power != v1::Node::ON) {
      return NotRunning(ChoiceName(v1::Node::Power_Name(instance.power)));
    }
    ASSIGN_OR_RETURN(const std::string output, Run(addresses_, id, "addresses"));
    return CanonicalAddresses(absl::StrSplit(output, absl::ByAnyChar(" \t\r\n")));
  }

 private:
  static Argv ReadTemplate(const Config& table, const std::string& key) {
    Argv argv = table.Require(key).Program(key);
    const auto names_instance = [](const std::string& word) {
      return absl::StrContains(word, kInstance);
    };
    if (!argv.empty() && std::none_of(argv.begin() + 1, argv.end(), names_instance)) {
      table.Check(key, Invalid("no argument has ", kInstance, ", so it cannot tell nodes apart"));
    }
    return argv;
  }

  absl::Status CheckCanDo(Action action) const {
    const auto names_action = [](const auto& word) { return absl::StrContains(word, "{action}"); };
    if (action != v1::FallbackPolicy::REBOOT || std::ranges::any_of(off_, names_action)) {
      return absl::OkStatus();
    }
    return Refused(
        "the provider's `off` has no {action}, so it would power off instead of rebooting");
  }

  absl::StatusOr<Instance> DescribeOne(const std::string& id) const {
    ASSIGN_OR_RETURN(const std::string output, Run(status_, id, "status"));
    return ParseStatus(output);
  }

  absl::StatusOr<std::string> Run(Argv argv, const std::string& id, const std::string& verb) const {
    for (size_t i = 1; i < argv.size(); ++i) {
      argv[i] = absl::StrReplaceAll(argv[i], {{kInstance, id}, {"{action}", verb}});
    }
    ASSIGN_OR_RETURN(const RunResult result, RunProgram({.argv = argv, .timeout = timeout_}));
    if (result.exit_code != 0) return result.AsError(argv[0]);
    return result.output;
  }

  Argv off_;
  Argv status_;
  Argv addresses_;
  absl::Duration timeout_;
};

}  // namespace

std::shared_ptr<const Provider> ReadCommandProvider(const Config& table) {
  return std::make_shared<CommandProvider>(table);
}

}  // namespace allstop::power
