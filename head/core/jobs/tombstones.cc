#include "head/core/jobs/tombstones.h"

#include "common/base/find.h"
#include "common/model/history.h"

namespace allstop::head {
namespace {

constexpr size_t kTombstonesPerUser = 1000;
// Each is a write, and an unlimited number would delay everyone's answers.
constexpr size_t kMostUnstoredTombstones = 5 * kTombstonesPerUser;

std::string TombstoneName(const std::string& job_id, const std::string& owner) {
  return owner.empty() ? job_id : absl::StrCat(job_id, "/", owner);
}

}  // namespace

absl::Status Tombstones::Load(const Records& records) {
  return ForEachRecord<wire::TombstoneRecord>(records, kTombstonePrefix, [&](const auto& record) {
    cancels_[TombstoneName(record.job_id(), record.owner())] = record.cancel();
    if (!record.owner().empty()) users_[record.owner()].job_ids.push_back(record.job_id());
    return true;
  });
}

const wire::Cancel* Tombstones::For(const std::string& job_id, const std::string& owner) const {
  const wire::Cancel* general = Find(cancels_, job_id);
  return general != nullptr ? general : Find(cancels_, TombstoneName(job_id, owner));
}

absl::Status Tombstones::CheckMayAdd(const Journal& journal, const std::string& user, size_t ids) {
  if (ids > kTombstonesPerUser) {
    return Invalid("a user can cancel at most ", kTombstonesPerUser, " unknown ids in one request");
  }
  User& share = users_[user];
  if (journal.Stored(share.revision)) share.unstored = 0;
  if (share.unstored + ids <= kMostUnstoredTombstones) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "this caller's earlier cancels of unknown ids are not stored yet; slow down");
}

bool Tombstones::Add(Journal& journal, const std::string& job_id, const wire::Cancel& cancel,
                     const std::string& user) {
  const std::string name = TombstoneName(job_id, user);
  if (!cancels_.emplace(name, cancel).second) return false;
  if (user.empty()) {
    wire::HistoryRecord history;
    *history.mutable_tombstone() = cancel;
    journal.Put(HistoryKey(job_id), history);
    in_history_[job_id] = journal.latest();
    return true;
  }

  wire::TombstoneRecord record;
  record.set_job_id(job_id);
  *record.mutable_cancel() = cancel;
  record.set_owner(user);
  journal.Put(kTombstonePrefix + name, record);

  User& share = users_[user];
  std::deque<std::string>& ids = share.job_ids;
  for (ids.push_back(job_id); ids.size() > kTombstonesPerUser; ids.pop_front()) {
    cancels_.erase(TombstoneName(ids.front(), user));
    journal.Delete(kTombstonePrefix + TombstoneName(ids.front(), user));
  }
  ++share.unstored;
  share.revision = journal.latest();
  return true;
}

void Tombstones::Recall(const std::string& job_id, const wire::Cancel& cancel) {
  if (cancels_.emplace(job_id, cancel).second) in_history_[job_id] = 0;
}

void Tombstones::DropUnneeded(const Journal& journal, const LookUps& look_ups) {
  std::erase_if(in_history_, [&](const auto& entry) {
    const auto& [id, revision] = entry;
    return journal.Stored(revision) && !look_ups.IsPinned(id) && cancels_.erase(id) > 0;
  });
}

}  // namespace allstop::head
