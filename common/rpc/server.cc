#include "common/rpc/server.h"

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/os/system.h"
#include "common/rpc/access.h"
#include "common/rpc/codec.h"
#include "common/rpc/footprint.h"
#include "common/rpc/standard_services.h"
#include "common/tls/certificates.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/security/tls_certificate_provider.h"
#include "grpcpp/security/tls_credentials_options.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"

namespace allstop::rpc {
namespace {

using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// Clients refuse trailers above 8 KiB, and a message may triple in size when it is encoded.
constexpr size_t kMaxStatusMessage = 2000;
constexpr size_t kLargestRequest = 8 << 20;
// For strangers, and for a client's stream of requests, which is read for as long as it is open.
constexpr int kLargestSmallRequest = 16 << 10;
// For a hello, which reports all of a node's parts. gRPC reads this much from any caller.
constexpr int kLargestAgentsRequest = 64 << 20;
// A request that does not arrive keeps its caller's other requests from being read.
constexpr absl::Duration kTimeToSendRequest = absl::Seconds(30);
// For each of a caller's turns to read. What it sends may have to be stored, and everyone's answers
// wait for the store.
constexpr int64_t kReadBytesPerSecond = 2 << 20;
// Enough for a small request, what its handler keeps, and its answer.
constexpr int kHoldsWithoutRoom = 4;
constexpr absl::Duration kTurn = absl::Milliseconds(2);
// For each method. With one, slow requests would arrive no faster than they are served: a flood of
// them would queue up inside gRPC, and never reach its quota.
constexpr int kAwaitedCalls = 16;

// Registers methods by their descriptors. On the wire every kind of method is a stream of messages
// each way, so one kind of call serves them all.
class Service : public grpc::Service {
 public:
  int Add(const google::protobuf::MethodDescriptor& method) {
    const int index = static_cast<int>(paths_.size());
    AddMethod(new grpc::internal::RpcServiceMethod(paths_.emplace_back(PathOf(method)).c_str(),
                                                   grpc::internal::RpcMethod::BIDI_STREAMING,
                                                   nullptr));
    MarkMethodRaw(index);
    return index;
  }

  using grpc::Service::RequestAsyncBidiStreaming;

 private:
  std::deque<std::string> paths_;
};

struct Route {
  Server::Method method;
  const google::protobuf::MethodDescriptor* descriptor;
  const AccessRule* rule;
  Service* service;
  int index;
  grpc::ServerCompletionQueue* queue;
};

// Runs tasks in order, a few at a time, with the events that have come meanwhile in between.
class Turns {
 public:
  explicit Turns(EventLoop& loop) : loop_(loop) {}

  void Add(Task task) {
    waiting_.push_back(std::move(task));
    if (waiting_.size() == 1) loop_.Post([this] { TakeTurn(); });
  }

 private:
  void TakeTurn() {
    const BootTime end = BootNow() + kTurn;
    do {
      waiting_.front()();
      waiting_.pop_front();
    } while (!waiting_.empty() && BootNow() < end);
    // After a slow request, calls get time to arrive. Only then do they count against their quota.
    const absl::Duration overrun = BootNow() - end;
    if (!waiting_.empty()) next_turn_ = loop_.After(overrun / 10, [this] { TakeTurn(); });
  }

  EventLoop& loop_;
  Subscription next_turn_;
  std::deque<Task> waiting_;
};

}  // namespace

// What has to last for as long as the process does.
struct Server::Running {
  EventLoop& loop;
  Quota quota;
  Vetting vet;
  std::function<absl::Status()> gate = absl::OkStatus;
  Callers callers = Callers::kCertified;
  std::map<std::string, Service> services;
  std::deque<Route> routes;
  std::unique_ptr<grpc::Server> server;
  ServerFacts facts;
  std::set<ServerCall*> open_calls;
  std::map<std::string, std::weak_ptr<Footprint>> footprints;
  Turns ordinary{loop};
  Turns users_cancels{loop};
};

namespace {

absl::StatusOr<Identity> Authenticate(const std::string& certificate) {
  // Parsing a certificate takes longer than the rest of a call. Only verified ones get here.
  static auto& known = *new std::map<std::string, absl::StatusOr<Identity>>;
  if (known.size() >= 256) known.clear();
  const auto [entry, added] = known.try_emplace(certificate);
  absl::StatusOr<Identity>& identity = entry->second;
  if (added) identity = IdentityOf(certificate);
  if (!identity.ok()) return absl::UnauthenticatedError(identity.status().message());
  // A connection may outlast the certificate that it was made with.
  if (Now().wall > identity->expiry) {
    return absl::UnauthenticatedError("the certificate of " + identity->name + " has expired");
  }
  return identity;
}

absl::Status CheckRole(const Route& route, const Identity& caller) {
  const std::vector<Role>& roles = route.rule->roles;
  if (std::find(roles.begin(), roles.end(), caller.role) != roles.end()) return absl::OkStatus();
  const auto name = [](std::string* out, Role role) { *out += RoleName(role); };
  return absl::PermissionDeniedError(absl::StrCat(
      route.descriptor->name(), " needs the role ", absl::StrJoin(roles, " or ", name),
      ", and the certificate of ", caller.name, " has the role ", RoleName(caller.role)));
}

absl::Status NoRoom() {
  return absl::ResourceExhaustedError(
      "this caller's open calls and unread answers would take up more than 64 MiB");
}

std::shared_ptr<Footprint> FootprintOf(Server::Running& server, const std::string& account) {
  std::shared_ptr<Footprint> footprint = server.footprints[account].lock();
  if (footprint) return footprint;
  footprint.reset(new Footprint, [&server, account](const Footprint* unused) {
    server.footprints.erase(account);
    delete unused;
  });
  server.footprints[account] = footprint;
  return footprint;
}

// Each pending operation holds a reference, so the call lives until gRPC is done with it.
class CallImpl : public ServerCall, public std::enable_shared_from_this<CallImpl> {
 public:
  CallImpl(Server::Running& server, const Route& route) : server_(server), route_(route) {}

