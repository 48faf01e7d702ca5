#include "tests/transcripts/runner/command.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/duration.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/host_range.h"

namespace allstop::transcripts {
namespace {

std::string EnumName(const std::string& choice) {
  return absl::AsciiStrToUpper(absl::StrReplaceAll(choice, {{"-", "_"}}));
}

}  // namespace

Command::Command(absl::string_view line) : words_(absl::StrSplit(line, ' ', absl::SkipEmpty())) {}

template <typename T>
T Command::OrNoteError(absl::StatusOr<T> parsed) {
  status_.Update(parsed.status());
  return std::move(parsed).value_or(T());
}

std::string Command::Word() {
  if (words_.empty()) return OrNoteError<std::string>(Invalid("a word is missing"));
  std::string word = std::move(words_.front());
  words_.erase(words_.begin());
  return word;
}

std::string Command::OneOf(std::initializer_list<absl::string_view> choices) {
  std::string word = Word();
  if (std::ranges::count(choices, absl::string_view(word)) == 0) {
    status_.Update(Invalid("expected one of: ", absl::StrJoin(choices, ", ")));
  }
  return word;
}

std::vector<std::string> Command::Nodes() { return OrNoteError(ExpandHosts(Word())); }

absl::Duration Command::Duration() { return OrNoteError(ParseDuration(Word())); }

bool Command::Flag(absl::string_view word) { return std::erase(words_, word) > 0; }

std::string Command::Option(const std::string& key, const std::string& fallback) {
  const auto word =
      std::ranges::find_if(words_, [&](const auto& one) { return one.starts_with(key + "="); });
  if (word == words_.end()) return fallback;
  std::string value = word->substr(key.size() + 1);
  words_.erase(word);
  return value;
}

int Command::Number(const std::string& key, int fallback) {
  const std::string text = Option(key);
  if (!text.empty() && !absl::SimpleAtoi(text, &fallback)) {
    status_.Update(Invalid(key, " takes a number"));
  }
  return fallback;
}

absl::Duration Command::Duration(const std::string& key, absl::Duration fallback) {
  const std::string text = Option(key);
  return text.empty() ? fallback : OrNoteError(ParseDuration(text));
}

v1::FallbackPolicy Command::Policy() {
  v1::FallbackPolicy::Action action{};
  v1::FallbackPolicy::Scope scope{};
  if (!v1::FallbackPolicy::Action_Parse(EnumName(Option("fallback", "action-unspecified")),
                                        &action) ||
      !v1::FallbackPolicy::Scope_Parse(EnumName(Option("scope", "scope-unspecified")), &scope)) {
    status_.Update(Invalid("no such fallback or scope"));
  }
  v1::FallbackPolicy policy;
  policy.set_action(action);
  policy.set_scope(scope);
  if (Option("strays", "hold") == "kill") policy.set_strays(v1::FallbackPolicy::KILL);
  if (const absl::Duration lease = Duration("lease", kNever); lease != kNever) {
    *policy.mutable_lease() = ToProto(lease);
  }
  return policy;
}

absl::Status Command::Finish() const {
  RETURN_IF_ERROR(status_);
  if (!words_.empty()) return Invalid("not understood: ", absl::StrJoin(words_, " "));
  return absl::OkStatus();
}

}  // namespace allstop::transcripts
