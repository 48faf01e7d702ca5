#include "cli/client/agent_finder.h"

#include <set>

#include "allstop/v1/node_service.pb.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kTimeForStragglers = absl::Milliseconds(500);

}  // namespace

absl::StatusOr<FoundAgents> FindAgents(Session& session, const std::vector<std::string>& given,
                                       absl::Duration timeout) {
  std::set<std::string> known(given.begin(), given.end());
  known.insert(session.config().agents.begin(), session.config().agents.end());
  for (const auto& [set, addresses] : session.book().Read()) {
    known.insert(addresses.begin(), addresses.end());
  }

  FoundAgents found;
  std::set<std::string> unheard = known;
  size_t outstanding = known.size();
  absl::Status refusal;
  int set_count = 0;
  std::vector<std::unique_ptr<rpc::ClientCall>> calls;
  calls.reserve(known.size());
  for (const std::string& address : known) {
    calls.push_back(session.AgentChannel(address).Unary<v1::ListNodesResponse>(
        v1::ListNodesRequest(), timeout, [&](const absl::StatusOr<v1::ListNodesResponse>& roster) {
          --outstanding;
          session.OnAgentResult(address, roster.status());
          if (absl::IsPermissionDenied(roster.status())) refusal = roster.status();
          if (!roster.ok()) return;
          unheard.erase(address);
          set_count = std::max(set_count, roster->node_set_count());
          // Rosters differ in age, so whoever knows of more nodes or addresses is asked too.
          bool knows_more = false;
          for (const v1::Node& node : roster->nodes()) {
            const bool alone = roster->nodes_size() == 1 && node.agent_address().empty();
            const auto [entry, is_new] = found.nodes.try_emplace(node.name());
            if (entry->second.address.empty()) {
              entry->second = {node.node_set(), alone ? address : node.agent_address(), alone};
              knows_more = knows_more || is_new || !entry->second.address.empty();
            }
            unheard.erase(node.agent_address());
          }
          if (knows_more) found.addresses.push_back(address);
        }));
  }
  RETURN_IF_ERROR(session.RunUntil([&] { return outstanding == 0 || unheard.empty(); }));
  // The first to answer may have been away while nodes or sets were added.
  RETURN_IF_ERROR(session.RunUntil([&] { return outstanding == 0; }, kTimeForStragglers));
  if (found.addresses.empty()) RETURN_IF_ERROR(refusal);
  std::set<std::string> sets;
  for (const auto& [name, node] : found.nodes) sets.insert(node.node_set);
  if (unheard.empty() && std::ssize(sets) < set_count) unheard.insert("other node sets");
  found.unheard.assign(unheard.begin(), unheard.end());
  return found;
}

}  // namespace allstop::cli
