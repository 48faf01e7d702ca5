#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/os/background.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

constexpr char kNotStored[] = "the change is in effect, but is not stored yet";
constexpr absl::Duration kHoldConfirmation = absl::Seconds(5);

// Below the usual deadline of a call. A provider that takes longer raises no objection.
constexpr absl::Duration kGroupCheckTime = absl::Seconds(20);

// Each gives the provider, the policy and the members that a request newly brings together.
v1::NodeSet Proposal(const Core& /*core*/, const v1::CreateNodeSetRequest& request) {
  return request.node_set();
}

v1::NodeSet Proposal(const Core& core, const v1::UpdateNodeSetRequest& request) {
  v1::NodeSet set = core.GetNodeSet(request.name()).value_or(v1::NodeSet());
  const v1::FallbackPolicy& change = request.policy();
  if (!request.has_provider() && change.action() == 0 && change.scope() == 0) set.clear_members();
  if (request.has_provider()) set.set_provider(request.provider());
  *set.mutable_policy() = Override(set.policy(), change);
  return set;
}

v1::NodeSet Proposal(const Core& core, const v1::AddNodesRequest& request) {
  v1::NodeSet set = core.GetNodeSet(request.node_set()).value_or(v1::NodeSet());
  *set.mutable_members() = request.members();
  return set;
}

v1::NodeSet Proposal(const Core& /*core*/, const v1::RemoveNodesRequest& /*request*/) { return {}; }

// Runs `change`, unless an autoscaling group would undo the policy for one of the members.
absl::Status IfPolicyHolds(Driver& driver, const rpc::Call& call, const v1::NodeSet& set,
                           const std::function<absl::Status()>& change) {
  const auto provider = driver.provider(set.provider());
  const v1::FallbackPolicy policy = Override(DefaultFallbackPolicy(), set.policy());
  if (provider->cloud().empty() || set.members().empty() || !PowersOff(policy)) return change();
  const auto check = [provider, policy, members = set.members()] {
    power::Provider::Ids ids;
    for (const v1::Member& member : members) ids.push_back(member.instance_id());
    const std::vector<absl::Status> verdicts = provider->CheckHolds(ids, policy);
    absl::Status first;
    for (int i = 0; i < members.size(); ++i) first.Update(Annotate(verdicts[i], members[i].name()));
    return first;
  };
  InBackground(
      driver.loop(),
      [check] { return RunWithin(kGroupCheckTime, check).value_or(absl::OkStatus()); },
      [call, change](absl::Status status) {
        if (status.ok()) status = change();
        if (!status.ok()) call->Finish(status);
      });
  return absl::OkStatus();
}

// Serves a method that changes a set and returns it.
template <typename Response, typename Request>
void ServeSetChange(rpc::Server& server, Driver& driver,
                    absl::StatusOr<v1::NodeSet> (Core::*change)(const std::string&,
                                                                const Request&)) {
  server.Handle<Request>([&driver, change](const rpc::Call& call, const Request& request) {
    const v1::NodeSet proposal = Proposal(driver.core(), request);
    return IfPolicyHolds(driver, call, proposal, [&driver, change, call, request] {
      Response response;
      ASSIGN_OR_RETURN(*response.mutable_node_set(),
                       (driver.core().*change)(call->caller().name, request));
      return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
    });
  });
}

// Serves any other method that changes something and does not wait.
template <typename Response, typename Request>
void ServeChange(
    rpc::Server& server, Driver& driver,
    std::function<absl::Status(Core&, const std::string&, const Request&, Response&)> change) {
  server.Handle<Request>([&driver, change](const rpc::Call& call, const Request& request) {
    Response response;
    RETURN_IF_ERROR(change(driver.core(), call->caller().name, request, response));
    return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
  });
}

absl::StatusOr<v1::GetNodeSetResponse> GetNodeSet(const Core& core, const std::string& name) {
  v1::GetNodeSetResponse response;
  ASSIGN_OR_RETURN(*response.mutable_node_set(), core.GetNodeSet(name));
  return response;
}

absl::Status HandleHold(Driver& driver, const rpc::Call& call,
                        const v1::HoldNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(ToProto(kHoldConfirmation), call->time_left()));
  Core& core = driver.core();
  ASSIGN_OR_RETURN(const Held held, core.HoldNodeSet(call->caller().name, request));
  v1::HoldNodeSetResponse response;
  *response.mutable_node_set() = held.node_set;
  const auto unconfirmed = [&core, held] { return core.NodesUnawareOf(held); };
  driver.Answer(
      call, timeout, [=] { return unconfirmed().empty(); },
      [=]() mutable {
        for (const std::string& node : unconfirmed()) response.add_unconfirmed_nodes(node);
        return ReplyIfStored(call, response, kNotStored);
      });
  return absl::OkStatus();
}

