#include "common/rpc/server_transport.h"

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/find.h"
#include "common/rpc/arrivals.h"
#include "common/rpc/codec.h"
#include "common/rpc/grpc_mends.h"
#include "common/tls/certificates.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace allstop::rpc {
namespace {

// Clients refuse trailers above 8 KiB, and a message may triple in size when it is encoded.
constexpr size_t kMaxStatusMessage = 2000;

struct Listener {
  explicit Listener(EventLoop& loop) : unknown_methods(loop) {}

  // By path.
  std::map<std::string, Arrivals> methods;
  Arrivals unknown_methods;
  std::function<void(std::shared_ptr<ServerStream>)> on_call;
  grpc::AsyncGenericService service;
  grpc::ServerCompletionQueue* queue = nullptr;
  std::unique_ptr<grpc::Server> server;
};

// Each pending operation holds a reference, so the stream lives until gRPC is done with it.
class GrpcStream : public ServerStream, public std::enable_shared_from_this<GrpcStream> {
 public:
  static void AwaitCall(Listener& listener) {
    const auto self = std::make_shared<GrpcStream>();
    self->context_.AsyncNotifyWhenDone(Runtime::Tag([self](bool) { self->End(); }));
    listener.service.RequestCall(&self->context_, &self->stream_, listener.queue, listener.queue,
                                 Runtime::TagOffLoop([self, &listener](bool ok) {
                                   if (ok) self->OnArrived(listener);
                                 }));
  }

  const std::string& path() const override { return context_.method(); }

  std::string peer_certificate() const override {
    const std::vector<grpc::string_ref> found =
        context_.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    return found.empty() ? "" : std::string(found[0].data(), found[0].size());
  }

  std::string peer_host() const override {
    // "ipv4:10.0.0.1:4000" or "ipv6:%5B::1%5D:4000".
    const std::string peer = absl::StrReplaceAll(context_.peer(), {{"%5B", "["}, {"%5D", "]"}});
    const size_t start = peer.find(':') + 1;
    return peer.substr(start, peer.rfind(':') - start);
  }

  absl::Time deadline() const override { return absl::FromChrono(context_.deadline()); }

  void Read(Done done) override { stream_.Read(&request_, Tag(std::move(done))); }
  size_t request_size() const override { return request_.Length(); }
  bool ParseRequest(Message& request) const override { return Decode(request_, request); }
  void DropRequest() override { request_.Clear(); }

  void Write(const std::string& response, Done done) override {
    stream_.Write(BufferOf(response), Tag(std::move(done)));
  }

  void WriteLast(const std::string& response, Done done) override {
    stream_.WriteAndFinish(BufferOf(response), {}, grpc::Status::OK, Tag(std::move(done)));
  }

  void Finish(const absl::Status& status, Done done) override {
    if (const std::string why = ReasonOf(status); why == reason::kNotLeading) {
      context_.AddTrailingMetadata(kNotLeadingTrailer, "1");
    } else if (!why.empty()) {
      context_.AddTrailingMetadata(kReasonTrailer, why);
    }
    std::string message = MessageOf(status);
    if (message.size() > kMaxStatusMessage) message = message.substr(0, kMaxStatusMessage) + "...";
    stream_.Finish({static_cast<grpc::StatusCode>(status.code()), message}, Tag(std::move(done)));
  }

  void Cancel() override { context_.TryCancel(); }

  void OnEnded(Task task) override { on_ended_ = std::move(task); }

 private:
  void* Tag(Done done) {
    return Runtime::Tag([self = shared_from_this(), done = std::move(done)](bool ok) { done(ok); });
  }

  // gRPC has one queue of new calls for all methods. Its own thread keeps that queue empty, so that
  // no call waits there for the loop to deal with those before it.
  void OnArrived(Listener& listener) {
    AwaitCall(listener);
    Arrivals* known = Find(listener.methods, path());
    (known != nullptr ? *known : listener.unknown_methods)
        .Add([self = shared_from_this(), &listener] {
          if (!self->ended_) listener.on_call(self);
        });
  }

  void End() {
    ended_ = true;
    if (const Task task = std::exchange(on_ended_, nullptr)) task();
  }

  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  bool ended_ = false;
  Task on_ended_;
};

// gRPC reads the files again from time to time, so new connections get a renewed certificate.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFrom(const TlsFiles& files,
                                                                         bool mutual) {
  ASSIGN_OR_RETURN(const TlsMaterial material, files.Load());
  ASSIGN_OR_RETURN(const Identity identity, IdentityOf(material.certificate));
  const int64_t seconds = std::clamp<int64_t>(absl::ToInt64Seconds(identity.lifetime / 20), 1, 10);
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          files.key, files.certificate, files.ca, seconds));
  options.watch_identity_key_cert_pairs();
  if (mutual) options.watch_root_certs();
  options.set_cert_request_type(mutual ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                       : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  return grpc::experimental::TlsServerCredentials(options);
}

void Configure(grpc::ServerBuilder& builder, const TransportOptions& options) {
  builder.SetMaxReceiveMessageSize(options.largest_request);
  if (options.mutual_tls) {
    // gRPC 1.51 can abort while it refuses headers for their size (CVE-2023-1428). It has them in
    // memory by then, so the limit would save nothing.
    builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, INT32_MAX);
  } else {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 120'000);
  }
  // Otherwise a second server on the same port would silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Otherwise most messages would be followed by a ping and its answer.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  // Finds callers whose machines have vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 300'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
}

}  // namespace

absl::StatusOr<Runtime*> StartTransport(
    EventLoop& loop, const TransportOptions& options,
    std::function<void(std::shared_ptr<ServerStream>)> on_call) {
  Runtime::SilenceLibraryLog();
  ReserveDescriptorForAccept();
  grpc::ServerBuilder builder;
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFrom(options.tls, options.mutual_tls));
  builder.AddListeningPort(options.address, credentials);
  Configure(builder, options);
  std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();

  static auto& listeners = *new std::list<Listener>;
  Listener& listener = listeners.emplace_back(loop);
  for (const std::string& path : options.paths) listener.methods.try_emplace(path, loop);
  listener.on_call = std::move(on_call);
  listener.queue = queue.get();
  builder.RegisterAsyncGenericService(&listener.service);
  listener.server = builder.BuildAndStart();
  if (!listener.server) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", options.address,
                     "; is the port in use, or the address another machine's?"));
  }
  GrpcStream::AwaitCall(listener);
  return &Runtime::Start(loop, std::move(queue));
}

}  // namespace allstop::rpc
