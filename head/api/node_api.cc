#include "common/model/requests.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

constexpr char kNotStored[] = "the change is in effect, but is not stored yet";
constexpr absl::Duration kHoldConfirmation = absl::Seconds(5);

// Serves a method that changes a set and returns it.
template <typename Response, typename Request>
void ServeSetChange(rpc::Server& server, Driver& driver,
                    absl::StatusOr<v1::NodeSet> (Core::*change)(const std::string&,
                                                                const Request&)) {
  server.Handle<Request>([&driver, change](const rpc::Call& call, const Request& request) {
    Response response;
    ASSIGN_OR_RETURN(*response.mutable_node_set(),
                     (driver.core().*change)(call->caller().name, request));
    return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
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
      return core.StatusOf(name).value_or(NodeStatus()).being_fenced;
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

void ServeOperations(rpc::Server& server, Driver& driver) {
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
