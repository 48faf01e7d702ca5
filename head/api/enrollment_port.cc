#include "head/api/enrollment_port.h"

#include <sys/resource.h>
#include <unistd.h>

#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "allstop/internal/v1/access.pb.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/rpc/server.h"

namespace allstop::head {
namespace {

constexpr int kHeadSocketFd = 3;
constexpr absl::Duration kListenTimeout = absl::Seconds(30);
constexpr absl::Duration kRespawnDelay = absl::Seconds(1);
// Beyond what the child has once it listens.
constexpr rlim_t kMostGrowth = 256 << 20;

wire::EnrollmentResult ResultOf(uint64_t id, const absl::Status& status) {
  wire::EnrollmentResult result;
  result.set_id(id);
  result.set_code(static_cast<int>(status.code()));
  result.set_message(MessageOf(status));
  result.set_reason(ReasonOf(status));
  return result;
}

absl::Status StatusIn(const wire::EnrollmentResult& result) {
  const absl::Status status(static_cast<absl::StatusCode>(result.code()), result.message());
  return result.reason().empty() ? status : WithReason(status, result.reason());
}

// A unary call as the head sees it. The child keeps the caller's limits and deadline.
class ForwardedCall : public rpc::ServerCall {
 public:
  ForwardedCall(EventLoop& loop, std::shared_ptr<const Fd> socket, const wire::EnrollmentCall& call)
      : loop_(loop),
        socket_(std::move(socket)),
        id_(call.id()),
        caller_{Role::kStranger, call.host()} {}

  const Identity& caller() const override { return caller_; }
  std::string caller_certificate() const override { return ""; }
  std::string caller_host() const override { return caller_.name; }
  absl::Duration time_left() const override { return kNever; }
  const std::string& account() const override { return caller_.name; }
  size_t room() const override { return SIZE_MAX; }
  absl::Status Reserve(size_t /*bytes*/) override { return absl::OkStatus(); }
  size_t backlog() const override { return 0; }
  void OnDrained(Task /*task*/) override {}
  void OnEnded(Task task) override { on_ended_ = std::move(task); }

  void Write(const Message& response) override { response_.CopyFrom(response); }
  void Abort() override { Finish(absl::AbortedError("the head has dropped the call")); }

  void Reply(const Message& response) override {
    Write(response);
    Finish(absl::OkStatus());
  }

  void Finish(const absl::Status& status) override {
    if (socket_ == nullptr) return;
    wire::EnrollmentResult result = ResultOf(id_, status);
    *result.mutable_response() = response_;
    SendPacket(*std::exchange(socket_, nullptr), result);
    if (on_ended_) loop_.Post(std::exchange(on_ended_, nullptr));
  }

 private:
  EventLoop& loop_;
  std::shared_ptr<const Fd> socket_;
  uint64_t id_;
  Identity caller_;
  v1::EnrollResponse response_;
  Task on_ended_;
};

void GiveWayToTheHead() {
  setpriority(PRIO_PGRP, 0, 10);  // Unlike PRIO_PROCESS, that reaches every thread.
  const std::vector<std::string> pages =
      absl::StrSplit(ReadFile("/proc/self/statm").value_or(""), ' ');
  if (rlim_t data = 0; pages.size() > 5 && absl::SimpleAtoi(pages[5], &data)) {
    const rlim_t most = data * getpagesize() + kMostGrowth;
    const rlimit limit{most, most};
    setrlimit(RLIMIT_DATA, &limit);
  }
}

}  // namespace

absl::Status EnrollmentPort::Start() {
  RETURN_IF_ERROR(Spawn());
  wire::EnrollmentResult first;
  if (AwaitPacket(*socket_, first, kListenTimeout) == Received::kMessage) return StatusIn(first);
  return Refused("the process that serves the port for joining did not start");
}

absl::Status EnrollmentPort::Spawn() {
  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  ASSIGN_OR_RETURN(child_,
                   Child::Spawn({.argv = {SiblingProgram("allstop-head"), "--config", config_path_,
                                          "--serve-enrollment"},
                                 .descriptors = {-1, -1, STDERR_FILENO, sockets.second.get()}}));
  socket_ = std::make_shared<const Fd>(std::move(sockets.first));
  socket_watch_ = loop_.WhenReadable(socket_->get(), [this] { Read(); });
  exit_watch_ = loop_.WhenReadable(child_->pidfd().get(), [this] {
    LogWarning("the process that serves the port for joining exited with ", child_->Wait());
    socket_watch_ = {};
    exit_watch_ = {};
    SpawnLater();
  });
  return absl::OkStatus();
}

void EnrollmentPort::SpawnLater() {
  timer_ = loop_.After(kRespawnDelay, [this] {
    if (!Spawn().ok()) SpawnLater();
  });
}

// One in each round, so that a flood holds nothing else up.
void EnrollmentPort::Read() {
  wire::EnrollmentCall forwarded;
  const Received received = ReceivePacket(*socket_, forwarded);
  if (received == Received::kClosed) socket_watch_ = {};
  if (received != Received::kMessage || forwarded.id() == 0) return;
  const auto call = std::make_shared<ForwardedCall>(loop_, socket_, forwarded);
  if (const absl::Status status = handler_(call, forwarded.request()); !status.ok()) {
    call->Finish(status);
  }
}

absl::Status ServeEnrollmentPort(EventLoop& loop, const HeadConfig& config) {
  if (!config.authority) return Refused("the config file has no [authority]");
  const Fd head(kHeadSocketFd);
  std::map<uint64_t, rpc::Call> calls;
  uint64_t last_id = 0;
  rpc::Server server(loop, config.limits);
  server.Handle<v1::EnrollRequest>([&](const rpc::Call& call, const auto& request) {
    wire::EnrollmentCall forwarded;
    forwarded.set_id(++last_id);
    *forwarded.mutable_request() = request;
    forwarded.set_host(call->caller().name);
    if (!SendPacket(head, forwarded)) return absl::ResourceExhaustedError("the head is busy");
    calls[last_id] = call;
    call->OnEnded([&calls, id = last_id] { calls.erase(id); });
    return absl::OkStatus();
  });
  const absl::Status listening =
      server.Start(config.authority->listen(), config.tls, rpc::Server::Callers::kStrangers)
          .status();
  SendPacket(head, ResultOf(0, listening));
  if (!listening.ok()) return absl::OkStatus();  // The head tells.
  GiveWayToTheHead();

  const Subscription results = loop.WhenReadable(head.get(), [&] {
    wire::EnrollmentResult result;
    const Received received = ReceivePacket(head, result);
    if (received == Received::kClosed) return loop.Stop();
    const auto entry = calls.extract(result.id());
    if (received != Received::kMessage || entry.empty()) return;
    const absl::Status status = StatusIn(result);
    status.ok() ? entry.mapped()->Reply(result.response()) : entry.mapped()->Finish(status);
  });
  loop.Run();
  return absl::OkStatus();
}

}  // namespace allstop::head
