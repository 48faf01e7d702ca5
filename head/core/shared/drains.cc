#include "head/core/shared/drains.h"

#include "absl/strings/ascii.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {

absl::StatusOr<std::vector<std::string>> DrainNodes(SharedState& state, const std::string& actor,
                                                    const v1::DrainNodesRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  if (absl::StripAsciiWhitespace(request.reason()).empty()) {
    return Invalid("give a reason, so that others know why the nodes take no jobs");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, NodesInSets(state, request.nodes()));
  std::vector<std::string> changed;
  for (const std::string& name : names) {
    Node& node = state.nodes.at(name);
    if (node.record->drain().reason() == request.reason()) continue;
    v1::Drain& drain = *node.record.Edit(state.journal).mutable_drain();
    drain.set_reason(request.reason());
    drain.set_actor(actor);
    *drain.mutable_time() = ToProto(state.wall);
    changed.push_back(name);
  }
  AddNodeEvents(state, changed,
                {.kind = v1::Event::NODE_DRAINED, .actor = actor, .detail = request.reason()});
  return names;
}

absl::StatusOr<std::vector<std::string>> ResumeNodes(SharedState& state, const std::string& actor,
                                                     const v1::ResumeNodesRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, NodesInSets(state, request.nodes()));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  std::vector<std::string> changed;
  for (const std::string& name : names) {
    Node& node = state.nodes.at(name);
    if (!node.record->has_drain()) continue;
    node.record.Edit(state.journal).clear_drain();
    changed.push_back(name);
  }
  AddNodeEvents(state, changed,
                {.kind = v1::Event::NODE_RESUMED, .actor = actor, .detail = request.reason()});
  return names;
}

std::string DescribeDrain(const Node& node) {
  // It is repeated for each node of an answer. Node.drain has the whole reason.
  constexpr size_t kLongest = 100;
  const v1::Drain& drain = node.record->drain();
  return absl::StrCat("drained by ", drain.actor(), ": ",
                      Printable(drain.reason().substr(0, kLongest)));
}

}  // namespace allstop::head
