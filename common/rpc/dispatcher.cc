#include "common/rpc/dispatcher.h"

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/find.h"
#include "common/os/system.h"
#include "common/rpc/footprint.h"
#include "common/rpc/method_names.h"

namespace allstop::rpc {
namespace {

constexpr size_t kLargestRequest = 8 << 20;
// Only a few of a caller's requests are read at once, so one that never arrives blocks the others.
constexpr absl::Duration kTimeToSendRequest = absl::Seconds(30);
// What a caller sends may have to be stored, and everyone's answers wait for the store. So a large
// request keeps its turn to read for as long as it would have taken at this rate.
constexpr int64_t kReadBytesPerSecond = 2 << 20;
// Enough for a small request, what its handler keeps, and its answer.
constexpr int kReservationsWithoutRoom = 4;

absl::Status NoRoom() {
  return absl::ResourceExhaustedError(
      "this caller's open calls and unread answers would take up more than 64 MiB");
}

}  // namespace

// The stream's callbacks hold references, so the call lives at least until it has ended.
class Dispatcher::RoutedCall : public ServerCall, public std::enable_shared_from_this<RoutedCall> {
 public:
  RoutedCall(Dispatcher& dispatcher, const Route& route, std::shared_ptr<ServerStream> stream)
      : dispatcher_(dispatcher), route_(route), stream_(std::move(stream)) {}

  void Start() {
    stream_->OnEnded([self = shared_from_this()] { self->End(); });
    Authorize();
  }

  const Identity& caller() const override { return ticket_.caller; }
  std::string caller_certificate() const override { return stream_->peer_certificate(); }
  std::string caller_host() const override { return stream_->peer_host(); }
  absl::Duration time_left() const override { return stream_->deadline() - Now().wall; }

  void Write(const Message& response) override {
    if (!open()) return;
    Enqueue(response.SerializeAsString());
    SendNext();
  }

  void Finish(const absl::Status& status) override {
    if (!open()) return;
    status_ = status;
    SendNext();
  }

  void Reply(const Message& response) override {
    if (!open()) return;
    std::string bytes = response.SerializeAsString();
    const size_t reserved = std::exchange(reserved_, 0);
    if (ticket_.footprint) ticket_.footprint->Remove(reserved);
    const absl::Status fits = bytes.size() <= reserved ? absl::OkStatus() : CheckRoom(bytes.size());
    if (fits.ok()) Enqueue(std::move(bytes));
    Finish(fits);
  }

  void Abort() override {
    if (!std::exchange(closed_, true)) stream_->Cancel();
  }

  const std::string& account() const override { return ticket_.account; }

  size_t room() const override {
    return ticket_.footprint ? ticket_.footprint->room() : Footprint::kMostBytes;
  }

  absl::Status Reserve(size_t bytes) override {
    if (!ticket_.footprint || !open()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckRoom(bytes));
    // A full account still has a little room. A call must not add that up, a piece at a time.
    if (room() == Footprint::kSmall && !ticket_.unlimited &&
        ++reservations_without_room_ > kReservationsWithoutRoom) {
      return NoRoom();
    }
    reserved_ += bytes;
    ticket_.footprint->Add(bytes);
    return absl::OkStatus();
  }

  size_t backlog() const override { return outbox_.size() + (sending_ ? 1 : 0); }
  void OnDrained(Task task) override { on_drained_ = std::move(task); }
  void OnEnded(Task task) override { on_ended_ = std::move(task); }

 private:
  ServerStream::Done Then(void (RoutedCall::*step)(bool)) {
    return [self = shared_from_this(), step](bool ok) { (*self.*step)(ok); };
  }

  bool open() const { return !closed_ && !status_; }
  bool has_many_requests() const { return route_.descriptor->client_streaming(); }

  absl::Status CheckRoom(size_t bytes) const {
    return ticket_.unlimited || bytes <= room() ? absl::OkStatus() : NoRoom();
  }

  void Authorize() {
    absl::StatusOr<Ticket> ticket =
        dispatcher_.authorizer_.Authorize(*stream_, route_.descriptor->name(), *route_.rule);
    if (!ticket.ok()) return Finish(ticket.status());
    ticket_ = *std::move(ticket);
    dispatcher_.open_calls_.insert(this);
    if (ticket_.unlimited || has_many_requests()) return Read();
    ticket_.footprint->AwaitTurnToRead([weak = weak_from_this()](Subscription turn) {
      const std::shared_ptr<RoutedCall> self = weak.lock();
      if (!self || !self->open()) return;
      self->turn_to_read_ = std::move(turn);
      self->timer_ =
          self->dispatcher_.loop_.After(kTimeToSendRequest, [call = self.get()] { call->Abort(); });
      self->Read();
    });
  }

  void Read() { stream_->Read(Then(&RoutedCall::OnRead)); }

