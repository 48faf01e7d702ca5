#include "common/model/names.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

// A slow reader only falls behind in the event log, and holds no more than this.
constexpr size_t kMaxEventBacklog = 64;

class EventStream {
 public:
  EventStream(const Core& core, rpc::Call call, v1::StreamEventsRequest request)
      : log_(core.events()),
        journal_(core.journal()),
        call_(std::move(call)),
        request_(std::move(request)) {
    sent_ = request_.after_sequence();
    history_end_ = request_.after_sequence() == 0 ? newest() : INT64_MIN;
    last_ = request_.follow() ? INT64_MAX : newest();
  }

  void SendMore() {
    if (sent_ < history_end_ && !SendOlderEvents()) return;
    if (sent_ != last_ && (sent_ < oldest() - 1 || sent_ > newest())) {
      return call_->Finish(absl::OutOfRangeError(absl::StrCat(
          "the head has the events ", oldest(), " to ", newest(), ", not those after ", sent_)));
    }
    for (; sent_ < std::min(last_, newest()) && HasRoom(); ++sent_) {
      const LoggedEvent& next = log_.recent()[sent_ + 1 - oldest()];
      if (!journal_.Stored(next.revision)) {
        if (!request_.follow() && journal_.Settled(next.revision)) last_ = sent_;
        break;
      }
      SendIfWanted(next.event);
    }
    if (sent_ == last_) call_->Finish(absl::OkStatus());
  }

  Subscription observer;

 private:
  int64_t oldest() const { return log_.recent().empty() ? 1 : log_.recent()[0].event.sequence(); }
  int64_t newest() const { return oldest() + static_cast<int64_t>(log_.recent().size()) - 1; }

  bool HasRoom() const { return call_->backlog() < kMaxEventBacklog; }

  // False if there are more to come.
  bool SendOlderEvents() {
    const std::map<int64_t, v1::Event>& older = log_.older();
    for (auto next = older.upper_bound(sent_); next != older.end() && next->first <= history_end_;
         ++next) {
      if (!HasRoom()) return false;
      if (!journal_.Stored(log_.older_revision())) {
        if (request_.follow() || !journal_.Settled(log_.older_revision())) return false;
        last_ = history_end_ = sent_;
        return true;
      }
      SendIfWanted(next->second);
      sent_ = next->first;
    }
    sent_ = std::max(sent_, std::min(oldest() - 1, history_end_));
    return true;
  }

  void SendIfWanted(const v1::Event& event) {
    if (!Matches(event)) return;
    v1::StreamEventsResponse response;
    *response.mutable_event() = event;
    // A store may have events from before this was left out of them.
    if (event.kind() == v1::Event::PART_STUCK) {
      response.mutable_event()->set_detail(WithoutHookOutput(event.detail()));
    }
    call_->Write(response);
  }

  bool Matches(const v1::Event& event) const {
    return FromProto(event.time()) >= FromProto(request_.since_time()) &&
           (request_.job_id().empty() || request_.job_id() == event.job_id()) &&
           (request_.node_set().empty() || request_.node_set() == event.node_set());
  }

  const EventLog& log_;
  const Journal& journal_;
  rpc::Call call_;
  v1::StreamEventsRequest request_;
  int64_t sent_ = 0;
  // Up to here the reader has asked for whatever is kept, so a gap is no error.
  int64_t history_end_ = 0;
  int64_t last_ = 0;
};

}  // namespace

void ServeEvents(rpc::Server& server, Driver& driver) {
  server.Handle<v1::StreamEventsRequest>([&](const auto& call, const auto& request) {
    if (!request.job_id().empty()) RETURN_IF_ERROR(CheckJobId(request.job_id()));
    if (!request.node_set().empty()) RETURN_IF_ERROR(CheckNodeSetName(request.node_set()));
    auto stream = std::make_shared<EventStream>(driver.core(), call, request);
    stream->observer = driver.Observe([raw = stream.get()] { raw->SendMore(); });
    call->OnEnded([stream] {});  // Keeps the stream for as long as the call lasts.
    return absl::OkStatus();
  });
}

}  // namespace allstop::head
