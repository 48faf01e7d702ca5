#include "head/etcd/election.h"

#include "common/base/printable.h"
#include "common/os/system.h"

namespace allstop::etcd {
namespace {

std::string LeaderKey(const Client& client) { return client.settings().prefix + "leader"; }
std::string AuthorityKey(const Client& client) { return client.settings().prefix + "authority"; }
std::string SequenceKey(const Client& client) { return client.settings().prefix + "sequence"; }

// etcd compares values as text.
std::string SequenceValue(int64_t sequence) {
  return absl::StrCat(absl::Dec(sequence, absl::kZeroPad20));
}

absl::Duration Patience(const Client& client) { return client.settings().leader_lease / 2; }

// The lease counts from when etcd hears of it, which is later. A tenth is for clocks that drift.
BootTime EndOfTerm(const Client& client, BootTime asked_at) {
  return asked_at + client.settings().leader_lease * 0.9;
}

absl::Status Deposed() { return absl::AbortedError("etcd has ended this head's term as leader"); }

// In the revision 0, the key does not exist.
void RequireMadeIn(const std::string& key, int64_t revision, pb::TxnRequest& request) {
  pb::Compare& compare = *request.add_compare();
  compare.set_key(key);
  compare.set_target(pb::Compare::CREATE);
  compare.set_create_revision(revision);
}

// Empty if there is no such key.
absl::StatusOr<pb::KeyValue> ReadKey(Client& client, const std::string& key,
                                     absl::Duration patience) {
  pb::RangeRequest request;
  request.set_key(key);
  ASSIGN_OR_RETURN(const auto response, client.Call<pb::RangeResponse>(request, patience));
  return response.kvs().empty() ? pb::KeyValue() : response.kvs(0);
}

}  // namespace

absl::Status AgreeOnAuthority(Client& client, const std::vector<std::string>& pins) {
  const std::string& pin = pins.back();
  const std::string key = AuthorityKey(client);
  ASSIGN_OR_RETURN(pb::KeyValue agreed, ReadKey(client, key, Patience(client)));
  if (agreed.create_revision() == 0) {
    pb::TxnRequest first;
    RequireMadeIn(key, 0, first);
    *first.add_success() = Put(key, pin);
    RETURN_IF_ERROR(client.Call<pb::TxnResponse>(first, Patience(client)).status());
    ASSIGN_OR_RETURN(agreed, ReadKey(client, key, Patience(client)));
  }
  if (agreed.value() == pin) return absl::OkStatus();
  if (std::ranges::count(pins, agreed.value()) > 0) return ReplaceAuthority(client, pin);
  return Refused("the heads at ", client.settings().prefix,
                 " in etcd have another CA; set this one ",
                 "up again with a copy of their `ca` directory, or give it a prefix of its own");
}

absl::Status ReplaceAuthority(Client& client, const std::string& pin) {
  pb::TxnRequest request;
  *request.add_success() = Put(AuthorityKey(client), pin);
  return client.Call<pb::TxnResponse>(request, Patience(client)).status();
}

absl::StatusOr<Candidate::Result> Candidate::Stand() {
  if (old_lease_ != 0) RETURN_IF_ERROR(Resign(client_, old_lease_));
  old_lease_ = 0;
  ASSIGN_OR_RETURN(pb::KeyValue leader, ReadKey(client_, LeaderKey(client_), Patience(client_)));
  if (leader.create_revision() != 0) return Result{Printable(leader.value())};

  const BootTime asked_at = BootNow();
  pb::LeaseGrantRequest grant;
  grant.set_ttl_seconds(absl::ToInt64Seconds(client_.settings().leader_lease));
  ASSIGN_OR_RETURN(const auto lease,
                   client_.Call<pb::LeaseGrantResponse>(grant, Patience(client_)));
  old_lease_ = lease.id();
  pb::TxnRequest claim;
  RequireMadeIn(LeaderKey(client_), 0, claim);
  (*claim.add_success() = Put(LeaderKey(client_), name_)).mutable_put()->set_lease(lease.id());
  *claim.add_success() = Put(SequenceKey(client_), SequenceValue(0));
  RETURN_IF_ERROR(client_.Call<pb::TxnResponse>(claim, Patience(client_)).status());

  // A repeat of the claim fails on its own first attempt, so only the key can tell who has won.
  ASSIGN_OR_RETURN(leader, ReadKey(client_, LeaderKey(client_), Patience(client_)));
  if (leader.lease() != lease.id()) return Result{Printable(leader.value())};
  old_lease_ = 0;
  return Result{name_, Term{lease.id(), leader.create_revision(), EndOfTerm(client_, asked_at)}};
}

absl::StatusOr<BootTime> Renew(Client& client, const Term& term) {
  const BootTime asked_at = BootNow();
  pb::LeaseKeepAliveRequest request;
  request.set_id(term.lease);
  ASSIGN_OR_RETURN(const auto response,
                   client.Call<pb::LeaseKeepAliveResponse>(request, term.end - asked_at));
  if (response.ttl_seconds() <= 0) return Deposed();
  // A member that wrongly takes itself for etcd's leader renews leases without asking the others.
  RETURN_IF_ERROR(Confirm(client, term, term.end - BootNow()));
  return EndOfTerm(client, asked_at);
}

absl::Status Confirm(Client& client, const Term& term, absl::Duration patience) {
  ASSIGN_OR_RETURN(const pb::KeyValue leader, ReadKey(client, LeaderKey(client), patience));
  return leader.create_revision() == term.revision ? absl::OkStatus() : Deposed();
}

absl::Status Resign(Client& client, int64_t lease) {
  pb::LeaseRevokeRequest request;
  request.set_id(lease);
  const absl::Status status =
      client.Call<pb::LeaseRevokeResponse>(request, Patience(client)).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status Transactions::Commit(pb::TxnRequest request, absl::Duration patience) {
  ++sequence_;
  RequireMadeIn(LeaderKey(client_), revision_, request);
  // Its own number passes too, so that a repeat succeeds.
  pb::Compare& not_overtaken = *request.add_compare();
  not_overtaken.set_key(SequenceKey(client_));
  not_overtaken.set_target(pb::Compare::VALUE);
  not_overtaken.set_result(pb::Compare::LESS);
  not_overtaken.set_value(SequenceValue(sequence_ + 1));
  *request.add_success() = Put(SequenceKey(client_), SequenceValue(sequence_));
  ASSIGN_OR_RETURN(const auto response, client_.Call<pb::TxnResponse>(request, patience));
  return response.succeeded() ? absl::OkStatus() : Deposed();
}

}  // namespace allstop::etcd
