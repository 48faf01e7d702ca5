#include "common/model/names.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "common/base/printable.h"

namespace allstop {
namespace {

bool MadeOf(absl::string_view text, absl::string_view punctuation) {
  return std::all_of(text.begin(), text.end(), [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(punctuation, c);
  });
}

absl::Status CheckName(absl::string_view name, absl::string_view kind, size_t longest,
                       absl::string_view punctuation = "._-") {
  if (!name.empty() && name.size() <= longest && absl::ascii_isalnum(name[0]) &&
      MadeOf(name, punctuation)) {
    return absl::OkStatus();
  }
  return Invalid(Quote(name), " is not a valid ", kind, ": use 1 to ", longest,
                 " letters, digits and '", punctuation, "', starting with a letter or digit");
}

absl::Status CheckText(absl::string_view text, absl::string_view what, size_t longest) {
  if (text.size() > longest) return Invalid(what, " is longer than ", longest, " bytes");
  return IsUtf8(text) ? absl::OkStatus() : Invalid(what, " is not UTF-8");
}

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

absl::Status CheckJobId(absl::string_view id) { return CheckName(id, "job id", 128); }

absl::Status CheckNodeName(absl::string_view name) {
  return CheckName(name, "node name", kLongestNodeName);
}

absl::Status CheckNodeSetName(absl::string_view name) {
  return CheckName(name, "node set name", 63);
}

absl::Status CheckLabel(absl::string_view key, absl::string_view value) {
  RETURN_IF_ERROR(CheckName(key, "label key", 128, "._-/"));
  return CheckText(value, absl::StrCat("the value of the label ", Quote(key)), 256);
}

absl::Status CheckReason(absl::string_view reason) { return CheckText(reason, "the reason", 1024); }

absl::Status CheckInstanceId(absl::string_view id) {
  if (!id.empty() && id.size() <= 512 && id[0] != '-' && MadeOf(id, "._-/:()")) {
    return absl::OkStatus();
  }
  return Invalid(Quote(id), " is not a valid instance id: use 1 to 512 letters, digits and ",
                 "'._-/:()', not starting with '-'");
}

absl::StatusOr<Address> Address::Parse(absl::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace(text);
  const size_t colon = trimmed.rfind(':');
  Address address{.host = std::string(trimmed.substr(0, colon))};
  const absl::string_view host = address.host;
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  const bool host_ok = bracketed ? MadeOf(host.substr(1, host.size() - 2), ":.%")
                                 : !host.empty() && MadeOf(host, "._-");
  if (colon == absl::string_view::npos || !host_ok ||
      !absl::SimpleAtoi(trimmed.substr(colon + 1), &address.port) || address.port < 1 ||
      address.port > 65535) {
    return Invalid(Quote(text), " is not an address; write it as host:port");
  }
  return address;
}

std::string Suggestion(absl::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = absl::AsciiStrToLower(word);
  // A flag's dashes agree with those of every other flag, so they earn it no more mistakes.
  const size_t letters = word.size() - std::min(word.find_first_not_of('-'), word.size());
  const auto distance = [&](const std::string& candidate) {
    return EditDistance(lower, absl::AsciiStrToLower(candidate));
  };
  const auto nearest =
      std::min_element(candidates.begin(), candidates.end(),
                       [&](const auto& a, const auto& b) { return distance(a) < distance(b); });
  if (nearest == candidates.end() || distance(*nearest) > 1 + letters / 3) return "";
  return absl::StrCat("; did you mean ", Quote(*nearest), "?");
}

absl::string_view ShortHostName(absl::string_view name) {
  const absl::string_view first = name.substr(0, name.find('.'));
  return std::all_of(first.begin(), first.end(), absl::ascii_isdigit) ? name : first;
}

bool SameChoice(absl::string_view a, absl::string_view b) { return ChoiceName(a) == ChoiceName(b); }

std::string ChoiceName(absl::string_view enum_name) {
  std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(enum_name));
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

}  // namespace allstop
