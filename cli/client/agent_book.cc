#include "cli/client/agent_book.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/model/names.h"
#include "common/os/files.h"

namespace allstop::cli {
namespace {

constexpr size_t kKeptPerSet = 8;

}  // namespace

// One line for each set: its name, then addresses.
AgentBook::BySet AgentBook::Read() const {
  BySet book;
  const std::string text = ReadFile(path_).value_or("");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    for (size_t i = 1; i < words.size(); ++i) {
      if (Address::Parse(words[i]).ok()) book[words[0]].push_back(words[i]);
    }
  }
  return book;
}

void AgentBook::Remember(const BySet& addresses, bool all_sets) const {
  if (path_.empty()) return;
  const BySet before = Read();
  BySet book = all_sets ? BySet() : before;
  for (auto [set, candidates] : addresses) {
    std::vector<std::string>& kept = book[set];
    candidates.insert(candidates.end(), kept.begin(), kept.end());
    kept.clear();
    for (const std::string& address : candidates) {
      if (kept.size() == kKeptPerSet) break;
      if (!address.empty() && std::count(kept.begin(), kept.end(), address) == 0)
        kept.push_back(address);
    }
    if (kept.empty()) book.erase(set);
  }
  if (book == before || !MakeDirectories(DirectoryOf(path_)).ok()) return;
  std::string text;
  for (const auto& [set, kept] : book)
    absl::StrAppend(&text, set, " ", absl::StrJoin(kept, " "), "\n");
  ReplaceFile(path_, text, 0600, Durability::kUntilReboot).IgnoreError();
}

}  // namespace allstop::cli
