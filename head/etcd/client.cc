#include "head/etcd/client.h"

#include <future>

#include "absl/time/clock.h"
#include "common/os/background.h"
#include "common/os/system.h"

namespace allstop::etcd {
namespace {

constexpr absl::Duration kPauseBetweenRounds = absl::Milliseconds(100);
constexpr absl::Duration kNetworkTimeout = absl::Seconds(5);
constexpr int64_t kPageSize = 4096;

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

absl::StatusOr<Records> Client::ReadAll(const std::string& prefix, absl::Duration patience) {
  pb::RangeRequest request;
  request.set_key(prefix);
  request.set_range_end(EndOfPrefix(prefix));
  request.set_limit(kPageSize);
  for (Records records;;) {
    absl::StatusOr<pb::RangeResponse> page = Call<pb::RangeResponse>(request, patience);
    // A page is limited by its number of keys, and a message by its size.
    const bool too_large = absl::IsResourceExhausted(page.status());
    if (too_large && request.limit() > 1) {
      request.set_limit((request.limit() + 7) / 8);
      continue;
    }
    RETURN_IF_ERROR(page.status());
    for (pb::KeyValue& entry : *page->mutable_kvs()) {
      request.set_key(entry.key() + '\0');
      records.emplace_hint(records.end(), entry.key().substr(prefix.size()),
                           std::move(*entry.mutable_value()));
    }
    if (!page->more()) return records;
    if (request.revision() == 0) request.set_revision(page->header().revision());
    request.set_limit(std::min(2 * request.limit(), kPageSize));
  }
}

}  // namespace allstop::etcd
