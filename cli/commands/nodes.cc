#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/commands/commands.h"
#include "cli/output/node_table.h"
#include "cli/output/terminal.h"
#include "common/base/printable.h"
#include "common/model/finding.h"

namespace allstop::cli {
namespace {

// Makes a call that needs no more of an answer than `done`.
template <typename Response>
Result Order(const Context& context, const Message& request,
             const std::function<std::string(const Response&)>& done) {
  ASSIGN_OR_RETURN(const Response response, context.session.Call<Response>(request));
  context.json ? PrintJson(response) : Print(done(response) + "\n");
  return kOk;
}

// Only a client knows all of the heads.
absl::Status CheckHeads(Session& session, v1::DiagnoseResponse& response) {
  for (const std::string& head : session.config().heads) {
    std::optional<absl::Status> answer;
    const auto call =
        session.dialer()
            .Dial({head, kHeadServerName})
            .Unary<v1::ListNodeSetsResponse>(v1::ListNodeSetsRequest(), absl::Seconds(5),
                                             [&](const auto& sets) { answer = sets.status(); });
    RETURN_IF_ERROR(session.RunUntil([&] { return answer.has_value(); }));
    const bool stands_by = ReasonOf(*answer) == reason::kNotLeading;
    *response.add_findings() =
        MakeFinding("heads", stands_by ? absl::OkStatus() : Annotate(*answer, head),
                    head + (stands_by ? ": " + MessageOf(*answer) : " leads"));
  }
  return absl::OkStatus();
}

}  // namespace

Result Nodes(const Context& context, const v1::ListNodesRequest& request) {
  ASSIGN_OR_RETURN(const auto response, context.session.ListAll<v1::ListNodesResponse>(request));
  AgentBook::BySet addresses;
  for (const v1::Node& node : response.nodes()) {
    if (node.node_set().empty()) continue;
    std::vector<std::string>& of_set = addresses[node.node_set()];
    of_set.insert(node.connected() ? of_set.begin() : of_set.end(), node.agent_address());
  }
  context.session.book().Remember(addresses, /*all_sets=*/request.node_set().empty());
  context.json ? PrintJson(response) : Print(NodeTable(response.nodes()));
  return kOk;
}

Result ConfirmOff(const Context& context, const v1::ConfirmNodeOffRequest& request) {
  return Order<v1::ConfirmNodeOffResponse>(context, request, [&](const auto& response) {
    if (response.node().power() == v1::Node::ON) {
      Note("warning: ", request.node(), " was last known to be on, and may still hold its jobs");
    }
    return absl::StrCat("recorded that ", request.node(),
                        " no longer exists; its parts are ATTESTED");
  });
}

Result TakeOver(const Context& context, const v1::TakeOverNodesRequest& request) {
  return Order<v1::TakeOverNodesResponse>(context, request, [&](const auto&) {
    return absl::StrJoin(request.nodes(), ",") + " may now follow this head";
  });
}

Result ResumeFencing(const Context& context, const v1::ResumeFencingRequest& request) {
  return Order<v1::ResumeFencingResponse>(context, request, [](const auto& response) {
    if (response.node_sets().empty()) return std::string("fencing is on, and no set was waiting");
    return "fencing goes on for " + absl::StrJoin(response.node_sets(), ", ");
  });
}

Result Doctor(const Context& context, const v1::DiagnoseRequest& request) {
  ASSIGN_OR_RETURN(auto response,
                   context.session.Call<v1::DiagnoseResponse>(request, absl::Minutes(10)));
  if (context.session.config().heads.size() > 1)
    RETURN_IF_ERROR(CheckHeads(context.session, response));
  // The worst come first, and nodes with the same finding share a line.
  std::map<std::tuple<int, std::string, std::string>, std::vector<std::string>> groups;
  size_t failures = 0;
  for (const v1::Finding& finding : response.findings()) {
    auto& nodes = groups[{-finding.severity(), finding.check(), finding.detail()}];
    if (!finding.node().empty()) nodes.push_back(finding.node());
    if (finding.severity() == v1::Finding::FAILURE) ++failures;
  }
  std::vector<Row> rows = {{"RESULT", "CHECK", "WHERE", "DETAIL"}};
  for (const auto& [key, nodes] : groups) {
    const auto& [rank, check, detail] = key;
    rows.push_back({v1::Finding::Severity_Name(static_cast<v1::Finding::Severity>(-rank)), check,
                    nodes.empty() ? "head" : ShowHosts(nodes), detail});
  }
  std::string text = Table(rows);
  for (const auto& [set, sentence] : std::map<std::string, std::string>(
           response.protection().begin(), response.protection().end())) {
    absl::StrAppend(&text, "\n", Printable(sentence), "\n");
  }
  context.json ? PrintJson(response) : Print(text);
  if (failures > 0) return Refused(Count(failures, "check"), " failed");
  return kOk;
}

}  // namespace allstop::cli
