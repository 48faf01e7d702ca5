#include "cli/syntax/flags.h"

#include <map>
#include <set>

#include "CLI/CLI.hpp"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/syntax/moment.h"
#include "cli/syntax/outline.h"
#include "common/base/duration.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/base/version.h"
#include "common/model/names.h"
#include "common/os/system.h"
#include "google/protobuf/descriptor.h"

namespace allstop::cli {
namespace {

// The innermost command that the line got as far as, and its full name.
std::pair<const CLI::App*, std::string> Reached(const CLI::App& root) {
  const CLI::App* app = &root;
  std::string path = root.get_name();
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands()[0];
    path += " " + app->get_name();
  }
  return {app, path};
}

// The names of a choice as the help shows them, and what takes one.
std::pair<std::string, Command::Take> ChoiceOf(const google::protobuf::EnumDescriptor* type,
                                               std::function<void(int)> set,
                                               std::vector<int> numbers) {
  const bool all = numbers.empty();
  for (int i = 1; all && i < type->value_count(); ++i) numbers.push_back(type->value(i)->number());
  std::vector<std::string> names;
  names.reserve(numbers.size());
  for (const int number : numbers)
    names.push_back(ChoiceName(type->FindValueByNumber(number)->name()));
  const auto take = [names, numbers, set = std::move(set)](const std::string& value) {
    const auto found = std::find(names.begin(), names.end(), ChoiceName(value));
    if (found == names.end())
      return Invalid(Quote(value), " is not one of ", absl::StrJoin(names, ", "));
    set(numbers[found - names.begin()]);
    return absl::OkStatus();
  };
  return {absl::StrJoin(names, "|"), take};
}

// People paste a suggestion without reading its help. So none is a flag that skips a question or a
// safeguard, or that ends more than the command would without it.
std::string SuggestWord(const std::string& typed, std::vector<std::string> known) {
  const std::set<std::string> drastic = {
      "--all",  "--allow-root", "--cancel",         "--direct",  "--finish",   "--force", "--kill",
      "--move", "--no-follow",  "--overrule-hooks", "--replace", "--reusable", "--yes"};
  // What other schedulers call ours.
  const std::map<std::string, std::string> synonyms = {{"--user", "--owner"},
                                                       {"-u", "--owner"},
                                                       {"--nodelist", "--nodes"},
                                                       {"--partition", "--set"}};
  const std::string word = typed.substr(0, typed.find('='));
  const std::string* synonym = Find(synonyms, word);
  std::erase_if(known, [&](const std::string& one) { return drastic.contains(one); });
  const bool has_synonym = synonym != nullptr && std::ranges::count(known, *synonym) > 0;
  return Suggestion(has_synonym ? *synonym : word, known);
}

// CLI11 would complain of a missing command or flag before it mentions the word it did not know.
std::string Explain(const CLI::App& root, const CLI::ParseError& error) {
  const auto [app, path] = Reached(root);
  const std::vector<std::string> unknown = root.remaining(/*recurse=*/true);
  const std::string pointer = absl::StrCat(" (see `", path, " --help`)");
  if (unknown.empty()) return error.what() + pointer;
  std::vector<std::string> known;
  for (const CLI::App* sub : app->get_subcommands(nullptr)) known.push_back(sub->get_name());
  for (const CLI::Option* option : app->get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  return absl::StrCat("unexpected ", Quote(unknown[0]), SuggestWord(unknown[0], known), pointer);
}

Outline OutlineOf(const CLI::App& app) {
  Outline outline{app.get_name(), app.get_description(), app.get_footer()};
  const CLI::App* parent = app.get_parent();
  for (const CLI::Option* option : app.get_options()) {
    // Every command has --help, and newer releases of CLI11 also list the options of its parents.
    if (parent != nullptr &&
        (option == app.get_help_ptr() || std::ranges::count(parent->get_options(), option) > 0)) {
      continue;
    }
    Outline::Parameter parameter{.help = option->get_description(),
                                 .required = option->get_required(),
                                 .repeats = option->get_expected_max() > 1};
    if (option->get_positional()) {
      parameter.names = {option->get_name(/*positional=*/true)};
      outline.positionals.push_back(std::move(parameter));
      continue;
    }
    for (const std::string& name : option->get_snames()) parameter.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) parameter.names.push_back("--" + name);
    if (option->get_expected_min() > 0) {
      parameter.value = option->get_type_name().empty() ? "VALUE" : option->get_type_name();
    }
    outline.options.push_back(std::move(parameter));
  }
  for (const CLI::App* sub : app.get_subcommands(nullptr)) {
    outline.commands.push_back(OutlineOf(*sub));
  }
  return outline;
}

// Answers the build and the completion scripts. Not for people, so not in the help.
bool Describe(const CLI::App& app, const std::vector<std::string>& arguments) {
  if (arguments.empty()) return false;
  if (arguments[0] == "--manual") {
    std::cout << ManualSections(OutlineOf(app)) << std::flush;
    return true;
  }
  if (arguments[0] == "--complete") {
    std::cout << Completions(OutlineOf(app), {arguments.begin() + 1, arguments.end()})
              << std::flush;
    return true;
  }
  return false;
}

}  // namespace

Command Command::Sub(const std::string& name, const std::string& summary,
                     std::function<void()> action) {
  CLI::App* sub = app_->add_subcommand(name, summary)->fallthrough()->footer("");
  action ? sub->callback(std::move(action)) : sub->require_subcommand(1);
  return Command(*sub);
}

