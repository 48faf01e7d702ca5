// `set fence`: through the head, or without it through the admin's own provider.
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/commands/commands.h"
#include "cli/output/node_table.h"
#include "cli/output/terminal.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/os/background.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(250);
constexpr absl::Duration kLongestPoll = absl::Seconds(5);

using Response = v1::FenceNodeSetResponse;

std::vector<std::string> NamesWhere(const Response& response, bool (*wanted)(const v1::Node&)) {
  std::vector<std::string> names;
  for (const v1::Node& node : response.nodes()) {
    if (wanted(node)) names.push_back(node.name());
  }
  return names;
}

bool Any(const v1::Node& /*node*/) { return true; }
bool IsPending(const v1::Node& node) { return node.fence_pending(); }
bool IsUnconfirmed(const v1::Node& node) {
  return node.fence_pending() || !power::IsOff(node.power());
}

// Those that are not back with another boot id than they had in the plan.
std::vector<std::string> NotRebooted(const Response& plan, const Response& response) {
  std::map<std::string, std::string> earlier;
  for (const v1::Node& node : plan.nodes()) earlier[node.name()] = node.boot_id();
  std::vector<std::string> names;
  for (const v1::Node& node : response.nodes()) {
    if (!node.connected() || node.boot_id() == earlier[node.name()]) names.push_back(node.name());
  }
  return names;
}

// Returns whether to go ahead.
absl::StatusOr<bool> Approve(const Context& context, const FenceOptions& options,
                             const Response& plan) {
  std::string what =
      absl::StrCat(ActionName(plan.action()), " ", FormatHosts(NamesWhere(plan, Any)));
  std::set<std::string> jobs;
  for (const v1::Node& node : plan.nodes())
    jobs.insert(node.job_ids().begin(), node.job_ids().end());
  if (!jobs.empty()) absl::StrAppend(&what, " and cancel ", absl::StrJoin(jobs, ", "));
  if (options.request.dry_run()) {
    context.json ? PrintJson(plan) : Print(absl::StrCat("would ", what, "\n"));
    return false;
  }
  what[0] = absl::ascii_toupper(what[0]);
  if (!options.yes) RETURN_IF_ERROR(Confirm(what + "?"));
  return true;
}

int Report(const Context& context, const FenceOptions& options, const Response& plan,
           const Response& response) {
  context.json ? PrintJson(response) : Print(NodeTable(response.nodes()));
  const bool reboot = response.action() == v1::FallbackPolicy::REBOOT;
  const auto unconfirmed =
      reboot ? NotRebooted(plan, response) : NamesWhere(response, IsUnconfirmed);
  if (unconfirmed.empty() || options.detach) return kOk;
  if (reboot) {
    Note(FormatHosts(unconfirmed), " has not come back");
  } else {
    Note("the provider has not confirmed that ", FormatHosts(unconfirmed), " is off");
  }
  return kUnconfirmed;
}

// The set as the client's own config file defines it. What the head once said is never used for
// this: a node may have left the set since.
absl::StatusOr<Response> PlanDirectly(const v1::NodeSet& set,
                                      const v1::FenceNodeSetRequest& request) {
  v1::FallbackPolicy policy = set.policy();
  if (request.action() != v1::FallbackPolicy::ACTION_UNSPECIFIED)
    policy.set_action(request.action());
  // Only a head sees the new boot that would show a reboot to have happened.
  if (!PowersOff(policy) || policy.action() == v1::FallbackPolicy::REBOOT)
    return Invalid("say whether to stop or to terminate the nodes, with --action");
  ASSIGN_OR_RETURN(const std::vector<std::string> chosen, ExpandHosts(request.nodes()));
  std::set<std::string> missing(chosen.begin(), chosen.end());
  Response plan;
  plan.set_action(policy.action());
  for (const v1::Member& member : set.members()) {
    if (!chosen.empty() && missing.erase(member.name()) == 0) continue;
    v1::Node& node = *plan.add_nodes();
    node.set_name(member.name());
    node.set_node_set(request.name());
    node.set_instance_id(member.instance_id().empty() ? member.name() : member.instance_id());
  }
  if (!missing.empty())
    return Invalid("the set ", request.name(), " has no node ", *missing.begin());
  return plan;
}

// Asks for a power-off until the provider has taken the request, and looks until it confirms.
class DirectFence {
 public:
  DirectFence(const power::Provider& provider, Response plan)
      : provider_(provider), response_(std::move(plan)) {
    for (v1::Node& node : *response_.mutable_nodes()) node.set_fence_pending(true);
  }

  const Response& response() const { return response_; }

