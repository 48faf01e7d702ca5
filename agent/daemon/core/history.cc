#include "agent/daemon/core/history.h"

#include <utility>

#include "agent/daemon/core/records.h"
#include "agent/daemon/core/views.h"
#include "common/model/outcome.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kRetirementInterval = absl::Milliseconds(500);
// While more are waiting, as in a store of format 1.
constexpr absl::Duration kBacklogInterval = absl::Milliseconds(50);
// A start or a cancel may have to wait for this write.
constexpr size_t kMostParts = 256;
constexpr size_t kMostBytes = size_t{1} << 20;

void MoveToHistory(State& state, Part& part) {
  state.journal.Put(HistoryKey(part.id()), *part.record);
  if (!part.record->expired()) {
    const absl::Time gone_time = FromProto(part.report().receipt().gone_time());
    state.journal.PutLater(EndTimeKey(gone_time, part.id()), [] { return std::string(); });
  }
  part.record.Erase(state.journal);
  part.history_revision = part.record.revision();
}

void Shrink(wire::AgentPartRecord& record) {
  record.set_expired(true);
  record.mutable_report()->clear_job();
  const v1::Receipt& whole = record.report().receipt();
  v1::Receipt receipt;
  *receipt.mutable_gone_time() = whole.gone_time();
  if (whole.has_exit_code()) receipt.set_exit_code(whole.exit_code());
  receipt.set_ended_by_itself(whole.ended_by_itself());
  AddCheck(receipt, "record", v1::Check::GONE, "the part was gone; its receipt has expired");
  *record.mutable_report()->mutable_receipt() = receipt;
}

}  // namespace

void Pin(State& state, const std::string& job_id) {
  state.look_ups.Pin(job_id, state.parts.contains(job_id));
}

void OnHistoryRead(State& state, const absl::StatusOr<Page>& page) {
  const auto use = [&](const std::string& id, const std::string& value) {
    if (state.parts.contains(id)) return absl::OkStatus();
    wire::AgentPartRecord record;
    RETURN_IF_ERROR(ParseRecord(HistoryKey(id), value, record));
    Part& part = InsertPart(state, std::move(record));
    part.history_revision = part.record.revision();
    return absl::OkStatus();
  };
  state.look_ups.OnRead(page, state.clock.now(), use);
}

BootTime RetireParts(State& state) {
  // The history stays empty until the agent has followed a head, which orders.cc relies on.
  if (state.parts.size() == state.active.size() || state.record->store_id().empty()) return kNever;
  if (state.now.boot < state.next_retirement) return state.next_retirement;
  const bool may_write = state.journal.idle();
  size_t moved = 0;
  size_t bytes = 0;
  auto next = state.parts.begin();
  while (next != state.parts.end() && moved < kMostParts && bytes < kMostBytes) {
    auto& [id, part] = *next;
    const bool finished = IsFinished(state, part);
    if (finished && part.in_history() && !state.look_ups.IsPinned(id)) {
      next = state.parts.erase(next);
      continue;
    }
    if (finished && !part.in_history() && may_write) {
      MoveToHistory(state, part);
      ++moved;
      bytes += part.record->ByteSizeLong();
    }
    ++next;
  }
  state.next_retirement =
      state.now.boot + (next == state.parts.end() ? kRetirementInterval : kBacklogInterval);
  return state.next_retirement;
}

void ExpirePart(State& state, const std::string& end_time_key) {
  Part& part = state.parts.at(IdInKey(end_time_key));
  if (!IsFinished(state, part)) return;
  state.journal.Delete(end_time_key);
  Shrink(Edit(state, part));
  MoveToHistory(state, part);
}

}  // namespace allstop::agent
