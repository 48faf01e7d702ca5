#include "agent/daemon/core/label_cancels.h"

#include <algorithm>

#include "agent/daemon/core/records.h"
#include "common/base/protos.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/requests.h"

namespace allstop::agent {
namespace {

// Each owner has a share of its own, so that no user can use up the room of the others.
constexpr size_t kLabelCancelBytesPerOwner = size_t{256} << 10;

}  // namespace

absl::Status KeepLabelCancel(State& state, const wire::LabelCancel& cancel) {
  if (cancel.selector().empty()) return Invalid("the cancel has no labels");
  RETURN_IF_ERROR(CheckLabels(cancel.selector()));
  RETURN_IF_ERROR(CheckStopPolicy(cancel.cancel().policy()).status());
  bool covered = false;
  size_t bytes = 0;
  for (const wire::LabelCancel& kept : state.record->label_cancels()) {
    if (kept.owner() != cancel.owner()) continue;
    covered = covered || MatchesLabels(cancel.selector(), kept.selector());
    bytes += kept.ByteSizeLong();
  }
  if (!covered && bytes >= kLabelCancelBytesPerOwner) {
    return absl::ResourceExhaustedError("too many cancels by label are waiting for the head");
  }
  if (!covered) *EditAgentRecord(state).add_label_cancels() = cancel;
  state.label_cancel_time = state.now.boot;
  state.link.HeartbeatSoon();
  return absl::OkStatus();
}

bool Matches(const wire::LabelCancel& cancel, const wire::PartOrder& order) {
  const wire::JobHeader& job = order.start().job();
  return order.has_start() && MatchesLabels(job.spec().labels(), cancel.selector()) &&
         (cancel.owner().empty() || cancel.owner() == job.owner());
}

const wire::Cancel* LabelCancelFor(const State& state, const wire::PartOrder& order) {
  for (const wire::LabelCancel& kept : state.record->label_cancels()) {
    if (Matches(kept, order)) return &kept.cancel();
  }
  return nullptr;
}

void ForgetLabelCancels(State& state, BootTime echo) {
  if (!state.record->label_cancels().empty() && echo >= state.label_cancel_time) {
    EditAgentRecord(state).clear_label_cancels();
  }
}

}  // namespace allstop::agent
