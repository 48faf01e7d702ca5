#include "head/core/shared/epochs.h"

namespace allstop::head {
namespace {

// This is more elections than any backup can have missed. Without a limit, one agent that claims a
// huge epoch could use up the numbers.
constexpr int64_t kLongestStep = 100'000'000;

void RaiseEpoch(SharedState& state, int64_t epoch) {
  state.earlier_epoch = ShownEpoch(state);
  state.record.Edit(state.journal).set_epoch(epoch);
  state.epoch_revision = state.journal.latest();
}

}  // namespace

void BeginTerm(SharedState& state, const std::string& head_name, absl::Duration overlap) {
  for (auto& [name, node] : state.nodes) node.last_heard = state.now() + overlap;
  RaiseEpoch(state, state.record->epoch() + 1);
  AddEvent(state, {.kind = v1::Event::HEAD_ELECTED,
                   .detail = absl::StrCat(head_name, ", with the epoch ", state.record->epoch())});
}

int64_t ShownEpoch(const SharedState& state) {
  return state.journal.Stored(state.epoch_revision) ? state.record->epoch() : state.earlier_epoch;
}

absl::Status CatchUpWith(SharedState& state, const wire::Hello& hello) {
  if (hello.store_id() != state.record->store_id() || hello.epoch() <= ShownEpoch(state)) {
    return absl::OkStatus();
  }
  const int64_t own = state.record->epoch();
  if (hello.epoch() > own && hello.epoch() - own < kLongestStep) {
    RaiseEpoch(state, hello.epoch() + 1);
  }
  return absl::UnavailableError(absl::StrCat("the agent has followed the epoch ", hello.epoch(),
                                             ", and this head has ", ShownEpoch(state)));
}

}  // namespace allstop::head
