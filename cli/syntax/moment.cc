#include "cli/syntax/moment.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/duration.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

std::optional<absl::Time> ParseDate(const std::string& text, absl::TimeZone zone) {
  for (const char* format : {"%E4Y-%m-%d", "%E4Y-%m-%d %H:%M", "%E4Y-%m-%d %H:%M:%E*S",
                             "%E4Y-%m-%d %H:%M%Ez", "%E4Y-%m-%d %H:%M:%E*S%Ez"}) {
    absl::Time time;
    if (absl::ParseTime(format, text, zone, &time, nullptr) && time != absl::InfinitePast())
      return time;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<absl::Time> ParseMoment(absl::string_view text, absl::Time now,
                                       absl::TimeZone zone) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (const auto ago = ParseDuration(absl::StripSuffix(word, " ago")); ago.ok()) {
    return std::max(now - *ago, absl::UnixEpoch());
  }
  const absl::CivilDay today = absl::ToCivilDay(now, zone);
  const std::string dated =
      absl::StrReplaceAll(word, {{"today", absl::FormatCivilTime(today)},
                                 {"yesterday", absl::FormatCivilTime(today - 1)},
                                 {"t", " "}});
  std::optional<absl::Time> time = ParseDate(dated, zone);
  for (const absl::CivilDay day : {today, today - 1}) {
    if (time || word.empty()) break;
    time = ParseDate(absl::StrCat(absl::FormatCivilTime(day), " ", word), zone);
    if (time > now) time.reset();
  }
  if (!time) {
    return Invalid(Quote(text),
                   " is not a time; write it as 2h, 22:30, yesterday or 2027-01-31 22:30");
  }
  if (*time > now) return Invalid(Quote(text), " is in the future");
  return std::max(*time, absl::UnixEpoch());
}

}  // namespace allstop