absl::Status HandleFence(Driver& driver, const rpc::Call& call,
                         const v1::FenceNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(request.timeout(), call->time_left()));
  Core& core = driver.core();
  ASSIGN_OR_RETURN(const Fenced fenced, core.FenceNodeSet(call->caller().name, request));
  const auto all_ended = [&core, fenced] {
    return std::none_of(fenced.nodes.begin(), fenced.nodes.end(), [&](const std::string& name) {
      const NodeStatus node = core.StatusOf(name).value_or(NodeStatus());
      return node.being_fenced || (fenced.action == v1::FallbackPolicy::REBOOT && !node.live);
    });
  };
  driver.Answer(call, request.dry_run() ? absl::ZeroDuration() : timeout, all_ended,
                [&core, call, fenced] {
                  v1::FenceNodeSetResponse response;
                  *response.mutable_nodes() = core.GetNodes(fenced.nodes);
                  response.set_action(fenced.action);
                  return ReplyIfStored(call, response, kNotStored);
                });
  return absl::OkStatus();
}

void ServeSets(rpc::Server& server, Driver& driver) {
  ServeSetChange<v1::CreateNodeSetResponse>(server, driver, &Core::CreateNodeSet);
  ServeSetChange<v1::UpdateNodeSetResponse>(server, driver, &Core::UpdateNodeSet);
  ServeSetChange<v1::AddNodesResponse>(server, driver, &Core::AddNodes);
  ServeSetChange<v1::RemoveNodesResponse>(server, driver, &Core::RemoveNodes);
  ServeChange<v1::DeleteNodeSetResponse, v1::DeleteNodeSetRequest>(
      server, driver, [](Core& core, const auto& actor, const auto& request, auto&) {
        return core.DeleteNodeSet(actor, request);
      });
  server.Handle<v1::GetNodeSetRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, GetNodeSet(driver.core(), request.name()));
  });
  server.Handle<v1::ListNodeSetsRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, driver.core().ListNodeSets(request));
  });
  server.Handle<v1::ListNodesRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, driver.core().ListNodes(request));
  });
}

// Serves a method that changes some nodes and returns them.
template <typename Response, typename Request>
void ServeNodeChange(rpc::Server& server, Driver& driver,
                     absl::StatusOr<std::vector<std::string>> (Core::*change)(const std::string&,
                                                                              const Request&)) {
  ServeChange<Response, Request>(
      server, driver, [change](Core& core, const auto& actor, const auto& request, auto& response) {
        ASSIGN_OR_RETURN(const std::vector<std::string> names, (core.*change)(actor, request));
        *response.mutable_nodes() = core.GetNodes(names);
        return absl::OkStatus();
      });
}

void ServeOperations(rpc::Server& server, Driver& driver) {
  ServeNodeChange<v1::DrainNodesResponse>(server, driver, &Core::DrainNodes);
  ServeNodeChange<v1::ResumeNodesResponse>(server, driver, &Core::ResumeNodes);
  server.Handle<v1::HoldNodeSetRequest>(std::bind_front(HandleHold, std::ref(driver)));
  server.Handle<v1::FenceNodeSetRequest>(std::bind_front(HandleFence, std::ref(driver)));
  ServeChange<v1::ConfirmNodeOffResponse, v1::ConfirmNodeOffRequest>(
      server, driver, [](Core& core, const auto& actor, const auto& request, auto& response) {
        RETURN_IF_ERROR(core.ConfirmNodeOff(actor, request));
        *response.mutable_node() = core.GetNodes({request.node()})[0];
        return absl::OkStatus();
      });
  ServeChange<v1::ResumeFencingResponse, v1::ResumeFencingRequest>(
      server, driver, [](Core& core, const auto& actor, const auto& request, auto& response) {
        ASSIGN_OR_RETURN(const auto waiting, core.ResumeFencing(actor, request));
        for (const std::string& name : waiting) response.add_node_sets(name);
        return absl::OkStatus();
      });
  ServeChange<v1::TakeOverNodesResponse, v1::TakeOverNodesRequest>(
      server, driver, [](Core& core, const auto& actor, const auto& request, auto&) {
        return core.TakeOverNodes(actor, request);
      });
}

}  // namespace

void ServeNodes(rpc::Server& server, Driver& driver) {
  ServeSets(server, driver);
  ServeOperations(server, driver);
}

}  // namespace allstop::head
