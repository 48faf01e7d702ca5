#include "head/etcd/client.h"

#include <future>

#include "absl/time/clock.h"
#include "common/os/background.h"
#include "common/os/system.h"

namespace allstop::etcd {
namespace {

constexpr absl::Duration kPauseBetweenRounds = absl::Milliseconds(100);
constexpr absl::Duration kNetworkTimeout = absl::Seconds(5);
// By default etcd takes 128 operations in a transaction.
constexpr int64_t kMostRanges = 120;

// etcd gives its own timeouts as UNKNOWN or UNAVAILABLE.
bool AnotherMemberMayDo(const absl::Status& status) {
  return rpc::IsUnreachable(status) || absl::IsUnknown(status);
}

}  // namespace

Client& Client::Start(Settings settings) {
  auto* client = new Client(std::move(settings));
  client->StartLoop().IgnoreError();  // Each call tries again.
  return *client;
}

absl::Status Client::StartLoop() {
  const std::lock_guard lock(start_mutex_);
  started_ = started_ || StartThread([this] { loop_.Run(); });
  return started_ ? absl::OkStatus() : absl::UnavailableError("cannot start a thread");
}

// The files are read for each connection, so that they can be renewed under a running head.
absl::StatusOr<rpc::Channel> Client::ChannelTo(size_t member) {
  if (!channels_.contains(member)) {
    ASSIGN_OR_RETURN(const TlsMaterial tls, settings_.LoadTls());
    const rpc::Dialer dialer = settings_.tls ? rpc::Dialer(runtime_, tls) : rpc::Dialer(runtime_);
    channels_.emplace(
        member, dialer.Dial({settings_.endpoints[member], "", kNetworkTimeout, kNetworkTimeout}));
  }
  return channels_.at(member);
}

absl::Status Client::CallMember(size_t member, const Message& request, Message& response,
                                absl::Duration timeout) {
  RETURN_IF_ERROR(StartLoop());
  const auto outcome = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> result = outcome->get_future();
  loop_.Post([&, outcome] {
    const absl::StatusOr<rpc::Channel> channel = ChannelTo(member);
    if (!channel.ok()) return outcome->set_value(channel.status());
    // The first response ends the call, also where the method is a stream.
    const auto call = std::make_shared<std::unique_ptr<rpc::ClientCall>>();
    const auto end = [this, member, call, outcome](const absl::Status& status) {
      call->reset();
      if (AnotherMemberMayDo(status)) channels_.erase(member);
      outcome->set_value(status);
    };
    *call = channel->Start(
        request, response, timeout,
        [&response, end](Message& received) {
          response.GetReflection()->Swap(&response, &received);
          end(absl::OkStatus());
        },
        [end](const absl::Status& status) {
          end(status.ok() ? absl::UnavailableError("it sent no response") : status);
        });
  });
  return Annotate(result.get(), "etcd at " + settings_.endpoints[member]);
}

absl::Status Client::CallAny(const Message& request, Message& response, absl::Duration patience) {
  const BootTime deadline = BootNow() + patience;
  const size_t members = settings_.endpoints.size();
  // Short at first, to get past a member that hangs well within the leader's lease.
  for (absl::Duration timeout = settings_.leader_lease / 7;; timeout *= 1.5) {
    const size_t first = preferred_;
    for (size_t i = 0; i < members; ++i) {
      size_t member = (first + i) % members;
      absl::Status status =
          CallMember(member, request, response, std::min(timeout, deadline - BootNow()));
      if (!AnotherMemberMayDo(status)) return status;
      preferred_.compare_exchange_strong(member, (member + 1) % members);
      if (BootNow() + kPauseBetweenRounds >= deadline) {
        return absl::UnavailableError(status.message());
      }
    }
    absl::SleepFor(kPauseBetweenRounds);
  }
}

// An etcd that is over its quota may refuse even a transaction that only reads, so a single range
// is asked for by itself.
absl::StatusOr<pb::TxnResponse> Client::ReadRanges(const pb::TxnRequest& reads,
                                                   absl::Duration patience) {
  if (reads.success_size() > 1) return Call<pb::TxnResponse>(reads, patience);
  pb::TxnResponse response;
  pb::RangeResponse& only = *response.add_responses()->mutable_range();
  RETURN_IF_ERROR(CallAny(reads.success(0).range(), only, patience));
  *response.mutable_header() = only.header();
  return response;
}

absl::Status Client::Scan(std::deque<KeyRange> ranges, int64_t page_size, absl::Duration patience,
                          const std::function<bool(pb::KeyValue&)>& visit) {
  for (int64_t revision = 0; !ranges.empty();) {
    pb::TxnRequest reads;
    for (const KeyRange& range : ranges) {
      if (reads.success_size() == std::min(page_size, kMostRanges)) break;
      pb::RangeRequest& read = *reads.add_success()->mutable_range();
      read.set_key(range.begin);
      read.set_range_end(range.end);
      read.set_limit(page_size);
      read.set_revision(revision);
    }
    absl::StatusOr<pb::TxnResponse> response = ReadRanges(reads, patience);
    // A page is limited by its number of keys, and a message by its size.
    if (absl::IsResourceExhausted(response.status()) && page_size > 1) {
      page_size = (page_size + 7) / 8;
      continue;
    }
    RETURN_IF_ERROR(response.status());
    if (response->responses_size() != reads.success_size()) {
      return absl::UnavailableError("etcd has not answered each read of a transaction");
    }
    for (pb::ResponseOp& answer : *response->mutable_responses()) {
      for (pb::KeyValue& entry : *answer.mutable_range()->mutable_kvs()) {
        ranges.front().begin = entry.key() + '\0';
        if (!visit(entry)) return absl::OkStatus();
      }
      if (answer.range().more()) break;
      ranges.pop_front();
    }
    if (revision == 0) revision = response->header().revision();
    page_size = std::min(2 * page_size, kLargestPage);
  }
  return absl::OkStatus();
}

absl::StatusOr<Records> Client::ReadAll(const std::string& prefix, absl::Duration patience) {
  Records records;
  RETURN_IF_ERROR(Scan({KeyRange::Below(prefix)}, kLargestPage, patience, [&](pb::KeyValue& entry) {
    records.emplace_hint(records.end(), entry.key().substr(prefix.size()),
                         std::move(*entry.mutable_value()));
    return true;
  }));
  return records;
}

}  // namespace allstop::etcd
