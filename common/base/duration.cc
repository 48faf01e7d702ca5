#include "common/base/duration.h"

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

constexpr absl::Duration kDay = absl::Hours(24);

bool IsBareNumber(absl::string_view text) {
  return text.find_first_not_of("0123456789.") == absl::string_view::npos;
}

// Abseil also takes signs, "inf" and a bare "0", and knows no unit above the hour.
std::optional<absl::Duration> ParseUnits(absl::string_view text) {
  absl::Duration duration;
  if (IsBareNumber(text) || !IsBareNumber(text.substr(0, 1)) ||
      !absl::ParseDuration(text, &duration)) {
    return std::nullopt;
  }
  return duration;
}

std::optional<absl::Duration> ParseWithDays(absl::string_view text) {
  if (IsBareNumber(text)) return ParseUnits(absl::StrCat(text, "s"));
  const size_t unit = text.find('d');
  if (unit == absl::string_view::npos) return ParseUnits(text);
  const absl::string_view days = text.substr(0, unit);
  const auto as_hours = ParseUnits(absl::StrCat(days, "h"));
  const auto rest = ParseUnits(unit + 1 == text.size() ? "0s" : text.substr(unit + 1));
  if (!IsBareNumber(days) || !as_hours || !rest) return std::nullopt;
  return *as_hours * 24 + *rest;
}

}  // namespace

absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text) {
  const std::optional<absl::Duration> duration = ParseWithDays(absl::StripAsciiWhitespace(text));
  if (!duration) {
    return Invalid(Quote(text), " is not a duration; write it like 500ms, 30s, 2m or 7d");
  }
  if (*duration > 36500 * kDay) return Invalid(Quote(text), " is longer than 100 years");
  return *duration;
}

std::string ShowDuration(absl::Duration duration) {
  const auto rounded = [&](absl::Duration unit) { return absl::Floor(duration + unit / 2, unit); };
  if (duration == absl::ZeroDuration()) return "0s";
  if (duration < absl::Milliseconds(10)) {
    return absl::StrFormat("%.1fms", absl::ToDoubleMilliseconds(duration));
  }
  if (duration < absl::Seconds(1)) return absl::FormatDuration(rounded(absl::Milliseconds(1)));
  if (duration < absl::Minutes(1)) return absl::FormatDuration(rounded(absl::Milliseconds(100)));
  const absl::Duration whole = rounded(absl::Seconds(1));
  if (whole < kDay || whole == absl::InfiniteDuration()) return absl::FormatDuration(whole);
  const absl::Duration rest = whole % kDay;
  return absl::StrCat(whole / kDay, "d",
                      rest == absl::ZeroDuration() ? "" : absl::FormatDuration(rest));
}

}  // namespace allstop
