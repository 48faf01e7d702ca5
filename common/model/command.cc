#include "common/model/command.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

std::vector<std::string*> TextsOf(v1::Command& command) {
  std::vector<std::string*> texts = {command.mutable_working_directory()};
  for (std::string& word : *command.mutable_argv()) texts.push_back(&word);
  for (auto& variable : *command.mutable_environment()) texts.push_back(&variable.second);
  return texts;
}

}  // namespace

absl::Status EscapeIfNeeded(v1::Command& command) {
  for (const auto& variable : command.environment()) {
    if (!IsUtf8(variable.first))
      return Invalid("the name ", Quote(variable.first), " is not UTF-8");
  }
  const std::vector<std::string*> texts = TextsOf(command);
  if (std::all_of(texts.begin(), texts.end(), [](const auto* text) { return IsUtf8(*text); })) {
    return absl::OkStatus();
  }
  for (std::string* text : texts) *text = absl::CEscape(*text);
  command.set_escaped(true);
  return absl::OkStatus();
}

absl::StatusOr<v1::Command> Unescaped(v1::Command command) {
  if (!command.escaped()) return command;
  for (std::string* text : TextsOf(command)) {
    std::string bytes;
    if (!absl::CUnescape(*text, &bytes)) return Invalid(Quote(*text), " has a wrong escape");
    *text = std::move(bytes);
  }
  command.set_escaped(false);
  return command;
}

}  // namespace allstop
