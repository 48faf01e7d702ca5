#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/records.h"

namespace allstop {

// Counts changes. Everything up to a revision is stored together or not at all.
using Revision = int64_t;

// A core's view of its store: what has changed, and how much of that is durable. It does no I/O.
// One write is under way at a time, so changes that arrive meanwhile share the next one. What a
// write fails to store is kept and tried again.
class Journal {
 public:
  // Gives the value to store, or nothing if the key is to be deleted.
  using Serializer = std::function<std::optional<std::string>()>;

  // For a record that is written once. One that stays in memory and changes is a Stored.
  void Put(const std::string& key, const Message& value);
  // Calls `serialize` when the next write starts, unless the key is changed again before.
  void PutLater(const std::string& key, Serializer serialize);
  // The same, but it causes no write and has no revision: it goes with whichever write comes next.
  void PutLazily(const std::string& key, Serializer serialize);
  void Delete(const std::string& key);

  // The revision that covers every change so far.
  Revision latest() const { return latest_; }

  bool Stored(Revision revision) const { return revision <= stored_; }

  // Stored, or not worth waiting for because the store is failing.
  bool Settled(Revision revision) const { return Stored(revision) || !error_.ok(); }

  // Set from a write that fails or takes too long, until one succeeds.
  const absl::Status& error() const { return error_; }

  bool idle() const { return Stored(latest_); }

  // Keeps the coming changes back until `end`, since more will follow, and one write is quicker
  // than two. Changes that are waiting already are not delayed.
  void Linger(AwakeTime end);
  void StopLingering() { linger_end_ = -kNever; }
  // How long until TakeWrite has to be called for that reason.
  absl::Duration LingerLeft(AwakeTime now) const;

  // The next write to start, if it is time for one. The caller answers with OnWritten.
  std::optional<Changes> TakeWrite(AwakeTime now);
  void OnWritten(const absl::Status& status, AwakeTime now);

 private:
  struct Write {
    Changes changes;
    Revision revision = 0;
    AwakeTime started;
  };

  std::map<std::string, Serializer> waiting_;
  // Each is newer than what waits under the same key.
  std::map<std::string, Serializer> lazy_;
  std::optional<Write> under_way_;
  Revision latest_ = 0;
  Revision stored_ = 0;
  AwakeTime retry_at_;
  AwakeTime linger_end_ = -kNever;
  absl::Status error_;
};

// Parses a stored value, or says which key is damaged.
absl::Status ParseRecord(const std::string& key, const std::string& value, Message& record);

// Calls `use` with each record whose key starts with `prefix`. It returns false for a record that
// refers to a missing one.
template <typename Record, typename Use>
absl::Status ForEachRecord(const Records& records, const std::string& prefix, Use use) {
  for (auto entry = records.lower_bound(prefix);
       entry != records.end() && entry->first.starts_with(prefix); ++entry) {
    Record record;
    RETURN_IF_ERROR(ParseRecord(entry->first, entry->second, record));
    if (!use(record)) {
      return absl::DataLossError(
          absl::StrCat("the stored record ", entry->first, " refers to one that is missing"));
    }
  }
  return absl::OkStatus();
}

}  // namespace allstop
