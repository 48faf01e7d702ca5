#include "agent/resources/containers/sudo.h"

#include "absl/strings/match.h"
#include "agent/resources/shared/cli.h"
#include "agent/resources/shared/options.h"

namespace allstop::resources {
namespace {

constexpr Syntax kSudo = {
    "ABbEeHiKklNnPSsVv",
    "askpass background bell edit help list login no-update non-interactive preserve-env "
    "preserve-groups remove-timestamp reset-timestamp set-home shell stdin validate version"};

bool IsAssignment(const std::string& word) {
  return !word.starts_with("-") && word.find('=') < word.find('/');
}

}  // namespace

std::optional<SudoLine> ReadSudoLine(const Argv& arguments) {
  SudoLine line{.same_way = {"--non-interactive"}};
  size_t& at = line.command_at;
  const Options options(kSudo, arguments, at);
  if (options.On("e edit help K l list remove-timestamp V v validate version")) return std::nullopt;
  line.background = options.On("b background");
  line.login = options.On("i login");
  for (const Option& option : options.all()) {
    if (In(option.name, "u user")) line.same_way.push_back("--user=" + option.value);
    if (In(option.name, "g group")) line.same_way.push_back("--group=" + option.value);
    if (In(option.name, "H set-home")) line.same_way.emplace_back("--set-home");
    if (In(option.name, "E preserve-env")) {
      line.same_way.push_back("--preserve-env" +
                              (option.value == "true" ? "" : "=" + option.value));
    }
  }
  for (; at < arguments.size(); ++at) {
    const std::string& word = arguments[at];
    if (!IsAssignment(word) && !In(word, "env /usr/bin/env")) return line;
    // Other variables would make each call's engine seem a new one.
    if (!IsAssignment(word) || word.starts_with("DOCKER_") || word.starts_with("CONTAINER") ||
        word.starts_with("PATH=") || word.starts_with("HOME=")) {
      line.same_way.push_back(word);
    }
  }
  return std::nullopt;
}

bool SudoAllows(const Argv& sudo, const Argv& command) {
  Argv list = {sudo[0], "--list"};
  for (auto word = sudo.begin() + 1; word != sudo.end(); ++word) {
    // With these, sudo takes --list for a mistake.
    if (*word != "--set-home" && !absl::StartsWith(*word, "--preserve-env") &&
        !IsAssignment(*word)) {
      list.push_back(*word);
    }
  }
  return Cli(list).Ask(command).ok();
}

}  // namespace allstop::resources
