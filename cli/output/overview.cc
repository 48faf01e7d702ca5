#include "cli/output/overview.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/str_split.h"
#include "cli/output/concerns.h"
#include "cli/output/job_table.h"
#include "cli/output/node_table.h"
#include "common/base/printable.h"
#include "common/model/policy.h"
#include "common/model/protection.h"

namespace allstop::cli {
namespace {

constexpr size_t kMostRows = 20;

struct Section {
  std::string title;
  std::vector<Row> rows;
  // The command that has all of the rows. Without one, none is left out.
  std::string rest;
  // Rows are cut at the window's edge, and not wrapped.
  bool clipped = false;
};

Section SetsSection(const wire::Overview& overview) {
  Section section{.title = "Sets", .rest = "allstop set list"};
  for (const v1::NodeSet& set : overview.node_sets()) {
    std::string state = set.armed() ? "armed" : "idle";
    if (set.has_hold_end_time()) state += ", held";
    section.rows.push_back({set.name(), Count(set.members_size(), "node"), state,
                            ShowSettings(set.policy()).front().second,
                            "without the head, a node " + DescribeHeadLoss(set.policy())});
  }
  if (section.rows.empty()) section.title += ": none";
  return section;
}

Section NodesSection(const wire::Overview& overview) {
  std::map<std::string, std::vector<std::string>> by_condition;
  for (const v1::Node& node : overview.nodes())
    by_condition[NodeCondition(node)].push_back(node.name());
  Section section{.title = absl::StrCat("Nodes: ", overview.nodes_size())};
  for (const auto& [condition, names] : by_condition) {
    section.rows.insert(condition == "ready" ? section.rows.begin() : section.rows.end(),
                        {condition, absl::StrCat(names.size()), ShowHosts(names)});
  }
  return section;
}

Section GpusSection(const wire::Overview& overview) {
  struct Share {
    std::set<std::pair<std::string, std::string>> gpus;
    std::set<std::string> nodes;
    int64_t bytes = 0;
  };
  Share all;
  std::map<Row, Share> shares;
  for (const v1::Holder& holder : overview.holders()) {
    const Row whose = {holder.job_id().empty() ? "no job" : holder.job_id(),
                       holder.user().empty() ? "-" : holder.user()};
    for (Share* share : {&all, &shares[whose]}) {
      share->gpus.emplace(holder.node(), holder.device());
      share->nodes.insert(holder.node());
      share->bytes += holder.memory_bytes();
    }
  }
  std::vector<std::pair<Row, Share>> largest(shares.begin(), shares.end());
  std::ranges::stable_sort(largest, std::greater(),
                           [](const auto& entry) { return entry.second.gpus.size(); });
  Section section{.title = absl::StrCat("GPUs held: ", all.gpus.size()), .rest = "allstop who"};
  std::vector<std::string> unknown;
  for (const auto& error : overview.holder_errors()) unknown.push_back(error.first);
  if (!unknown.empty())
    absl::StrAppend(&section.title, ", and perhaps more on ", ShowHosts(unknown));
  for (const auto& [whose, share] : largest) {
    section.rows.push_back({whose[0], whose[1], Count(share.gpus.size(), "GPU"),
                            share.bytes == 0 ? "-" : ShowBytes(share.bytes),
                            ShowHosts({share.nodes.begin(), share.nodes.end()})});
  }
  return section;
}

Section JobsSection(const wire::Overview& overview) {
  Section section{.title = absl::StrCat("Unfinished jobs: ", overview.jobs_size()),
                  .rows = JobRows(overview.jobs()),
                  .rest = "allstop list --state running,cancelling",
                  .clipped = true};
  section.rows.erase(section.rows.begin());
  for (Row& row : section.rows) row = {row[0], row[1], row[3], row[4], row[6], row.back()};
  return section;
}

std::string Show(const Section& section, size_t most, size_t columns) {
  std::vector<Row> rows = section.rows;
  // The line that says what is left out takes as much room as one more row.
  const bool cut = !section.rest.empty() && rows.size() > most + 1;
  if (cut) rows.resize(most);
  std::string text = section.title + "\n";
  const std::string table = Table(rows, "  ");
  for (const absl::string_view line : absl::StrSplit(table, '\n', absl::SkipEmpty())) {
    absl::StrAppend(&text, section.clipped ? Shortened(line, columns) : std::string(line), "\n");
  }
  if (cut)
    absl::StrAppend(&text, "  and ", section.rows.size() - most, " more; see `", section.rest,
                    "`\n");
  return text;
}

size_t HeightOf(const std::string& text, size_t columns) {
  size_t rows = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n'))
    rows += 1 + (std::max<size_t>(line.size(), 1) - 1) / columns;
  return rows;
}

}  // namespace

std::string ShowOverview(const wire::Overview& overview, Window window) {
  Section concerns{.title = "Needs a person", .rest = "allstop nodes"};
  for (const std::string& concern : FindConcerns(overview)) concerns.rows.push_back({concern});
  if (concerns.rows.empty()) concerns.title += ": nothing";
  const std::vector<Section> sections = {SetsSection(overview), NodesSection(overview),
                                         GpusSection(overview), JobsSection(overview)};
  for (size_t most = kMostRows;; --most) {
    std::string text;
    for (const Section& section : sections) text += Show(section, most, window.columns);
    text += Show(concerns, 2 * most, window.columns);
    if (most == 1 || HeightOf(text, window.columns) < window.rows) return text;
  }
}

}  // namespace allstop::cli
