#include <unistd.h>

#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/commands/commands.h"
#include "cli/output/holder_cells.h"
#include "cli/output/terminal.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/policy.h"
#include "common/os/files.h"

namespace allstop::cli {
namespace {

using Response = v1::FreeGpusResponse;
using NodeResult = Response::Result;

constexpr absl::Duration kLookTime = absl::Minutes(1);
// Beyond the graces. The agents end the ladder by their set's kill timeout.
constexpr absl::Duration kLadderTime = absl::Hours(25);

// A process can be on several GPUs.
size_t CountProcesses(const Repeated<v1::Holder>& holders) {
  std::set<std::pair<std::string, int>> processes;
  for (const v1::Holder& holder : holders) processes.emplace(holder.node(), holder.pid());
  return processes.size();
}

// Holders that are no strays are shown only where they explain why a GPU stays in use.
std::string HolderTable(const Response& response) {
  std::vector<Row> rows = {HolderHeadings()};
  rows[0].insert(rows[0].begin(), "NODE");
  rows[0].emplace_back("STATE");
  const auto add = [&](const Repeated<v1::Holder>& holders, const std::string& state) {
    for (const v1::Holder& holder : holders) {
      Row& row = rows.emplace_back(HolderCells(holder));
      row.insert(row.begin(), holder.node());
      row.push_back(holder.remark().empty() ? state
                                            : absl::StrCat(state, " (", holder.remark(), ")"));
    }
  };
  for (const NodeResult& result : response.results()) {
    add(result.ended(), "ended");
    add(result.strays(), "stray");
    if (response.results_size() == 1 || !result.ended().empty() || !result.strays().empty())
      add(result.others(), "spared");
  }
  return rows.size() == 1 ? "" : Table(rows);
}

int Report(const Context& context, const Response& response) {
  std::map<int, std::vector<std::string>> by_verdict;
  std::map<std::string, std::vector<std::string>> by_error;
  for (const NodeResult& result : response.results()) {
    by_verdict[result.verdict()].push_back(result.node());
    if (!result.errors().empty())
      by_error[absl::StrJoin(result.errors(), "; ")].push_back(result.node());
  }
  const std::map<int, std::string> sentences = {{NodeResult::FREE, "the driver lists no stray"},
                                                {NodeResult::HELD, "strays hold GPUs"},
                                                {NodeResult::UNKNOWN, "NOT known to be free"}};
  std::string text = HolderTable(response);
  for (const auto& [verdict, sentence] : sentences) {
    if (by_verdict.contains(verdict))
      absl::StrAppend(&text, ShowHosts(by_verdict[verdict]), ": ", sentence, "\n");
  }
  context.json ? PrintJson(response) : Print(text);
  for (const auto& [error, nodes] : by_error) Note(ShowHosts(nodes), ": ", error);
  if (by_verdict.contains(NodeResult::HELD)) return kSurvivors;
  return std::ssize(by_verdict[NodeResult::FREE]) == response.results_size() ? kOk : kUnconfirmed;
}

}  // namespace

Result Free(const Context& context, FreeOptions options) {
  v1::FreeGpusRequest& request = options.request;
  RETURN_IF_ERROR(CheckFreeRequest(request));
  const bool dry_run = request.dry_run();
  request.set_dry_run(true);
  ASSIGN_OR_RETURN(Response all, context.session.Call<Response>(request, kLookTime));

  // Only the nodes with strays are asked again, and only what has been shown is ended.
  request.set_dry_run(false);
  request.clear_nodes();
  std::map<std::string, NodeResult*> held;
  for (NodeResult& result : *all.mutable_results()) {
    if (result.strays().empty()) continue;
    held[result.node()] = &result;
    request.add_nodes(result.node());
    request.mutable_only()->MergeFrom(result.strays());
  }
  if (dry_run || held.empty()) {
    const int code = Report(context, all);
    if (!dry_run || code != kSurvivors) return code;
    const bool blind =
        std::ranges::count(all.results(), NodeResult::UNKNOWN, &NodeResult::verdict) > 0;
    return blind ? kUnconfirmed : kOk;
  }
  const std::string strays = Count(CountProcesses(request.only()), "stray");
  if (!options.yes) {
    WriteAll(STDERR_FILENO, HolderTable(all)).IgnoreError();
    RETURN_IF_ERROR(Confirm(absl::StrCat("End ", strays, "?")));
  }
  const v1::StopPolicy policy = Override(DefaultStopPolicy(), request.stop_policy());
  const absl::Duration grace = FromProto(policy.grace());
  Note("ending ", strays, ", with a grace of ", ShowDuration(grace));
  const absl::StatusOr<Response> ended =
      context.session.Call<Response>(request, 2 * grace + kLadderTime);
  if (absl::IsAborted(ended.status()))
    return absl::AbortedError("stopped watching; the ladder goes on");
  RETURN_IF_ERROR(ended.status());
  for (const NodeResult& result : ended->results()) *held.at(result.node()) = result;
  return Report(context, all);
}

}  // namespace allstop::cli
