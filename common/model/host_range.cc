#include "common/model/host_range.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/model/names.h"

namespace allstop {
namespace {

using Names = std::vector<std::string>;

constexpr char kDigits[] = "0123456789";
constexpr size_t kMaxDigits = 18;  // Fits an int64_t.
constexpr size_t kNone = absl::string_view::npos;

std::optional<int64_t> ParseNumber(absl::string_view digits) {
  int64_t value = 0;
  if (digits.size() > kMaxDigits || digits.find_first_not_of(kDigits) != kNone ||
      !absl::SimpleAtoi(digits, &value)) {
    return std::nullopt;
  }
  return value;
}

std::string Padded(int64_t value, size_t width) {
  std::string digits = absl::StrCat(value);
  return digits.insert(0, width - std::min(width, digits.size()), '0');
}

absl::Status TooMany() { return Invalid("it names more than ", kMaxHosts, " nodes"); }

// Expands what stands between one pair of brackets.
absl::StatusOr<Names> ExpandNumbers(absl::string_view list) {
  Names numbers;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const size_t dash = item.find('-');
    const absl::string_view low = absl::StripAsciiWhitespace(item.substr(0, dash));
    const absl::string_view high =
        dash == kNone ? low : absl::StripAsciiWhitespace(item.substr(dash + 1));
    const std::optional<int64_t> first = ParseNumber(low);
    const std::optional<int64_t> last = ParseNumber(high);
    if (!first || !last) return Invalid(Quote(item), " is not a number or a range of numbers");
    if (*first > *last) return Invalid(Quote(item), " runs backwards");
    if (Padded(*last, low.size()) != high) return Invalid(Quote(item), " is padded unevenly");
    if (numbers.size() + (*last - *first) >= kMaxHosts) return TooMany();
    for (int64_t n = *first; n <= *last; ++n) numbers.push_back(Padded(n, low.size()));
  }
  return numbers;
}

// Expands one name, which may have several pairs of brackets.
absl::StatusOr<Names> ExpandPattern(absl::string_view pattern) {
  Names names = {""};
  while (true) {
    const size_t open = pattern.find('[');
    const absl::string_view literal = pattern.substr(0, open);
    if (literal.find(']') != kNone) return Invalid("a ']' has no '['");
    // Checked as it grows, so that a long pattern cannot fill memory first.
    if (names[0].size() + literal.size() > 0) {
      RETURN_IF_ERROR(CheckNodeName(absl::StrCat(names[0], literal)));
    }
    for (std::string& name : names) absl::StrAppend(&name, literal);
    if (open == kNone) return names;

    const size_t close = pattern.find(']', open);
    if (close == kNone) return Invalid("a '[' is not closed");
    ASSIGN_OR_RETURN(const Names numbers,
                     ExpandNumbers(pattern.substr(open + 1, close - open - 1)));
    if (names.size() * numbers.size() > kMaxHosts) return TooMany();
    Names longer;
    for (const std::string& name : names) {
      for (const std::string& number : numbers) longer.push_back(name + number);
    }
    names = std::move(longer);
    pattern.remove_prefix(close + 1);
  }
}

absl::StatusOr<Names> ExpandList(absl::string_view list) {
  Names names;
  absl::flat_hash_set<std::string> seen;
  size_t start = 0;
  bool in_brackets = false;
  for (size_t i = 0; i <= list.size(); ++i) {
    if (i < list.size()) {
      if (list[i] == '[' || list[i] == ']') in_brackets = list[i] == '[';
      if (list[i] != ',' || in_brackets) continue;
    }
    ASSIGN_OR_RETURN(Names more,
                     ExpandPattern(absl::StripAsciiWhitespace(list.substr(start, i - start))));
    if (names.size() + more.size() > kMaxHosts) return TooMany();
    for (std::string& name : more) {
      RETURN_IF_ERROR(CheckNodeName(name));
      if (!seen.insert(name).second) return Invalid(name, " appears twice");
      names.push_back(std::move(name));
    }
    start = i + 1;
  }
  return names;
}

// A name, split around its last run of digits.
struct Split {
  absl::string_view prefix;
  absl::string_view digits;
  absl::string_view suffix;
  std::optional<int64_t> number;
};

Split SplitName(absl::string_view name) {
  const size_t last = name.find_last_of(kDigits);
  if (last == kNone) return {.prefix = name};
  const size_t first = name.find_last_not_of(kDigits, last) + 1;
  const absl::string_view digits = name.substr(first, last + 1 - first);
  return {name.substr(0, first), digits, name.substr(last + 1), ParseNumber(digits)};
}

// "1-3,7" for names that differ only in their number.
std::string FoldNumbers(const std::vector<Split>& group) {
  Names runs;
  for (size_t i = 0; i < group.size();) {
    size_t last = i;
    while (last + 1 < group.size() &&
           group[last + 1].digits == Padded(*group[last].number + 1, group[i].digits.size())) {
      ++last;
    }
    runs.push_back(last == i ? std::string(group[i].digits)
                             : absl::StrCat(group[i].digits, "-", group[last].digits));
    i = last + 1;
  }
  return absl::StrJoin(runs, ",");
}

}  // namespace

absl::StatusOr<Names> ExpandHosts(absl::string_view ranges) {
  absl::StatusOr<Names> names = ExpandList(ranges);
  if (names.ok()) return names;
  return Annotate(names.status(), absl::StrCat("bad host range ", Quote(ranges)));
}

absl::StatusOr<Names> ExpandHosts(const Repeated<std::string>& ranges) {
  if (ranges.empty()) return Names();
  return ExpandHosts(absl::StrJoin(ranges, ","));
}

std::string FoldHosts(const Names& names) {
  Names pieces;
  for (size_t i = 0; i < names.size();) {
    std::vector<Split> group = {SplitName(names[i])};
    while (group[0].number && i + group.size() < names.size()) {
      const Split next = SplitName(names[i + group.size()]);
      if (!next.number || next.prefix != group[0].prefix || next.suffix != group[0].suffix) break;
      group.push_back(next);
    }
    pieces.push_back(group.size() == 1 ? names[i]
                                       : absl::StrCat(group[0].prefix, "[", FoldNumbers(group), "]",
                                                      group[0].suffix));
    i += group.size();
  }
  return absl::StrJoin(pieces, ",");
}

std::string FormatHosts(Names names) {
  std::sort(names.begin(), names.end(), NaturalLess);
  return FoldHosts(names);
}

bool NaturalLess(const std::string& a, const std::string& b) {
  const Split x = SplitName(a);
  const Split y = SplitName(b);
  return std::tie(x.prefix, x.suffix, x.number, x.digits) <
         std::tie(y.prefix, y.suffix, y.number, y.digits);
}

}  // namespace allstop