  static void AwaitNext(Server::Running& server, const Route& route) {
    auto call = std::make_shared<CallImpl>(server, route);
    call->context_.AsyncNotifyWhenDone(call->Then(&CallImpl::OnDone));
    route.service->RequestAsyncBidiStreaming(route.index, &call->context_, &call->stream_,
                                             route.queue, route.queue,
                                             call->Then(&CallImpl::OnArrived));
  }

  const Identity& caller() const override { return caller_; }

  std::string caller_certificate() const override {
    const std::vector<grpc::string_ref> found =
        context_.auth_context()->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
    return found.empty() ? "" : std::string(found[0].data(), found[0].size());
  }

  std::string caller_host() const override {
    // "ipv4:10.0.0.1:4000" or "ipv6:%5B::1%5D:4000".
    const std::string peer = absl::StrReplaceAll(context_.peer(), {{"%5B", "["}, {"%5D", "]"}});
    const size_t start = peer.find(':') + 1;
    return peer.substr(start, peer.rfind(':') - start);
  }

  absl::Duration time_left() const override {
    return absl::FromChrono(context_.deadline()) - Now().wall;
  }

  void Write(const Message& response) override {
    if (!open()) return;
    Enqueue(Encode(response));
    SendNext();
  }

  void Finish(const absl::Status& status) override {
    if (!open()) return;
    if (const std::string why = ReasonOf(status); why == reason::kNotLeading) {
      context_.AddTrailingMetadata(kNotLeadingTrailer, "1");
    } else if (!why.empty()) {
      context_.AddTrailingMetadata(kReasonTrailer, why);
    }
    std::string message = MessageOf(status);
    if (message.size() > kMaxStatusMessage) message = message.substr(0, kMaxStatusMessage) + "...";
    status_ = grpc::Status(static_cast<grpc::StatusCode>(status.code()), message);
    SendNext();
  }

  void Reply(const Message& response) override {
    if (!open()) return;
    const grpc::ByteBuffer encoded = Encode(response);
    const size_t reserved = std::exchange(held_, 0);
    if (footprint_) footprint_->Remove(reserved);
    const absl::Status fits =
        encoded.Length() <= reserved ? absl::OkStatus() : CheckRoom(encoded.Length());
    if (fits.ok()) Enqueue(encoded);
    Finish(fits);
  }

  void Abort() override {
    if (!std::exchange(broken_, true)) context_.TryCancel();
  }

  const std::string& account() const override { return account_; }

  size_t room() const override { return footprint_ ? footprint_->room() : Footprint::kMostBytes; }

  absl::Status Hold(size_t bytes) override {
    if (!footprint_ || !open()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRoom(bytes));
    // The little room that is always there must not add up, a piece at a time.
    if (room() == Footprint::kSmall && !unlimited() && ++holds_without_room_ > kHoldsWithoutRoom) {
      return NoRoom();
    }
    held_ += bytes;
    footprint_->Add(bytes);
    return absl::OkStatus();
  }

  size_t backlog() const override { return outbox_.size() + (sending_ ? 1 : 0); }
  void OnDrained(Task task) override { on_drained_ = std::move(task); }
  void OnEnded(Task task) override { on_ended_ = std::move(task); }

 private:
  void* Then(void (CallImpl::*step)(bool)) {
    return Runtime::Tag([self = shared_from_this(), step](bool ok) { (*self.*step)(ok); });
  }

