#include "cli/syntax/hostfile.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"

namespace allstop {
namespace {

using Words = std::vector<std::string>;

// Schedulers repeat a host for each of its slots. But one short line can be a range of kMaxHosts,
// so without a limit on repeats, a small file could take hours.
constexpr size_t kMostMentions = 20 * kMaxHosts;

// Spaces divide words, except within brackets and beside a '=', ':' or ','.
Words SplitWords(absl::string_view line) {
  const auto joins = [](char c) { return absl::StrContains("=:,", c); };
  Words words;
  bool in_brackets = false;
  bool after_space = false;
  for (const char c : line) {
    if (absl::ascii_isspace(c) && !in_brackets) {
      after_space = true;
      continue;
    }
    if (words.empty() || (after_space && !joins(c) && !joins(words.back().back()))) {
      words.emplace_back();
    }
    words.back() += c;
    after_space = false;
    if (c == '[' || c == ']') in_brackets = c == '[';
  }
  return words;
}

absl::Status CheckSlots(absl::string_view count) {
  if (count.empty() || !std::all_of(count.begin(), count.end(), absl::ascii_isdigit)) {
    return Invalid(Quote(count), " is not a number of slots");
  }
  // A launcher would start nothing there, though the host may well belong to the cluster.
  if (count.find_first_not_of('0') == absl::string_view::npos) {
    return Invalid("the host has no slots; give it one, or comment the line out");
  }
  return absl::OkStatus();
}

// Settings mean nothing here, but a word that is none may be a host that would be left out.
absl::Status CheckSetting(absl::string_view word) {
  const Words counts = {"slots", "count", "cpu"};
  const Words others = {"max_slots", "slots_max", "port", "username",
                        "user_name", "user",      "ifhn", "binding"};
  const Words sides = absl::StrSplit(word, absl::MaxSplits('=', 1));
  if (sides.size() != 2 || sides[1].empty()) {
    return Invalid(Quote(word), " is not a setting such as slots=4; give each host its own line");
  }
  const auto is_key = [&](const std::string& key) { return SameChoice(key, sides[0]); };
  if (std::any_of(counts.begin(), counts.end(), is_key)) return CheckSlots(sides[1]);
  if (std::any_of(others.begin(), others.end(), is_key)) return absl::OkStatus();
  Words keys = counts;
  keys.insert(keys.end(), others.begin(), others.end());
  return Invalid("unknown setting ", Quote(sides[0]), Suggestion(sides[0], keys));
}

// Grid Engine writes HOST SLOTS QUEUE@HOST BINDING. The queue tells it from a list of hosts.
bool IsOfGridEngine(const Words& words) {
  return (words.size() == 3 || words.size() == 4) && absl::StrContains(words[2], '@') &&
         std::ranges::all_of(words[1], absl::ascii_isdigit);
}

// A DNS name that is too long for a node stands for its first label, which is what `join` calls a
// node.
bool IsLongDnsName(absl::string_view host) {
  constexpr size_t kLongestDnsName = 253;
  const auto is_label = [](absl::string_view label) { return CheckNodeName(label).ok(); };
  const std::vector<absl::string_view> labels = absl::StrSplit(absl::StripSuffix(host, "."), '.');
  return host.size() > kLongestNodeName && host.size() <= kLongestDnsName + 1 &&
         std::ranges::all_of(labels, is_label) && CheckNodeName(ShortHostName(host)).ok();
}

// All of a file's names are shortened if one has to be, so that its hosts are named alike.
absl::Status ShortenIfNeeded(Words& hosts) {
  if (std::ranges::none_of(hosts, IsLongDnsName)) return absl::OkStatus();
  std::map<std::string, std::string> whole_names;
  for (std::string& host : hosts) {
    const auto [entry, added] = whole_names.emplace(ShortHostName(host), host);
    if (!added)
      return Invalid(Quote(entry->second), " and ", Quote(host), " would both be the node ",
                     entry->first);
    host = entry->first;
  }
  return absl::OkStatus();
}

// [USER@]RANGE[:SLOTS] [KEY=VALUE]...
absl::StatusOr<Words> ParseLine(absl::string_view line) {
  Words words = SplitWords(line.substr(0, line.find('#')));
  if (words.empty()) return Words();
  if (IsOfGridEngine(words)) words = {absl::StrCat(words[0], ":", words[1])};
  const Words halves = absl::StrSplit(words[0], absl::MaxSplits(':', 1));
  absl::string_view range = halves[0];
  const size_t at = range.find('@');
  if (at != absl::string_view::npos && range.find_first_of(",[^") > at) range.remove_prefix(at + 1);
  ASSIGN_OR_RETURN(Words names,
                   IsLongDnsName(range) ? Words{std::string(range)} : ExpandHosts(range));
  if (halves.size() == 2) RETURN_IF_ERROR(CheckSlots(halves[1]));
  for (size_t i = 1; i < words.size(); ++i) RETURN_IF_ERROR(CheckSetting(words[i]));
  return names;
}

}  // namespace

absl::StatusOr<Words> ParseHostfile(absl::string_view text, absl::string_view path) {
  if (absl::StrContains(text, '\0')) {
    return Invalid(path, ": the file is not UTF-8 text; save it with that encoding");
  }
  const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  Words nodes;
  std::set<std::string> seen;
  size_t number = 0;
  size_t mentions = 0;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    // Files that were joined with cat have a byte-order mark on later lines too.
    absl::StatusOr<Words> names = ParseLine(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (!names.ok()) return Annotate(names.status(), absl::StrCat(path, ":", number));
    mentions += names->size();
    if (mentions > kMostMentions) {
      return Invalid(path, ":", number, ": the file has more than ", kMostMentions,
                     " names, counting repeats");
    }
    for (std::string& name : *names) {
      if (seen.insert(name).second) nodes.push_back(std::move(name));
    }
    if (nodes.size() > kMaxHosts) {
      return Invalid(path, ":", number, ": the file names more than ", kMaxHosts, " nodes");
    }
  }
  if (nodes.empty()) return Invalid(path, ": the file names no nodes");
  RETURN_IF_ERROR(Annotate(ShortenIfNeeded(nodes), path));
  return nodes;
}

}  // namespace allstop
