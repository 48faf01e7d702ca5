// Who may write to the store: whoever has made the key `leader`, for as long as its etcd lease
// keeps that key alive. Everything here blocks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "head/etcd/client.h"

namespace allstop::etcd {

// One spell of leading.
struct Term {
  int64_t lease = 0;
  // In which the key was made. No other term has the same.
  int64_t revision = 0;
  // The lease cannot have run out before this, by this machine's clock.
  BootTime end;
};

// Heads of one cluster need one CA, or the first failover would lock everyone out. The first head
// leaves the pin of its own, and for any other this fails with FAILED_PRECONDITION. A head that
// has a new CA beside the agreed one, as the last of `pins`, leaves that pin instead.
absl::Status AgreeOnAuthority(Client& client, const std::vector<std::string>& pins);
absl::Status ReplaceAuthority(Client& client, const std::string& pin);

class Candidate {
 public:
  // `old_lease` is from a term that is no longer used, or 0. It is given up as soon as etcd allows.
  Candidate(Client& client, std::string name, int64_t old_lease = 0)
      : client_(client), name_(std::move(name)), old_lease_(old_lease) {}

  struct Result {
    // Empty if nobody leads.
    std::string leader;
    std::optional<Term> won;
  };

  // Takes the lead if nobody has it.
  absl::StatusOr<Result> Stand();

 private:
  Client& client_;
  const std::string name_;
  int64_t old_lease_;
};

// These two fail with ABORTED if the term is known to be over.

// Returns its new end.
absl::StatusOr<BootTime> Renew(Client& client, const Term& term);
// Succeeds only if a quorum agrees that the term goes on.
absl::Status Confirm(Client& client, const Term& term, absl::Duration patience);

// Lets another lead without delay.
absl::Status Resign(Client& client, int64_t lease);

// The transactions of one term. Each takes effect only while the term lasts, and never after a
// later one, however long it was under way. Not thread-safe.
class Transactions {
 public:
  Transactions(Client& client, const Term& term) : client_(client), revision_(term.revision) {}

  // It adds two comparisons and one operation. ABORTED if the term is over.
  absl::Status Commit(pb::TxnRequest request, absl::Duration patience);

 private:
  Client& client_;
  const int64_t revision_;
  int64_t sequence_ = 0;
};

}  // namespace allstop::etcd
