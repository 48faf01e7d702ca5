#include "cli/output/node_table.h"

#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "cli/output/stray_rows.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"

namespace allstop::cli {
namespace {

// A node that is away for its repair is still to show why.
std::string Problem(const v1::Node& node) {
  const std::string drain = absl::StrCat("drained by ", node.drain().actor(), ": ");
  if (!node.has_drain() || node.problem().starts_with(drain)) return node.problem();
  return absl::StrCat(drain, node.drain().reason(), "; ", node.problem());
}

std::string Jobs(const v1::Node& node) {
  if (node.job_ids().empty()) return "-";
  return node.job_ids_size() > 3 ? Count(node.job_ids_size(), "job")
                                 : absl::StrJoin(node.job_ids(), ",");
}

}  // namespace

std::string NodeCondition(const v1::Node& node) {
  if (node.fence_pending()) return "fence-pending";
  if (node.quarantined()) return "quarantined";
  if (node.has_drain()) return node.job_ids().empty() ? "drained" : "draining";
  if (node.reusable()) return "ready";
  return node.connected() ? "connected" : "away";
}

std::string NodeTable(const Repeated<v1::Node>& nodes) {
  std::map<Row, std::vector<std::string>> groups;
  for (const v1::Node& node : nodes) {
    const bool power_known = node.power() != v1::Node::POWER_UNSPECIFIED;
    groups[{node.node_set().empty() ? "-" : node.node_set(), NodeCondition(node),
            power_known ? ChoiceName(v1::Node::Power_Name(node.power())) : "unknown", Jobs(node),
            Problem(node)}]
        .push_back(node.name());
  }
  std::vector<Row> rows = {{"NODES", "SET", "STATE", "POWER", "JOBS", "PROBLEM"}};
  for (const auto& [facts, names] : groups) {
    Row& row = rows.emplace_back(facts);
    row.insert(row.begin(), FormatHosts(names));
  }
  std::vector<v1::Holder> strays;
  for (const v1::Node& node : nodes) {
    strays.insert(strays.end(), node.strays().begin(), node.strays().end());
  }
  std::vector<Row> facts;
  AddStrayRows(std::move(strays), facts);
  return Table(rows) + Table(facts, "  ");
}

}  // namespace allstop::cli
