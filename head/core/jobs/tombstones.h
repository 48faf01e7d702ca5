#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/model/history.h"
#include "common/model/journal.h"
#include "common/model/records.h"

namespace allstop::head {

inline constexpr char kTombstonePrefix[] = "tombstone/";

// The cancels of ids that had no job. A cancel is sticky, so such a job must never start. An
// admin's tombstone is for any job of that id. A user's is only for that user's own, and each user
// has a limited number. The others can grow without bound, so they are written to the history, and
// are in memory only for ids that JobTable::Knows.
class Tombstones {
 public:
  absl::Status Load(const Records& records);

  // The cancel that applies to a job of that owner, or null. Without an owner, an admin's.
  const wire::Cancel* For(const std::string& job_id, const std::string& owner = "") const;

  // Fails if the user may not add so many at the moment.
  absl::Status CheckMayAdd(const Journal& journal, const std::string& user, size_t ids);

  // The id must be known to have no job. With a `user`, it may push out that user's oldest. Returns
  // whether it is new.
  bool Add(Journal& journal, const std::string& job_id, const wire::Cancel& cancel,
           const std::string& user = "");

  // Takes in a tombstone that a look-up has found in the history.
  void Recall(const std::string& job_id, const wire::Cancel& cancel);
  // Lets go of those that the history has, unless they are pinned.
  void DropUnneeded(const Journal& journal, const LookUps& look_ups);

 private:
  struct User {
    // Oldest first.
    std::deque<std::string> job_ids;
    // How many the user has added since the store last caught up, and the revision of the last.
    size_t unstored = 0;
    Revision revision = 0;
  };

  // By job id, or for a user's cancel by "ID/USER".
  std::map<std::string, wire::Cancel> cancels_;
  std::map<std::string, User> users_;
  // Those of `cancels_` that belong in the history, with the revisions that put them there.
  std::map<std::string, Revision> in_history_;
};

}  // namespace allstop::head