  Response Step() {
    std::vector<v1::Node*> nodes =
        Select([&](const v1::Node& node) { return !requested_.contains(node.name()); });
    const std::vector<absl::Status> requests = provider_.PowerOff(IdsOf(nodes), response_.action());
    for (size_t i = 0; i < nodes.size(); ++i) {
      nodes[i]->set_problem(Printable(requests[i].message()));
      if (requests[i].ok()) requested_.insert(nodes[i]->name());
    }

    nodes = Select(Any);
    const auto instances = provider_.Describe(IdsOf(nodes));
    for (size_t i = 0; i < nodes.size(); ++i) {
      v1::Node& node = *nodes[i];
      const bool requested = requested_.contains(node.name());
      if (requested) node.set_problem(Printable(instances[i].status().message()));
      if (!instances[i].ok()) continue;
      node.set_power(instances[i]->power);
      if (!power::FenceIsDone(*instances[i], response_.action(), requested)) continue;
      node.set_fence_pending(false);
      node.clear_problem();
    }
    return response_;
  }

 private:
  std::vector<v1::Node*> Select(const std::function<bool(const v1::Node&)>& wanted) {
    std::vector<v1::Node*> nodes;
    for (v1::Node& node : *response_.mutable_nodes()) {
      if (node.fence_pending() && wanted(node)) nodes.push_back(&node);
    }
    return nodes;
  }

  static power::Provider::Ids IdsOf(const std::vector<v1::Node*>& nodes) {
    power::Provider::Ids ids;
    for (const v1::Node* node : nodes) ids.push_back(node->instance_id());
    return ids;
  }

  const power::Provider& provider_;
  Response response_;
  std::set<std::string> requested_;
};

Result FenceDirectly(const Context& context, const FenceOptions& options) {
  const ClientConfig& config = context.session.config();
  const v1::NodeSet* set = Find(config.node_sets, options.request.name());
  if (set == nullptr) {
    return Refused("to fence without the head, the config file needs [node_sets.",
                   options.request.name(), "] and its provider");
  }
  ASSIGN_OR_RETURN(const Response plan, PlanDirectly(*set, options.request));
  ASSIGN_OR_RETURN(const bool approved, Approve(context, options, plan));
  if (!approved) return kOk;

  // Providers block, so each step runs in the background, where the timeout or Ctrl-C can leave it.
  auto fence = std::make_shared<DirectFence>(*config.providers.at(set->provider()), plan);
  auto latest = std::make_shared<std::optional<Response>>();
  Response response = fence->response();
  const BootTime start = BootNow();
  const BootTime deadline = start + std::max(options.timeout, absl::Seconds(1));
  for (absl::Duration pause = kPoll; BootNow() < deadline;
       pause = std::min(2 * pause, kLongestPoll)) {
    InBackground(
        context.session.loop(), [fence] { return fence->Step(); },
        [latest](const Response& stepped) { *latest = stepped; });
    RETURN_IF_ERROR(
        context.session.RunUntil([&] { return latest->has_value(); }, deadline - BootNow()));
    if (!latest->has_value()) break;
    response = *std::exchange(*latest, std::nullopt);
    const std::vector<std::string> pending = NamesWhere(response, IsPending);
    if (pending.empty()) break;
    ShowProgress("waiting for " + ShowHosts(pending), BootNow() - start);
    RETURN_IF_ERROR(context.session.Sleep(std::min(pause, deadline - BootNow())));
  }
  FenceOptions waited = options;
  waited.detach = false;  // Without a head, nobody else would see it through.
  return Report(context, waited, plan, response);
}

}  // namespace

Result FenceSet(const Context& context, const FenceOptions& options) {
  RETURN_IF_ERROR(CheckNodeSetName(options.request.name()));
  if (options.direct) return FenceDirectly(context, options);
  Session& session = context.session;
  session.set_connect_timeout(absl::Seconds(3));

  v1::FenceNodeSetRequest request = options.request;
  request.set_dry_run(true);
  const absl::StatusOr<Response> plan = session.Call<Response>(request);
  if (rpc::IsUnreachable(plan.status())) {
    Note(plan.status().message(), "; fencing from here");
    return FenceDirectly(context, options);
  }
  RETURN_IF_ERROR(plan.status());
  ASSIGN_OR_RETURN(const bool approved, Approve(context, options, *plan));
  if (!approved) return kOk;

  // Exactly what was approved, whatever has happened to the set meanwhile.
  const std::vector<std::string> names = NamesWhere(*plan, Any);
  if (names.empty()) return Report(context, options, *plan, *plan);
  request.mutable_nodes()->Assign(names.begin(), names.end());
  request.set_action(plan->action());
  request.set_dry_run(false);
  const absl::Duration wait = options.detach ? absl::ZeroDuration() : options.timeout;
  *request.mutable_timeout() = ToProto(wait);
  if (!options.detach) ShowProgress("waiting for " + ShowHosts(names), {});
  ASSIGN_OR_RETURN(const Response response,
                   session.Call<Response>(request, wait + absl::Seconds(30)));
  return Report(context, options, *plan, response);
}

}  // namespace allstop::cli
