#include "cli/syntax/command_line.h"

#include <array>

#include "absl/strings/match.h"
#include "cli/syntax/invocation.h"
#include "common/base/printable.h"

namespace allstop::cli {
namespace {

// The first word that is neither a global option nor the value of one.
std::string CommandName(const std::vector<std::string>& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (!absl::StartsWith(word, "-")) return word;
    if (word == "-o" || word == "--output" || word == "--config" || word == "--agent") ++i;
  }
  return "";
}

// Most options go into the API's strings. These name files, or are escaped with a job's command.
bool TakesAnyBytes(absl::string_view option) {
  const std::array options = {"--chdir", "--config", "--dir", "--env", "--hostfile"};
  return std::find(options.begin(), options.end(), option) != options.end();
}

absl::Status CheckUtf8(const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (IsUtf8(word) || TakesAnyBytes(word.substr(0, word.find('=')))) continue;
    if (i == 0 || !TakesAnyBytes(words[i - 1])) return Invalid(Quote(word), " is not UTF-8");
  }
  return absl::OkStatus();
}

}  // namespace

Outcome RunCommandLine(std::vector<std::string> arguments) {
  const std::string name = CommandName(arguments);
  const bool takes_command = name == "run" || name == "exec";
  const Codes usage_codes = takes_command || name == "wait" ? Codes::kOfTheJob : Codes::kPlain;
  const auto dashes =
      takes_command ? std::find(arguments.begin(), arguments.end(), "--") : arguments.end();
  if (name != "backup" && name != "restore") {  // These take nothing but files.
    const absl::Status status = CheckUtf8({arguments.begin(), dashes});
    if (!status.ok()) return {status, usage_codes};
  }
  // A job's command never goes through the parser, which gives meaning to brackets.
  std::vector<std::string> command;
  if (dashes != arguments.end()) command.assign(dashes + 1, arguments.end());
  arguments.erase(dashes, arguments.end());
  const bool has_command = !command.empty();
  Invocation line(std::move(command));
  const absl::StatusOr<bool> chosen = ParseCommandLine(arguments, [&](Command root) {
    line.DeclareGlobalOptions(root);
    DeclareJobCommands(line, root);
    // Someone is waiting for these two, and declaring the rest takes a millisecond.
    if ((name == "cancel" || name == "exec") && arguments[0] == name) return;
    DeclareJobQueries(line, root);
    DeclareNodeCommands(line, root);
    DeclareSetupCommands(line, root);
  });
  if (!chosen.ok() && takes_command && !has_command) {
    return {Invalid(chosen.status().message(), "; the command goes after --"), usage_codes};
  }
  if (!chosen.ok()) return {chosen.status(), usage_codes};
  return *chosen ? line.Execute() : Outcome{kOk};
}

}  // namespace allstop::cli
