#include "agent/daemon/core/second_looks.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "agent/daemon/core/records.h"
#include "agent/daemon/core/strays.h"
#include "agent/daemon/core/views.h"
#include "common/model/holders.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/second_look.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kLongestPause = absl::Minutes(1);

void AddSuspects(const Part& part, wire::StrayOrder& order) {
  for (const v1::Holder& stray : part.report().receipt().strays()) {
    if (stray.suspect() && std::ranges::count(order.suspect_pids(), stray.pid()) == 0) {
      order.add_suspect_pids(stray.pid());
    }
  }
}

void Clear(wire::AgentPartRecord& record) {
  record.clear_second_look();
  record.mutable_report()->clear_second_look();
}

void Pass(State& state, Part& part) {
  Clear(Edit(state, part));
  part.look = {};
  Announce(state, part);
}

// Why the strays may not all have been seen, or empty.
std::string DoubtIn(const absl::StatusOr<wire::HelperResponse>& answer) {
  if (!answer.ok()) return MessageOf(answer.status());
  if (answer->has_strays()) return answer->strays().doubt();
  return "the GPUs were not looked at: " + answer->check().detail();
}

}  // namespace

void OweSecondLook(State& state, Part& part, const wire::KeeperStatus& status) {
  if (!part.record->has_second_look() && !status.has_second_look()) return;
  wire::AgentPartRecord& record = Edit(state, part);
  // That of an earlier generation reaches further back.
  if (!record.has_second_look()) *record.mutable_second_look() = status.second_look();
  if (status.used_sudo()) record.mutable_second_look()->set_used_sudo(true);
  AddSuspects(part, *record.mutable_second_look()->mutable_strays());
  record.mutable_report()->mutable_second_look();
  ActivateSecondLook(state, part);
}

void ActivateSecondLook(State& state, const Part& part) {
  if (IsSecondLookDue(part)) state.active.insert(part.id());
}

void AdvanceSecondLook(State& state, Part& part) {
  const v1::FallbackPolicy& policy = state.lease.policy();
  // Nothing that was on a GPU outlasts a reboot.
  if (part.record->boot_id() != state.settings.boot_id ||
      policy.strays() == v1::FallbackPolicy::NAME) {
    return Pass(state, part);
  }
  if (state.now.boot < part.look.next_at || !part.record->has_second_look()) return;
  part.look.first_at = std::min(part.look.first_at, state.now.boot);
  part.look.last_at = state.now.boot;
  part.look.next_at = kNever;
  wire::HelperRequest& request =
      state.effects.second_looks.emplace_back(part.record->second_look());
  request.set_gpu_watcher(GpuWatcherName(state));
  *request.mutable_strays()->mutable_allowed() = policy.allowed_strays();
  AddSuspects(part, *request.mutable_strays());
}

void OnSecondLook(State& state, const std::string& job_id,
                  const absl::StatusOr<wire::HelperResponse>& answer) {
  Part* part = Find(state.parts, job_id);
  if (part == nullptr || !IsSecondLookDue(*part) || part->look.next_at != kNever) return;
  const BootTime now = state.now.boot;
  // Looks take a twentieth of the time at most.
  part->look.next_at =
      now + std::clamp(20 * (now - part->look.last_at), kTimeToFollow, kLongestPause);

  wire::PartReport report = part->report();
  Repeated<v1::Holder>& strays = *report.mutable_receipt()->mutable_strays();
  std::string doubt = DoubtIn(answer);
  UpdateStrays(strays, HoldersIn(answer.value_or(wire::HelperResponse()).strays()),
               [&](const v1::Holder& known) { return !doubt.empty() && known.suspect(); });
  if (!strays.empty() && strays[0].suspect()) doubt = DescribeSuspect(strays[0]);
  if (!doubt.empty() && now - part->look.first_at < kTimeToFollow) {
    part->look.next_at = part->look.first_at + kTimeToFollow;
    return;
  }
  *report.mutable_second_look() = DoubtfulLook(doubt);
  if (Same(report, part->report())) return;
  *Edit(state, *part).mutable_report() = std::move(report);
  NoteSuspectsLeft(state, *part);
  doubt.empty() ? Pass(state, *part) : Announce(state, *part);
}

void ForgoSecondLook(State& state, Part& part) {
  if (!part.report().has_second_look()) return;
  wire::AgentPartRecord& record = Edit(state, part);
  if (IsSecondLookDue(part)) {
    AddCheck(*record.mutable_report()->mutable_receipt(), kAttestationCheck, v1::Check::GONE,
             "the head counts the part as gone");
  }
  Clear(record);
}

}  // namespace allstop::agent
