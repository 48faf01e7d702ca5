#include "common/rpc/client.h"

#include <climits>
#include <deque>

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/os/system.h"
#include "common/rpc/codec.h"
#include "common/rpc/method_names.h"
#include "grpcpp/channel.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/security/credentials.h"

namespace allstop::rpc {
namespace {

int Milliseconds(absl::Duration duration) {
  return static_cast<int>(std::clamp<int64_t>(absl::ToInt64Milliseconds(duration), 100, INT_MAX));
}

// gRPC wraps the one useful phrase of a connection error in layers of its own.
std::string Simplify(const std::string& message) {
  for (const char* phrase : {"Connection refused", "No route to host", "Network is unreachable",
                             "Connection timed out", "Connection reset by peer"}) {
    if (absl::StrContains(message, phrase)) return phrase;
  }
  if (absl::StrContains(message, "Ssl handshake failed") ||
      absl::StrContains(message, "is not in peer certificate")) {
    return "TLS handshake failed; is this the right server, with a certificate from the same CA?";
  }
  if (absl::StartsWith(message, "failed to connect to all addresses")) return "no connection";
  return Printable(message);
}

// Each pending operation holds a reference, so the state lives until gRPC is done with it.
class CallState : public std::enable_shared_from_this<CallState> {
 public:
  CallState(const Message& prototype, std::function<void(Message&)> on_response,
            Channel::Done on_done)
      : prototype_(prototype), on_response_(std::move(on_response)), on_done_(std::move(on_done)) {}

  void Start(Runtime& runtime, const std::shared_ptr<grpc::Channel>& channel,
             const Message& request, absl::Duration timeout) {
    const auto& method = MethodFor(*request.GetDescriptor());
    ALLSTOP_CHECK(method.output_type() == prototype_.GetDescriptor());
    single_request_ = !method.client_streaming();
    path_ = PathOf(method);
    if (timeout != absl::InfiniteDuration()) {
      context_.set_deadline(absl::ToChronoTime(Now().wall + timeout));
    }
    // The headers then leave together with the first request, and StartCall uses no tag.
    context_.set_initial_metadata_corked(true);
    stream_ = grpc::GenericStub(channel).PrepareCall(&context_, path_, runtime.queue());
    stream_->StartCall(nullptr);
    Write(request);
    stream_->Read(&inbox_, Then(&CallState::OnRead));
  }

  void Write(const Message& request) {
    outbox_.push_back(BufferOf(request.SerializeAsString()));
    SendNext();
  }

  void Abandon() {
    abandoned_ = true;
    context_.TryCancel();
  }

 private:
  void* Then(void (CallState::*step)(bool)) {
    return Runtime::Tag([self = shared_from_this(), step](bool ok) { (*self.*step)(ok); });
  }

  void SendNext() {
    if (sending_ || ending_ || outbox_.empty()) return;
    sending_ = true;
    grpc::WriteOptions options;
    if (single_request_) options.set_last_message();
    stream_->Write(outbox_.front(), options, Then(&CallState::OnSent));
    outbox_.pop_front();
  }

  void OnSent(bool ok) {
    sending_ = !ok;  // After a failure nothing more can be sent, and the read finds out why.
    SendNext();
  }

  void OnRead(bool ok) {
    if (!ok) {
      ending_ = true;
      return stream_->Finish(&status_, Then(&CallState::OnFinished));
    }
    const std::unique_ptr<Message> response(prototype_.New());
    if (!Decode(inbox_, *response)) {
      garbled_ = true;
      context_.TryCancel();
    }
    if (!abandoned_ && !garbled_) on_response_(*response);
    stream_->Read(&inbox_, Then(&CallState::OnRead));
  }

  void OnFinished(bool /*ok*/) {
    if (abandoned_) return;
    if (garbled_) return on_done_(absl::InternalError("the server's response cannot be read"));
    absl::Status status(static_cast<absl::StatusCode>(status_.error_code()),
                        Printable(status_.error_message()));
    const auto& trailers = context_.GetServerTrailingMetadata();
    if (const auto why = trailers.find(kReasonTrailer); why != trailers.end()) {
      status = WithReason(status, {why->second.data(), why->second.size()});
    } else if (trailers.count(kNotLeadingTrailer) > 0) {
      status = WithReason(status, reason::kNotLeading);
    } else if (absl::IsUnavailable(status)) {
      status = absl::UnavailableError(Simplify(status_.error_message()));
    }
    on_done_(status);
  }

  const Message& prototype_;
  std::function<void(Message&)> on_response_;
  Channel::Done on_done_;
  std::string path_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer inbox_;
  std::deque<grpc::ByteBuffer> outbox_;
  grpc::Status status_;
  bool single_request_ = false;
  bool sending_ = false;
  bool ending_ = false;
  bool garbled_ = false;
  bool abandoned_ = false;
};

class CallHandle : public ClientCall {
 public:
  explicit CallHandle(std::shared_ptr<CallState> state) : state_(std::move(state)) {}
  ~CallHandle() override { state_->Abandon(); }

  void Write(const Message& request) override { state_->Write(request); }

 private:
  std::shared_ptr<CallState> state_;
};

}  // namespace

std::unique_ptr<ClientCall> Channel::Start(const Message& request,
                                           const Message& response_prototype,
                                           absl::Duration timeout,
                                           std::function<void(Message&)> on_response,
                                           Done on_done) const {
  auto state =
      std::make_shared<CallState>(response_prototype, std::move(on_response), std::move(on_done));
  state->Start(*runtime_, channel_, request, timeout);
  return std::make_unique<CallHandle>(std::move(state));
}

bool Channel::failed() const {
  return channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

Dialer::Dialer(Runtime& runtime)
    : runtime_(&runtime), credentials_(grpc::InsecureChannelCredentials()) {}

Dialer::Dialer(Runtime& runtime, const TlsMaterial& tls)
    : runtime_(&runtime), credentials_(grpc::SslCredentials({tls.ca, tls.key, tls.certificate})) {}

Channel Dialer::Dial(const Target& target) const {
  grpc::ChannelArguments arguments;
  if (!target.server_name.empty()) arguments.SetSslTargetNameOverride(target.server_name);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A shared pool would hand this channel an earlier one's connection, along with its backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A fixed window. To find the best one, most messages would be followed by a ping and its answer.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_DNS_ARES_QUERY_TIMEOUT_MS, Milliseconds(target.connect_timeout));
  // Despite their names, the longer of these two is the time that one attempt to connect is given.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, Milliseconds(target.connect_timeout));
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, Milliseconds(target.connect_timeout));
  // With keepalive on, gRPC sets TCP_USER_TIMEOUT to the keepalive timeout. The pings themselves
  // are not wanted, so they are put as far apart as they go.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX - 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(target.network_timeout));
  return {*runtime_,
          grpc::CreateCustomChannel("dns:///" + target.address, credentials_, arguments)};
}

bool IsUnreachable(const absl::Status& status) {
  return (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
          absl::IsCancelled(status)) &&
         (ReasonOf(status).empty() || ReasonOf(status) == reason::kNotLeading);
}

}  // namespace allstop::rpc
