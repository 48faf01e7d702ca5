#include "cli/output/stray_rows.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_join.h"
#include "common/model/holders.h"

namespace allstop::cli {

void AddStrayRows(std::vector<v1::Holder> strays, std::vector<Row>& rows) {
  constexpr size_t kMostLines = 8;
  std::stable_partition(strays.begin(), strays.end(),
                        [](const v1::Holder& stray) { return stray.suspect(); });
  for (size_t i = 0; i < std::min(strays.size(), kMostLines); ++i) {
    const v1::Holder& stray = strays[i];
    std::vector<std::string> facts = {absl::StrCat(stray.node(), " ", ShowHolder(stray))};
    if (stray.has_memory_bytes()) facts.push_back(ShowBytes(stray.memory_bytes()));
    if (!stray.container().empty()) facts.push_back("container " + stray.container().substr(0, 12));
    if (stray.suspect()) facts.emplace_back("suspect");
    if (!stray.remark().empty()) facts.push_back(stray.remark());
    rows.push_back({"stray:", absl::StrJoin(facts, ", ")});
  }
  if (strays.size() <= kMostLines) return;
  rows.push_back(
      {"stray:", absl::StrCat("and ", strays.size() - kMostLines, " more; see -o json")});
}

}  // namespace allstop::cli
