#include "head/core/history/mover.h"

#include "common/base/printable.h"
#include "common/model/history.h"
#include "common/model/outcome.h"
#include "head/core/jobs/allowances.h"
#include "head/core/jobs/job.h"

namespace allstop::head {
namespace {

constexpr char kBulkyPrefix[] = "bulky/";

// Most jobs are asked about just after their end, which should take no look-up.
constexpr absl::Duration kStay = absl::Milliseconds(500);
// In one batch.
constexpr size_t kMostRecords = 2500;
constexpr size_t kMostBytes = size_t{4} << 20;

// The jobs that an agent still has although they count as gone. The head needs them in order to
// tell the agent what it knows.
std::set<std::string> JobsThatAgentsKeep(const JobState& state) {
  std::set<std::string> ids;
  for (const auto& [name, node] : state.nodes) {
    for (const auto& [id, leftover] : node.leftovers) ids.insert(id);
  }
  return ids;
}

}  // namespace

absl::Status Mover::Load(const Records& records) {
  for (const auto& [id, job] : state_.jobs.finished()) due_.emplace_back(state_.now() + kStay, id);
  return ForEachRecord<wire::BulkyJobRecord>(records, kBulkyPrefix, [&](const auto& bulk) {
    state_.allowances.Note(bulk);
    return true;
  });
}

void Mover::Tick() {
  for (std::string& id : state_.jobs.SetAsideEnded())
    due_.emplace_back(state_.now() + kStay, std::move(id));
  if (state_.journal.Stored(batch_revision_)) MoveSome();
  DropUnneeded();
}

void Mover::Move(Job& job) {
  ALLSTOP_CHECK(job.ended());
  Journal& journal = state_.journal;
  if (!job.moved_revision) {
    for (auto& [node, part] : job.parts) part.record.Erase(journal);
  }
  job.record.Erase(journal);
  journal.Put(HistoryKey(job.id()), HistoryOf(job));

  const std::string index_key = EndTimeKey(FromProto(job.record->job().end_time()), job.id());
  if (job.record->job().expired()) {
    journal.Delete(index_key);
  } else {
    journal.PutLater(index_key, [] { return ""; });
  }
  if (const std::optional<wire::BulkyJobRecord> bulk = BulkOf(*job.record)) {
    journal.Put(kBulkyPrefix + job.id(), *bulk);
  } else if (job.moved_revision) {
    journal.Delete(kBulkyPrefix + job.id());
  }
  job.moved_revision = journal.latest();
  moved_.insert(job.id());
}

absl::Status Mover::Recall(const std::string& id, const std::string& value) {
  if (state_.jobs.InMemory(id) != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const wire::HistoryRecord history, ParseHistory(id, value));
  if (history.has_job()) {
    state_.jobs.Add(JobIn(history), value.size());
    moved_.insert(id);
  } else {
    state_.tombstones.Recall(id, history.tombstone());
  }
  return absl::OkStatus();
}

void Mover::MoveSome() {
  size_t records = 0;
  size_t bytes = 0;
  for (; !due_.empty() && due_.front().first <= state_.now(); due_.pop_front()) {
    if (records >= kMostRecords || bytes >= kMostBytes) return;
    // A job that has been trimmed meanwhile was moved then.
    const Job* found = state_.jobs.InMemory(due_.front().second);
    if (found == nullptr || found->moved_revision) continue;
    if (!state_.journal.Stored(found->start_revision)) return;
    Job& job = state_.jobs.at(found->id());
    records += 3 + job.parts.size();
    bytes += job.record->ByteSizeLong();
    Move(job);
    batch_revision_ = state_.journal.latest();
  }
}

void Mover::DropUnneeded() {
  const LookUps& look_ups = state_.jobs.look_ups();
  state_.tombstones.DropUnneeded(state_.journal, look_ups);
  if (moved_.empty()) return;
  const std::set<std::string> kept = JobsThatAgentsKeep(state_);
  std::erase_if(moved_, [&](const std::string& id) {
    const bool needed = look_ups.IsPinned(id) || kept.contains(id) ||
                        !state_.journal.Stored(*state_.jobs.at(id).moved_revision);
    if (!needed) state_.jobs.Drop(id);
    return !needed;
  });
}

absl::StatusOr<wire::HistoryRecord> ParseHistory(const std::string& id, const std::string& value) {
  wire::HistoryRecord history;
  RETURN_IF_ERROR(ParseRecord(HistoryKey(id), value, history));
  const v1::Job& job = history.job().job();
  if (history.has_job() ? job.id() == id && IsFinal(job.state()) : history.has_tombstone())
    return history;
  return absl::DataLossError(
      absl::StrCat("the stored record ", Quote(HistoryKey(id)), " is damaged"));
}

wire::HistoryRecord HistoryOf(const Job& job) {
  wire::HistoryRecord history;
  *history.mutable_job() = *job.record;
  for (const auto& [node, part] : job.parts) *history.add_parts() = *part.record;
  return history;
}

Job JobIn(const wire::HistoryRecord& history) {
  Job job(history.job());
  for (const wire::PartRecord& part : history.parts())
    job.parts.try_emplace(part.part().node(), part);
  job.moved_revision = 0;
  return job;
}

}  // namespace allstop::head
