#include "agent/daemon/core/label_cancels.h"

#include <algorithm>

#include "agent/daemon/core/records.h"
#include "common/base/protos.h"
#include "common/model/job_selector.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

// Each owner has a share of its own, so that no user can use up the room of the others.
constexpr size_t kLabelCancelBytesPerOwner = size_t{256} << 10;

absl::StatusOr<JobSelector> SelectorOf(const wire::LabelCancel& cancel) {
  return JobSelector::Make(cancel.filter(), cancel.selector(),
                           FromProto(cancel.cancel().cause().time()));
}

// Whether `kept` is for every job that `cancel` is for.
bool Covers(const wire::LabelCancel& kept, const wire::LabelCancel& cancel) {
  if (!kept.has_filter()) return MatchesLabels(cancel.selector(), kept.selector());
  return Same(kept.filter(), cancel.filter()) && !kept.filter().has_older_than();
}

}  // namespace

absl::Status KeepLabelCancel(State& state, const wire::LabelCancel& cancel) {
  if (cancel.selector().empty() && !cancel.has_filter()) return Invalid("the cancel has no labels");
  RETURN_IF_ERROR(SelectorOf(cancel).status());
  RETURN_IF_ERROR(CheckStopPolicy(cancel.cancel().policy()).status());
  bool covered = false;
  size_t bytes = 0;
  for (const wire::LabelCancel& kept : state.record->label_cancels()) {
    if (kept.owner() != cancel.owner()) continue;
    covered = covered || Covers(kept, cancel);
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
  if (!order.has_start() || (!cancel.owner().empty() && cancel.owner() != job.owner()))
    return false;
  const absl::StatusOr<JobSelector> selector = SelectorOf(cancel);
  return selector.ok() && selector->Matches(job, v1::Job::RUNNING, [&](const auto& nodes) {
    return RunsOnAny(job.spec(), nodes);
  });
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