  bool open() const { return !broken_ && !status_; }

  // Heartbeats and the like, and an admin's cancels.
  bool unlimited() const { return route_.rule->urgent && caller_.role != Role::kUser; }

  absl::Status CheckGate() const {
    return route_.rule->past_gate ? absl::OkStatus() : server_.gate();
  }

  absl::Status CheckRoom(size_t bytes) const {
    return unlimited() || bytes <= room() ? absl::OkStatus() : NoRoom();
  }

  void Enqueue(const grpc::ByteBuffer& response) {
    outbox_.push_back(response);
    unsent_ += response.Length();
    if (footprint_) footprint_->Add(response.Length());
  }

  void OnArrived(bool ok) {
    if (!ok) return;
    AwaitNext(server_, route_);
    if (!open()) return;
    if (const absl::Status status = Admit(); !status.ok()) return Finish(status);
    server_.open_calls.insert(this);
    if (unlimited() || route_.descriptor->client_streaming()) return Read();
    footprint_->AwaitTurnToRead([weak = weak_from_this()](Subscription turn) {
      const std::shared_ptr<CallImpl> self = weak.lock();
      if (!self || !self->open()) return;
      self->turn_ = std::move(turn);
      self->timer_ =
          self->server_.loop.After(kTimeToSendRequest, [call = self.get()] { call->Abort(); });
      self->Read();
    });
  }

  void Read() { stream_.Read(&inbox_, Then(&CallImpl::OnRead)); }

  absl::Status Admit() {
    RETURN_IF_ERROR(CheckGate());
    if (server_.callers == Server::Callers::kStrangers) {
      caller_ = {Role::kStranger, caller_host()};
    } else {
      ASSIGN_OR_RETURN(caller_, Authenticate(caller_certificate()));
    }
    if (server_.vet) RETURN_IF_ERROR(server_.vet(caller_));
    RETURN_IF_ERROR(CheckRole(route_, caller_));
    // A caller's cancels have an allowance that its other calls cannot use up.
    account_ = (route_.rule->urgent ? "urgent " : "") + caller_.holder();
    if (!unlimited()) {
      ASSIGN_OR_RETURN(share_, server_.quota.Admit(account_, BootNow()));
    }
    if (!from_agent()) footprint_ = FootprintOf(server_, account_);
    return absl::OkStatus();
  }

  bool from_agent() const { return route_.rule->urgent && caller_.role == Role::kNode; }

  void OnRead(bool ok) {
    timer_ = {};
    const bool streaming = route_.descriptor->client_streaming();
    const size_t largest = streaming ? kLargestSmallRequest : kLargestRequest;
    if (!ok) {
      Finish(streaming ? absl::OkStatus() : Invalid("the call has no request"));
    } else if (!from_agent() && inbox_.Length() > largest) {
      Finish(absl::ResourceExhaustedError(
          absl::StrCat("the request is larger than ", streaming ? "16 KiB" : "8 MiB")));
    }
    if (!open() || unlimited()) return HandleRequest();
    (route_.rule->urgent ? server_.users_cancels : server_.ordinary)
        .Add([self = shared_from_this()] { self->HandleRequest(); });
  }

  void HandleRequest() {
    const size_t bytes = inbox_.Length();
    const absl::Status status = open() ? RunHandler() : absl::OkStatus();
    inbox_.Clear();
    if (!status.ok()) Finish(status);
    if (!route_.descriptor->client_streaming()) return EndTurn(bytes);
    // A client that does not read its answers gets to send no more requests.
    read_when_drained_ = !from_agent() && sending_;
    if (open() && !read_when_drained_) Read();
  }

  absl::Status RunHandler() {
    RETURN_IF_ERROR(CheckGate());
    // The certificate may have been revoked since the call began.
    if (server_.vet && !unlimited()) RETURN_IF_ERROR(server_.vet(caller_));
    const std::unique_ptr<Message> request(route_.method.prototype->New());
    if (!Decode(inbox_, *request)) {
      return Invalid("the request is not a valid ", request->GetTypeName());
    }
    inbox_.Clear();
    if (!from_agent()) {
      // Fields that this release does not know would be stored and sent on, past every limit.
      request->DiscardUnknownFields();
      if (!route_.descriptor->client_streaming()) RETURN_IF_ERROR(Hold(request->SpaceUsedLong()));
    }
    return route_.method.handler(shared_from_this(), *request);
  }

  void EndTurn(size_t bytes_read) {
    if (bytes_read <= Footprint::kSmall) {
      turn_ = {};
      return;
    }
    timer_ = server_.loop.After(absl::Seconds(bytes_read) / kReadBytesPerSecond,
                                [self = shared_from_this()] { self->turn_ = {}; });
  }

