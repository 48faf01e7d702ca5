#include "cli/syntax/outline.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace allstop::cli {
namespace {

using Parameter = Outline::Parameter;

std::string Roff(absl::string_view text) {
  // \& keeps a leading dot from being read as a request.
  return "\\&" +
         absl::StrReplaceAll(
             text,
             {{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"`", "\\(ga"}, {"\n", "\n.br\n\\&"}});
}

std::string Bold(absl::string_view text) { return absl::StrCat("\\fB", Roff(text), "\\fR"); }

std::string Italic(absl::string_view text) { return absl::StrCat("\\fI", Roff(text), "\\fR"); }

std::string Spelling(const Parameter& option) {
  const std::string names = Bold(absl::StrJoin(option.names, ", "));
  return option.value.empty() ? names : absl::StrCat(names, " ", Italic(option.value));
}

std::string Synopsis(const Outline& command, const std::string& path) {
  std::string line = Bold(path) + " [OPTIONS]";
  for (const Parameter& option : command.options) {
    if (option.required) absl::StrAppend(&line, " ", Spelling(option));
  }
  for (const Parameter& positional : command.positionals) {
    const std::string word = Italic(positional.names[0]) + (positional.repeats ? "..." : "");
    absl::StrAppend(&line, " ", positional.required ? word : absl::StrCat("[", word, "]"));
  }
  return line;
}

void AppendDetails(const Outline& command, std::string& page) {
  for (const Parameter& positional : command.positionals) {
    absl::StrAppend(&page, ".TP\n", Italic(positional.names[0]), "\n", Roff(positional.help), "\n");
  }
  for (const Parameter& option : command.options) {
    absl::StrAppend(&page, ".TP\n", Spelling(option), "\n", Roff(option.help), "\n");
  }
  if (!command.footer.empty()) absl::StrAppend(&page, ".PP\n", Roff(command.footer), "\n");
}

void AppendCommands(const Outline& parent, const std::string& parent_path, std::string& page) {
  for (const Outline& command : parent.commands) {
    const std::string path = absl::StrCat(parent_path, " ", command.name);
    absl::StrAppend(&page, ".SS ", Roff(path), "\n", Roff(command.summary), "\n");
    if (command.commands.empty() && !absl::StartsWith(command.footer, "Usage:")) {
      absl::StrAppend(&page, ".PP\n", Synopsis(command, path), "\n");
    }
    AppendDetails(command, page);
    AppendCommands(command, path, page);
  }
}

// Choices are in lower case, and what stands for any value is in capitals.
std::string ValuesOf(const Parameter& option) {
  if (option.value == "DIR") return ":directories\n";
  if (option.value == "FILE" || option.value == "PATH") return ":files\n";
  std::string lines;
  for (const absl::string_view choice : absl::StrSplit(option.value, '|')) {
    if (absl::AsciiStrToLower(choice) == choice) absl::StrAppend(&lines, choice, "\t\n");
  }
  return lines;
}

const Parameter* FindOption(const std::vector<Parameter>& options, const std::string& name) {
  const auto found = std::ranges::find_if(
      options, [&](const Parameter& option) { return std::ranges::count(option.names, name) > 0; });
  return found == options.end() ? nullptr : &*found;
}

}  // namespace

std::string ManualSections(const Outline& root) {
  std::string page = ".SH OPTIONS\n";
  AppendDetails(root, page);
  page += ".SH COMMANDS\n";
  AppendCommands(root, root.name, page);
  return page;
}

std::string Completions(const Outline& root, const std::vector<std::string>& words) {
  const Outline* command = &root;
  // The innermost command's come first.
  std::vector<Parameter> options = root.options;
  for (size_t i = 0; i < words.size(); ++i) {
    if (const Parameter* option = FindOption(options, words[i])) {
      if (option->value.empty()) continue;
      // Bash makes three words of --name=value.
      if (i + 1 < words.size() && words[i + 1] == "=") ++i;
      if (++i == words.size()) return ValuesOf(*option);
    } else if (const auto sub = std::ranges::find(command->commands, words[i], &Outline::name);
               sub != command->commands.end()) {
      command = &*sub;
      options.insert(options.begin(), sub->options.begin(), sub->options.end());
    }
  }
  std::string lines;
  for (const Outline& sub : command->commands) {
    absl::StrAppend(&lines, sub.name, "\t", sub.summary, "\n");
  }
  for (const Parameter& option : options) {
    for (const std::string& name : option.names) {
      if (name.starts_with("--")) absl::StrAppend(&lines, name, "\t", option.help, "\n");
    }
  }
  return lines;
}

}  // namespace allstop::cli
