#include "head/core/shared/state.h"

namespace allstop::head {

Node::Node(const wire::NodeRecord& stored)
    : record(kNodePrefix + stored.name(), stored,
             [](const wire::NodeRecord& node) { return !node.node_set().empty(); }) {}

void AddEvent(SharedState& state, const EventFields& fields) {
  state.events.Add(fields, state.wall, state.journal);
}

absl::Status CheckStoreWorks(const SharedState& state) {
  if (state.journal.error().ok()) return absl::OkStatus();
  return WithReason(absl::UnavailableError(
                        absl::StrCat("the head cannot write to its store, so nothing was changed: ",
                                     state.journal.error().message())),
                    reason::kStoreFailed);
}

}  // namespace allstop::head
