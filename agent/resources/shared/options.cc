#include "agent/resources/shared/options.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/find.h"

namespace allstop::resources {

bool In(absl::string_view word, absl::string_view words) {
  const std::vector<absl::string_view> list = absl::StrSplit(words, ' ', absl::SkipEmpty());
  return std::find(list.begin(), list.end(), word) != list.end();
}

bool AnyIn(const Argv& arguments, absl::string_view words) {
  return std::ranges::any_of(arguments, [&](const std::string& word) { return In(word, words); });
}

std::string Variable(const Environment& environment, const std::string& name) {
  const std::string* value = Find(environment, name);
  return value == nullptr ? "" : *value;
}

Options::Options(const Syntax& syntax, const Argv& arguments, size_t& at,
                 const IsSwitch& is_switch) {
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

std::string Options::Value(absl::string_view names) const {
  const auto named = [&](const Option& option) { return In(option.name, names); };
  const auto last = std::find_if(all_.rbegin(), all_.rend(), named);
  return last == all_.rend() ? "" : last->value;
}

bool Options::ReadLong(const Syntax& syntax, absl::string_view word) {
  const std::pair<std::string, std::string> halves =
      absl::StrSplit(word.substr(2), absl::MaxSplits('=', 1));
  all_.push_back({halves.first});
  if (absl::StrContains(word, '=')) {
    all_.back().value = halves.second;
    return false;
  }
  if (!syntax.abbreviations) return !In(halves.first, syntax.words);
  // This is an option of its own, and not short for another.
  if (halves.first == "wait") return !In("wait", syntax.words);
  return !absl::StrContains(absl::StrCat(" ", syntax.words), " " + halves.first);
}

bool Options::ReadShort(const Syntax& syntax, absl::string_view word) {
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

}  // namespace allstop::resources