  void OnRead(bool ok) {
    timer_ = {};
    const size_t largest = has_many_requests() ? kLargestSmallRequest : kLargestRequest;
    if (!ok) {
      Finish(has_many_requests() ? absl::OkStatus() : Invalid("the call has no request"));
    } else if (!ticket_.from_agent && stream_->request_size() > largest) {
      Finish(absl::ResourceExhaustedError(
          absl::StrCat("the request is larger than ", has_many_requests() ? "16 KiB" : "8 MiB")));
    }
    if (!open() || ticket_.unlimited) return HandleRequest();
    (route_.rule->urgent ? dispatcher_.users_cancels_ : dispatcher_.ordinary_requests_)
        .Add([self = shared_from_this()] { self->HandleRequest(); });
  }

  void HandleRequest() {
    const size_t bytes = stream_->request_size();
    const absl::Status status = open() ? RunHandler() : absl::OkStatus();
    stream_->DropRequest();
    if (!status.ok()) Finish(status);
    if (!has_many_requests()) return EndTurnToRead(bytes);
    // A client that does not read its answers gets to send no more requests.
    read_when_drained_ = !ticket_.from_agent && sending_;
    if (open() && !read_when_drained_) Read();
  }

  absl::Status RunHandler() {
    RETURN_IF_ERROR(dispatcher_.authorizer_.CheckAgain(ticket_, *route_.rule));
    const std::unique_ptr<Message> request(route_.method.prototype->New());
    if (!stream_->ParseRequest(*request)) {
      return Invalid("the request is not a valid ", request->GetTypeName());
    }
    stream_->DropRequest();
    if (!ticket_.from_agent) {
      // Fields that this release does not know would be stored and sent on, past every limit.
      request->DiscardUnknownFields();
      if (!has_many_requests()) RETURN_IF_ERROR(Reserve(request->SpaceUsedLong()));
    }
    return route_.method.handler(shared_from_this(), *request);
  }

  void EndTurnToRead(size_t bytes_read) {
    if (bytes_read <= Footprint::kSmall) {
      turn_to_read_ = {};
      return;
    }
    timer_ = dispatcher_.loop_.After(absl::Seconds(bytes_read) / kReadBytesPerSecond,
                                     [self = shared_from_this()] { self->turn_to_read_ = {}; });
  }

  void Enqueue(std::string response) {
    unsent_ += response.size();
    if (ticket_.footprint) ticket_.footprint->Add(response.size());
    outbox_.push_back(std::move(response));
  }

  void SendNext() {
    if (sending_ || closed_ || (outbox_.empty() && !status_)) return;
    sending_ = true;
    if (outbox_.empty()) return stream_->Finish(*status_, Then(&RoutedCall::OnFinished));
    const std::string next = std::move(outbox_.front());
    outbox_.pop_front();
    being_sent_ = next.size();
    if (outbox_.empty() && status_ && status_->ok()) {
      stream_->WriteLast(next, Then(&RoutedCall::OnFinished));
    } else {
      stream_->Write(next, Then(&RoutedCall::OnSent));
    }
  }

  void OnSent(bool ok) {
    sending_ = false;
    unsent_ -= being_sent_;
    if (ticket_.footprint) ticket_.footprint->Remove(being_sent_);
    if (!ok) Abort();
    SendNext();
    if (!open() || sending_) return;
    if (std::exchange(read_when_drained_, false)) Read();
    if (on_drained_) on_drained_();
  }

  void OnFinished(bool /*ok*/) { closed_ = true; }

  void End() {
    closed_ = true;
    dispatcher_.open_calls_.erase(this);
    ticket_.open_call = {};
    if (ticket_.footprint) std::exchange(ticket_.footprint, nullptr)->Remove(reserved_ + unsent_);
    outbox_.clear();
    on_drained_ = nullptr;
    if (const Task task = std::exchange(on_ended_, nullptr)) task();
  }

  Dispatcher& dispatcher_;
  const Route& route_;
  const std::shared_ptr<ServerStream> stream_;
  // Empty until the call has been authorized. Its shares of the limits are given back at the end.
  Ticket ticket_;
  size_t reserved_ = 0;
  int reservations_without_room_ = 0;

  Subscription turn_to_read_;
  Subscription timer_;
  bool read_when_drained_ = false;

  std::deque<std::string> outbox_;
  size_t unsent_ = 0;
  size_t being_sent_ = 0;
  bool sending_ = false;
  // What the call ends with, once the outbox has been sent.
  std::optional<absl::Status> status_;
  // The stream takes nothing more.
  bool closed_ = false;

  Task on_drained_;
  Task on_ended_;
};

void Dispatcher::AddRoute(Handlers::Method method) {
  const auto& descriptor = MethodFor(*method.prototype->GetDescriptor());
  const AccessRule& rule =
      RuleFor(absl::StrCat(descriptor.service()->name(), ".", descriptor.name()));
  const bool is_new =
      routes_.try_emplace(PathOf(descriptor), Route{std::move(method), &descriptor, &rule}).second;
  ALLSTOP_CHECK(is_new);
}

void Dispatcher::Dispatch(std::shared_ptr<ServerStream> stream) {
  if (const Route* route = Find(routes_, stream->path())) {
    std::make_shared<RoutedCall>(*this, *route, std::move(stream))->Start();
  } else {
    stream->Finish(absl::UnimplementedError(""), [](bool) {});
  }
}

}  // namespace allstop::rpc
