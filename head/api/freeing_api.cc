#include <memory>

#include "common/base/find.h"
#include "common/model/holders.h"
#include "common/model/requests.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

using Result = v1::FreeGpusResponse::Result;

struct Freeing {
  v1::FreeGpusResponse response;
  int pending = 0;
  std::vector<Subscription> questions;
};

// Each agent speaks only for its own node.
void TakeAnswer(const absl::StatusOr<wire::Answer>& answer, Result& result) {
  const std::string node = result.node();
  if (answer.ok()) result = answer->freed();
  if (!answer.ok()) result.add_errors(MessageOf(answer.status()));
  if (result.verdict() == Result::VERDICT_UNSPECIFIED) result.set_verdict(Result::UNKNOWN);
  result.set_node(node);
  for (auto* holders : {result.mutable_strays(), result.mutable_others(), result.mutable_ended()}) {
    for (v1::Holder& holder : *holders) holder.set_node(node);
  }
}

// The request for each node that is to be asked. An empty `only` would mean every stray there, so a
// node of which the list has none gets a dry run.
std::map<std::string, v1::FreeGpusRequest> SplitByNode(v1::FreeGpusRequest request,
                                                       const std::vector<std::string>& nodes) {
  Repeated<v1::Holder> only;
  only.Swap(request.mutable_only());
  request.clear_nodes();
  request.clear_reason();
  std::map<std::string, v1::FreeGpusRequest> by_node;
  for (const std::string& node : nodes) by_node[node] = request;
  for (const v1::Holder& holder : only) {
    if (v1::FreeGpusRequest* own = Find(by_node, holder.node())) *own->add_only() = holder;
  }
  for (auto& [node, own] : by_node) {
    if (!only.empty() && own.only().empty()) own.set_dry_run(true);
  }
  return by_node;
}

absl::Status HandleFree(Driver& driver, const rpc::Call& call, const v1::FreeGpusRequest& request) {
  RETURN_IF_ERROR(CheckFreeRequest(request));
  ASSIGN_OR_RETURN(const auto nodes, driver.core().NoteFreeing(call->caller().name, request));
  // Agents keep their own deadlines, so this one is for an agent that hangs.
  const absl::Duration longest = request.dry_run() ? 2 * kHolderSearchTime : absl::Hours(24 * 4);
  ASSIGN_OR_RETURN(const absl::Duration patience,
                   CheckTimeout(ToProto(longest), call->time_left()));
  const auto freeing = std::make_shared<Freeing>();
  freeing->pending = static_cast<int>(nodes.size());
  const auto by_node = SplitByNode(request, nodes);
  for (const std::string& node : nodes) {
    Result& result = *freeing->response.add_results();
    result.set_node(node);
    const auto answered = [call, &result, weak = std::weak_ptr(freeing)](const auto& answer) {
      const auto all = weak.lock();  // Once it is answered, the call lets go of that.
      TakeAnswer(answer, result);
      if (const absl::Status full = call->Reserve(result.ByteSizeLong()); !full.ok()) {
        return call->Finish(full);
      }
      if (--all->pending == 0) call->Reply(all->response);
    };
    wire::Question question;
    *question.mutable_free_gpus() = by_node.at(node);
    freeing->questions.push_back(driver.Ask(node, question, patience, answered));
  }
  call->OnEnded([freeing] { freeing->questions.clear(); });
  return absl::OkStatus();
}

}  // namespace

void ServeFreeing(rpc::Server& server, Driver& driver) {
  server.Handle<v1::FreeGpusRequest>(std::bind_front(HandleFree, std::ref(driver)));
}

}  // namespace allstop::head
