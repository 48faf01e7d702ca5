#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "common/rpc/client.h"
#include "common/store/etcd_settings.h"
#include "common/store/store.h"
#include "etcd.pb.h"

namespace allstop::etcd {

namespace pb = etcdserverpb;

// Calls to an etcd cluster. They block, and any thread may make them. A client has threads of its
// own, and lives until the process exits.
class Client {
 public:
  static Client& Start(Settings settings);

  const Settings& settings() const { return settings_; }

  // Tries one member after another, until one answers or `patience` is used up. So a request may
  // take effect twice, or after this has returned an error.
  template <typename Response>
  absl::StatusOr<Response> Call(const Message& request, absl::Duration patience) {
    Response response;
    RETURN_IF_ERROR(CallAny(request, response, patience));
    return response;
  }

  // One attempt. `member` is an index into the endpoints.
  absl::Status CallMember(size_t member, const Message& request, Message& response,
                          absl::Duration timeout);

  // Calls `visit` with the keys in `ranges`, as of one revision, until it returns false. The first
  // request is for `page_size` keys, and later ones for more. `patience` is for each request.
  absl::Status Scan(std::deque<KeyRange> ranges, int64_t page_size, absl::Duration patience,
                    const std::function<bool(pb::KeyValue&)>& visit);
  static constexpr int64_t kLargestPage = 4096;

  // All keys that begin with `prefix`, without it.
  absl::StatusOr<Records> ReadAll(const std::string& prefix, absl::Duration patience);

 private:
  explicit Client(Settings settings)
      : settings_(std::move(settings)), runtime_(rpc::Runtime::Start(loop_)) {}

  absl::Status StartLoop();
  absl::Status CallAny(const Message& request, Message& response, absl::Duration patience);
  absl::StatusOr<pb::TxnResponse> ReadRanges(const pb::TxnRequest& reads, absl::Duration patience);
  absl::StatusOr<rpc::Channel> ChannelTo(size_t member);

  const Settings settings_;
  EventLoop loop_;
  rpc::Runtime& runtime_;
  std::mutex start_mutex_;
  bool started_ = false;
  // Belongs to the loop's thread.
  std::map<size_t, rpc::Channel> channels_;
  // The member to try first.
  std::atomic<size_t> preferred_ = 0;
};

inline pb::RequestOp Put(std::string key, std::string value) {
  pb::RequestOp operation;
  operation.mutable_put()->set_key(std::move(key));
  operation.mutable_put()->set_value(std::move(value));
  return operation;
}

}  // namespace allstop::etcd