  void SendNext() {
    if (sending_ || broken_ || (outbox_.empty() && !status_)) return;
    sending_ = true;
    if (outbox_.empty()) return stream_.Finish(*status_, Then(&CallImpl::OnFinished));
    const grpc::ByteBuffer next = outbox_.front();
    outbox_.pop_front();
    being_sent_ = next.Length();
    if (outbox_.empty() && status_ && status_->ok()) {
      stream_.WriteAndFinish(next, {}, *status_, Then(&CallImpl::OnFinished));
    } else {
      stream_.Write(next, Then(&CallImpl::OnSent));
    }
  }

  void OnSent(bool ok) {
    sending_ = false;
    unsent_ -= being_sent_;
    if (footprint_) footprint_->Remove(being_sent_);
    if (!ok) Abort();
    SendNext();
    if (!open() || sending_) return;
    if (std::exchange(read_when_drained_, false)) Read();
    if (on_drained_) on_drained_();
  }

  void OnFinished(bool /*ok*/) { broken_ = true; }

  void OnDone(bool /*ok*/) {
    broken_ = true;
    server_.open_calls.erase(this);
    share_ = {};
    if (footprint_) std::exchange(footprint_, nullptr)->Remove(held_ + unsent_);
    outbox_.clear();
    on_drained_ = nullptr;
    if (const Task task = std::exchange(on_ended_, nullptr)) task();
  }

  Server::Running& server_;
  const Route& route_;
  grpc::ServerContext context_;
  Stream stream_{&context_};
  Identity caller_{};
  std::string account_;
  Subscription share_;
  // Null for an agent's urgent calls, and once the call has ended.
  std::shared_ptr<Footprint> footprint_;
  size_t held_ = 0;
  int holds_without_room_ = 0;
  size_t unsent_ = 0;
  size_t being_sent_ = 0;
  Subscription turn_;
  Subscription timer_;
  bool read_when_drained_ = false;
  grpc::ByteBuffer inbox_;
  std::deque<grpc::ByteBuffer> outbox_;
  std::optional<grpc::Status> status_;
  bool sending_ = false;
  bool broken_ = false;
  Task on_drained_;
  Task on_ended_;
};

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

void Configure(grpc::ServerBuilder& builder, bool mutual) {
  builder.SetMaxReceiveMessageSize(mutual ? kLargestAgentsRequest : kLargestSmallRequest);
  if (!mutual) {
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

Server::Server(EventLoop& loop, Limits limits, Vetting vet)
    : running_(new Running{loop, Quota(limits), std::move(vet)}) {}

absl::StatusOr<Runtime*> Server::Start(const std::string& address, const TlsFiles& tls,
                                       Callers callers) {
  const bool mutual = callers == Callers::kCertified;
  Runtime::SilenceLibraryLog();
  grpc::ServerBuilder builder;
  ASSIGN_OR_RETURN(const auto credentials, CredentialsFrom(tls, mutual));
  builder.AddListeningPort(address, credentials);
  Configure(builder, mutual);
  std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();

  Running& running = *running_;
  running.callers = callers;
  running.facts.serving = [&running] { return running.gate().ok(); };
  if (mutual) ServeHealthAndReflection(*this, running.facts);
  for (Method& method : methods_) {
    const auto& descriptor = MethodFor(*method.prototype->GetDescriptor());
    Service& service = running.services[std::string(descriptor.service()->full_name())];
    const AccessRule& rule =
        RuleFor(absl::StrCat(descriptor.service()->name(), ".", descriptor.name()));
    running.routes.push_back(
        {std::move(method), &descriptor, &rule, &service, service.Add(descriptor), queue.get()});
  }
  for (auto& [name, service] : running.services) {
    builder.RegisterService(&service);
    running.facts.services.insert(name);
  }

  running.server = builder.BuildAndStart();
  if (!running.server) {
    return absl::UnavailableError(absl::StrCat(
        "cannot listen on ", address, "; is the port in use, or the address another machine's?"));
  }
  for (const Route& route : running.routes) {
    for (int i = 0; i < kAwaitedCalls; ++i) CallImpl::AwaitNext(running, route);
  }
  return &Runtime::Start(running.loop, std::move(queue));
}

void Server::set_gate(std::function<absl::Status()> gate) { running_->gate = std::move(gate); }

void Server::UpdateHealth() {
  if (running_->vet) VetAgain();
  running_->facts.health_watchers.Notify();
}

void Server::VetAgain() {
  for (ServerCall* call : running_->open_calls) {
    if (const absl::Status status = running_->vet(call->caller()); !status.ok())
      call->Finish(status);
  }
}

}  // namespace allstop::rpc
