#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "common/base/protos.h"
#include "common/rpc/runtime.h"
#include "common/tls/identity.h"

namespace grpc {
class Channel;
class ChannelCredentials;
}  // namespace grpc

namespace allstop::rpc {

// The client's side of one call. Destroying it cancels the call, and no callback runs afterwards.
// A callback may do that itself.
class ClientCall {
 public:
  virtual ~ClientCall() = default;

  // For methods that take a stream of requests.
  virtual void Write(const Message& request) = 0;
};

struct Target {
  std::string address;
  // The name that the server's certificate must have. Empty for the host in the address.
  std::string server_name;
  // For TCP and TLS together.
  absl::Duration connect_timeout = absl::Seconds(3);
  // How long the network may leave a packet unacknowledged. A server that is merely slow still
  // acknowledges, so this finds partitions without dropping connections to a busy server.
  absl::Duration network_timeout = absl::Seconds(20);

  bool operator==(const Target&) const = default;
};

// Something that takes calls, which may outlive it.
class Callee {
 public:
  using Done = std::function<void(const absl::Status&)>;

  virtual ~Callee() = default;

  // Starts the method that takes `request`. Callbacks run on the loop, and `on_done` comes last.
  template <typename Response>
  [[nodiscard]] std::unique_ptr<ClientCall> Stream(const Message& request, absl::Duration timeout,
                                                   std::function<void(const Response&)> on_response,
                                                   const Done& on_done) const {
    return Start(
        request, Response::default_instance(), timeout,
        [on_response = std::move(on_response)](Message& response) {
          on_response(static_cast<const Response&>(response));
        },
        on_done);
  }

  template <typename Response>
  [[nodiscard]] std::unique_ptr<ClientCall> Unary(
      const Message& request, absl::Duration timeout,
      std::function<void(absl::StatusOr<Response>)> on_done) const {
    auto result = std::make_shared<absl::StatusOr<Response>>(
        absl::InternalError("the server sent no response"));
    return Start(
        request, Response::default_instance(), timeout,
        [result](Message& response) { *result = std::move(static_cast<Response&>(response)); },
        [result, on_done = std::move(on_done)](const absl::Status& status) {
          if (!status.ok()) *result = status;
          on_done(std::move(*result));
        });
  }

  // What those two are made of.
  virtual std::unique_ptr<ClientCall> Start(const Message& request,
                                            const Message& response_prototype,
                                            absl::Duration timeout,
                                            std::function<void(Message&)> on_response,
                                            Done on_done) const = 0;
};

// One connection, made on first use. After a failure, a new Channel tries again without delay.
class Channel : public Callee {
 public:
  std::unique_ptr<ClientCall> Start(const Message& request, const Message& response_prototype,
                                    absl::Duration timeout,
                                    std::function<void(Message&)> on_response,
                                    Done on_done) const override;

  // The connection could not be made, and gRPC is waiting before it tries again.
  bool failed() const;

 private:
  friend class Dialer;

  Channel(Runtime& runtime, std::shared_ptr<grpc::Channel> channel)
      : runtime_(&runtime), channel_(std::move(channel)) {}

  Runtime* runtime_;
  std::shared_ptr<grpc::Channel> channel_;
};

// Makes channels that present one certificate.
class Dialer {
 public:
  Dialer(Runtime& runtime, const TlsMaterial& tls);
  // Without TLS, for loopback.
  explicit Dialer(Runtime& runtime);

  EventLoop& loop() const { return runtime_->loop(); }

  Channel Dial(const Target& target) const;

 private:
  Runtime* runtime_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
};

// Whether a call failed without an answer from the server, or reached a head that does not lead.
bool IsUnreachable(const absl::Status& status);

}  // namespace allstop::rpc
