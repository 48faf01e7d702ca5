#include "cli/client/session.h"
#include "cli/commands/commands.h"
#include "cli/output/terminal.h"
#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"

namespace allstop::cli {
namespace {

std::vector<std::string> NamesOf(const v1::NodeSet& set) {
  std::vector<std::string> names;
  for (const v1::Member& member : set.members()) names.push_back(member.name());
  return names;
}

std::string Fallback(const v1::FallbackPolicy& policy) {
  return ShowSettings(policy).front().second;
}

std::string Condition(const v1::NodeSet& set) {
  std::string text = set.armed() ? "armed" : "idle";
  if (!set.fencing_nodes().empty()) {
    text += ", fencing " + ShowHosts({set.fencing_nodes().begin(), set.fencing_nodes().end()});
  }
  if (set.fence_blocked()) text += ", waiting for `allstop resume-fencing`";
  if (set.has_hold_end_time()) text += ", held until " + ShowTime(FromProto(set.hold_end_time()));
  if (!set.provider_error().empty()) text += ", provider failing: " + set.provider_error();
  return text;
}

template <typename Response>
Result Show(const Context& context, const absl::StatusOr<Response>& response) {
  RETURN_IF_ERROR(response.status());
  const v1::NodeSet& set = response->node_set();
  const v1::FallbackPolicy& policy = set.policy();
  std::vector<Row> rows = {{"name:", set.name()},
                           {"nodes:", FormatHosts(NamesOf(set))},
                           {"state:", Condition(set)},
                           {"provider:", set.provider().empty() ? "none" : set.provider()}};
  for (const auto& [name, value] : ShowSettings(policy)) rows.push_back({name + ":", value});
  for (const v1::Member& member : set.members()) {
    if (member.instance_id() == member.name()) continue;
    rows.push_back({"instance:", absl::StrCat(member.name(), "=", member.instance_id())});
  }
  context.json ? PrintJson(*response) : Print(Table(rows));
  return kOk;
}

}  // namespace

Result CreateSet(const Context& context, const SetOptions& options) {
  v1::CreateNodeSetRequest request;
  v1::NodeSet& set = *request.mutable_node_set();
  set.set_name(options.name);
  set.set_provider(options.provider.value_or(""));
  *set.mutable_policy() = options.policy;
  ASSIGN_OR_RETURN(*set.mutable_members(), ParseMembers(options.add));
  return Show(context, context.session.Call<v1::CreateNodeSetResponse>(request));
}

Result UpdateSet(const Context& context, const SetOptions& options) {
  const bool terms = options.provider || options.policy.ByteSizeLong() > 0;
  // Each is one call, and so happens whole or not at all.
  if (int{terms} + int{!options.add.empty()} + int{!options.remove.empty()} != 1) {
    return Invalid(
        "give one thing to change: the provider and policy, --add-nodes or --remove-nodes");
  }
  if (!options.add.empty()) {
    v1::AddNodesRequest request;
    request.set_node_set(options.name);
    ASSIGN_OR_RETURN(*request.mutable_members(), ParseMembers(options.add));
    return Show(context, context.session.Call<v1::AddNodesResponse>(request));
  }
  if (!options.remove.empty()) {
    v1::RemoveNodesRequest request;
    request.set_node_set(options.name);
    request.mutable_nodes()->Assign(options.remove.begin(), options.remove.end());
    return Show(context, context.session.Call<v1::RemoveNodesResponse>(request));
  }
  v1::UpdateNodeSetRequest request;
  request.set_name(options.name);
  if (options.provider) request.set_provider(*options.provider);
  *request.mutable_policy() = options.policy;
  return Show(context, context.session.Call<v1::UpdateNodeSetResponse>(request));
}

Result ShowSet(const Context& context, const std::string& name) {
  v1::GetNodeSetRequest request;
  request.set_name(name);
  return Show(context, context.session.Call<v1::GetNodeSetResponse>(request));
}

Result ListSets(const Context& context) {
  ASSIGN_OR_RETURN(const auto response,
                   context.session.ListAll<v1::ListNodeSetsResponse>(v1::ListNodeSetsRequest()));
  std::vector<Row> rows = {{"SET", "NODES", "PROVIDER", "FALLBACK", "STATE"}};
  for (const v1::NodeSet& set : response.node_sets()) {
    rows.push_back({set.name(), ShowHosts(NamesOf(set)),
                    set.provider().empty() ? "-" : set.provider(), Fallback(set.policy()),
                    Condition(set)});
  }
  context.json ? PrintJson(response) : Print(Table(rows));
  return kOk;
}

Result DeleteSet(const Context& context, const std::string& name) {
  v1::DeleteNodeSetRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::DeleteNodeSetResponse>(request));
  context.json ? PrintJson(response) : Print(absl::StrCat("deleted the set ", name, "\n"));
  return kOk;
}

Result HoldSet(const Context& context, const v1::HoldNodeSetRequest& request) {
  const auto response = context.session.Call<v1::HoldNodeSetResponse>(request);
  RETURN_IF_ERROR(Show(context, response).status());
  const auto& unconfirmed = response->unconfirmed_nodes();
  if (unconfirmed.empty()) return kOk;
  Note(FormatHosts({unconfirmed.begin(), unconfirmed.end()}),
       " did not confirm, and may still have the old lease");
  return kUnconfirmed;
}

}  // namespace allstop::cli