Command& Command::Footer(const std::string& text) {
  app_->footer(text);
  return *this;
}

Command& Command::Flag(const std::string& name, const std::string& help,
                       std::function<void()> set) {
  app_->add_flag_callback(name, std::move(set), help);
  return *this;
}

Command& Command::Flag(const std::string& name, const std::string& help, bool& target) {
  return Flag(name, help, [&target] { target = true; });
}

Command& Command::Add(const std::string& name, const std::string& help, Take take, bool many) {
  absl::string_view spec = name;
  const bool required = absl::ConsumePrefix(&spec, "!");
  const std::pair<std::string, std::string> words = absl::StrSplit(spec, absl::MaxSplits(' ', 1));
  const std::string& names = words.first;
  const auto take_all = [take = std::move(take),
                         shown = names.substr(names.rfind(',') + 1)](const CLI::results_t& values) {
    for (const std::string& value : values) {
      const absl::Status status = take(value);
      if (!status.ok()) throw CLI::ValidationError(shown, MessageOf(status));
    }
    return true;
  };
  CLI::Option* option = app_->add_option(names, take_all, help)->type_name(words.second);
  option->required(required);
  if (many) option->expected(1, -1)->allow_extra_args(names[0] != '-')->take_all();
  if (many && names[0] == '-') option->expected(1);
  return *this;
}

Command& Command::Value(const std::string& name, const std::string& help, Take take) {
  return Add(name, help, std::move(take), /*many=*/false);
}

Command& Command::Values(const std::string& name, const std::string& help, Take take) {
  return Add(name, help, std::move(take), /*many=*/true);
}

Command& Command::Text(const std::string& name, const std::string& help, std::string* target) {
  return Value(name, help, [target](const std::string& value) {
    *target = value;
    // An unset shell variable must not quietly mean "the default" or "all".
    return value.empty() ? Invalid("it is empty") : absl::OkStatus();
  });
}

Command& Command::Texts(const std::string& name, const std::string& help,
                        std::vector<std::string>* target) {
  return Values(name, help, [target](const std::string& value) {
    target->push_back(value);
    return absl::OkStatus();
  });
}

Command& Command::Texts(const std::string& name, const std::string& help,
                        Repeated<std::string>* target) {
  return Values(name, help, [target](const std::string& value) {
    *target->Add() = value;
    return absl::OkStatus();
  });
}

Command& Command::Pairs(const std::string& name, const std::string& help, StringMap* target) {
  return Values(name, help, [target](const std::string& value) {
    const std::vector<std::string> sides = absl::StrSplit(value, absl::MaxSplits('=', 1));
    if (sides.size() != 2) return Invalid(Quote(value), " is not KEY=VALUE");
    const auto [entry, added] = target->insert({sides[0], sides[1]});
    return entry->second == sides[1] ? absl::OkStatus()
                                     : Invalid(Quote(sides[0]), " has two values");
  });
}

Command& Command::Duration(const std::string& name, const std::string& help,
                           std::function<void(absl::Duration)> set) {
  return Value(name + " T", help, [set = std::move(set)](const std::string& value) {
    ASSIGN_OR_RETURN(const absl::Duration duration, ParseDuration(value));
    set(duration);
    return absl::OkStatus();
  });
}

Command& Command::Time(const std::string& name, const std::string& help,
                       std::function<void(absl::Time)> set) {
  return Value(name + " WHEN", help, [set = std::move(set)](const std::string& value) {
    ASSIGN_OR_RETURN(const absl::Time time, ParseMoment(value, Now().wall, absl::LocalTimeZone()));
    set(time);
    return absl::OkStatus();
  });
}

Command& Command::Choice(const std::string& name, const std::string& help,
                         const google::protobuf::EnumDescriptor* type, std::function<void(int)> set,
                         std::initializer_list<int> values) {
  const auto [shown, take] = ChoiceOf(type, std::move(set), values);
  return Value(absl::StrCat(name, " ", shown), help, take);
}

Command& Command::Choices(const std::string& name, const std::string& help,
                          const google::protobuf::EnumDescriptor* type,
                          std::function<void(int)> add, std::initializer_list<int> values) {
  const auto [shown, take] = ChoiceOf(type, std::move(add), values);
  return Values(absl::StrCat(name, " ", shown), help, EachOf(take));
}

Command::Take EachOf(Command::Take take) {
  return [take = std::move(take)](const std::string& list) {
    for (const absl::string_view item : absl::StrSplit(list, ',')) {
      const absl::string_view word = absl::StripAsciiWhitespace(item);
      RETURN_IF_ERROR(word.empty() ? Invalid("it is empty") : take(std::string(word)));
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<bool> ParseCommandLine(const std::vector<std::string>& arguments,
                                      const std::function<void(Command root)>& declare) {
  CLI::App app("Cancels a job on every node of a cluster, and proves that it is gone.", "allstop");
  app.set_version_flag("--version", absl::StrCat("allstop ", ReleaseName()));
  app.require_subcommand(1);
  app.get_formatter()->column_width(34);
  declare(Command(app));
  if (Describe(app, arguments)) return false;
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    std::cout.flush();
    return false;
  } catch (const CLI::ParseError& error) {
    if (arguments.empty()) std::cerr << app.help();
    return Invalid(Explain(app, error));
  }
}

}  // namespace allstop::cli
