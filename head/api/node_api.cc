#include "common/model/requests.h"
#include "common/power/provider.h"
#include "head/api/api.h"
#include "head/core/node_sets.h"
#include "head/core/operations.h"
#include "head/core/views.h"

namespace allstop::head {
namespace {

constexpr char kNotStored[] = "the change is in effect, but is not stored yet";
constexpr absl::Duration kHoldConfirmation = absl::Seconds(5);

// Serves a method that changes a set and returns it.
template <typename Response, typename Request>
void ServeSetChange(rpc::Server& server, Driver& driver,
                    absl::StatusOr<NodeSet*> (*change)(State&, const std::string&,
                                                       const Request&)) {
  server.Handle<Request>([&driver, change](const rpc::Call& call, const Request& request) {
    State& state = driver.state();
    ASSIGN_OR_RETURN(const NodeSet* set, change(state, call->caller().name, request));
    Response response;
    *response.mutable_node_set() = ViewSet(state, *set);
    return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
  });
}

// Serves any other method that changes something and does not wait.
template <typename Response, typename Request>
void ServeChange(
    rpc::Server& server, Driver& driver,
    std::function<absl::Status(State&, const std::string&, const Request&, Response&)> change) {
  server.Handle<Request>([&driver, change](const rpc::Call& call, const Request& request) {
    Response response;
    RETURN_IF_ERROR(change(driver.state(), call->caller().name, request, response));
    return AnswerNow(driver, call, ReplyIfStored(call, response, kNotStored));
  });
}

absl::StatusOr<v1::GetNodeSetResponse> GetNodeSet(State& state, const std::string& name) {
  ASSIGN_OR_RETURN(const NodeSet* set, FindSet(state, name));
  v1::GetNodeSetResponse response;
  *response.mutable_node_set() = ViewSet(state, *set);
  return response;
}

std::vector<std::string> Unconfirmed(const State& state, const std::string& name, int64_t terms) {
  std::vector<std::string> nodes;
  const NodeSet* set = Find(state.sets, name);
  if (set == nullptr) return nodes;
  for (const std::string& member : set->nodes) {
    const Node& node = state.nodes.at(member);
    if (!power::IsOff(node.record.power()) && node.heartbeat.terms_version() < terms) {
      nodes.push_back(member);
    }
  }
  return nodes;
}

absl::Status HandleHold(Driver& driver, const rpc::Call& call,
                        const v1::HoldNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(ToProto(kHoldConfirmation), call->time_left()));
  State& state = driver.state();
  ASSIGN_OR_RETURN(const NodeSet* set, HoldNodeSet(state, call->caller().name, request));
  v1::HoldNodeSetResponse response;
  *response.mutable_node_set() = ViewSet(state, *set);
  const auto unconfirmed = [&state, name = set->name(), terms = set->record.terms_version()] {
    return Unconfirmed(state, name, terms);
  };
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
  State& state = driver.state();
  ASSIGN_OR_RETURN(const Fenced fenced, FenceNodeSet(state, call->caller().name, request));
  const auto all_ended = [&state, fenced] {
    return std::none_of(fenced.nodes.begin(), fenced.nodes.end(), [&](const std::string& name) {
      const Node* node = Find(state.nodes, name);
      return node != nullptr && node->record.has_fence();
    });
  };
  driver.Answer(call, request.dry_run() ? absl::ZeroDuration() : timeout, all_ended,
                [&state, call, fenced] {
                  v1::FenceNodeSetResponse response;
                  *response.mutable_nodes() = ViewNodes(state, fenced.nodes);
                  response.set_action(fenced.action);
                  return ReplyIfStored(call, response, kNotStored);
                });
  return absl::OkStatus();
}

void ServeSets(rpc::Server& server, Driver& driver) {
  ServeSetChange<v1::CreateNodeSetResponse>(server, driver, CreateNodeSet);
  ServeSetChange<v1::UpdateNodeSetResponse>(server, driver, UpdateNodeSet);
  ServeSetChange<v1::AddNodesResponse>(server, driver, AddNodes);
  ServeSetChange<v1::RemoveNodesResponse>(server, driver, RemoveNodes);
  ServeChange<v1::DeleteNodeSetResponse, v1::DeleteNodeSetRequest>(
      server, driver, [](State& state, const auto& actor, const auto& request, auto&) {
        return DeleteNodeSet(state, actor, request);
      });
  server.Handle<v1::GetNodeSetRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, GetNodeSet(driver.state(), request.name()));
  });
  server.Handle<v1::ListNodeSetsRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, ListNodeSets(driver.state(), request));
  });
  server.Handle<v1::ListNodesRequest>([&](const auto& call, const auto& request) {
    if (!request.node_set().empty()) {
      RETURN_IF_ERROR(FindSet(driver.state(), request.node_set()).status());
    }
    return AnswerRead(driver, call, ListNodes(driver.state(), request));
  });
}

void ServeOperations(rpc::Server& server, Driver& driver) {
  server.Handle<v1::HoldNodeSetRequest>(std::bind_front(HandleHold, std::ref(driver)));
  server.Handle<v1::FenceNodeSetRequest>(std::bind_front(HandleFence, std::ref(driver)));
  ServeChange<v1::ConfirmNodeOffResponse, v1::ConfirmNodeOffRequest>(
      server, driver, [](State& state, const auto& actor, const auto& request, auto& response) {
        RETURN_IF_ERROR(ConfirmNodeOff(state, actor, request));
        *response.mutable_node() = ViewNodes(state, {request.node()})[0];
        return absl::OkStatus();
      });
  ServeChange<v1::ResumeFencingResponse, v1::ResumeFencingRequest>(
      server, driver, [](State& state, const auto& actor, const auto& request, auto& response) {
        ASSIGN_OR_RETURN(const auto waiting, ResumeFencing(state, actor, request));
        for (const std::string& name : waiting) response.add_node_sets(name);
        return absl::OkStatus();
      });
  ServeChange<v1::TakeOverNodesResponse, v1::TakeOverNodesRequest>(
      server, driver, [](State& state, const auto& actor, const auto& request, auto&) {
        return TakeOverNodes(state, actor, request);
      });
}

}  // namespace

void ServeNodes(rpc::Server& server, Driver& driver) {
  ServeSets(server, driver);
  ServeOperations(server, driver);
}

}  // namespace allstop::head
