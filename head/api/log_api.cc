#include <deque>

#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kReadTimeout = absl::Seconds(10);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
constexpr size_t kMaxLogBacklog = 16;
// With its question to the agent.
constexpr size_t kBytesPerCursor = 256;

// Pulls output from agents one chunk at a time for each stream, and only as fast as the caller
// reads, so that logs cannot crowd out heartbeats or fill the head's memory.
class LogStream {
 public:
  LogStream(Driver& driver, rpc::Call call, std::string job_id, bool follow)
      : driver_(driver), call_(std::move(call)), job_id_(std::move(job_id)), follow_(follow) {}

  void Add(const v1::LogPosition& start) {
    ready_.push_back(&cursors_.emplace_back(Cursor{.position = start}));
    ++open_;
  }

  void AskMore() {
    for (; !ready_.empty() && call_->backlog() + expected_ < kMaxLogBacklog; ready_.pop_front()) {
      if (ready_.front()->has_more) ++expected_;
      Ask(*ready_.front());
    }
    if (open_ == 0) call_->Finish(absl::OkStatus());
  }

 private:
  struct Cursor {
    v1::LogPosition position;
    // Without `follow`, where the output ended when it was first read.
    std::optional<int64_t> end;
    // The agent is known to have output at that position.
    bool has_more = false;
    Subscription pending;
  };

  bool PartIsGone(const Cursor& cursor) const {
    return driver_.core().PartIsGone(job_id_, cursor.position.node());
  }

  bool AgentIsDue(const Cursor& cursor) const {
    return driver_.core().StatusOf(cursor.position.node()).value_or(NodeStatus()).expected;
  }

  void Ask(Cursor& cursor) {
    const bool wait = follow_ && !PartIsGone(cursor);
    wire::Question question;
    question.mutable_log()->set_job_id(job_id_);
    *question.mutable_log()->mutable_position() = cursor.position;
    question.mutable_log()->set_wait(wait);
    // An agent that hangs must not keep the turn of one whose output is expected.
    const absl::Duration timeout = wait && !cursor.has_more ? kNever : kReadTimeout;
    cursor.pending =
        driver_.Ask(cursor.position.node(), question, timeout,
                    [this, &cursor, wait](const auto& answer) { OnAnswer(cursor, wait, answer); });
  }

  // Every node is asked until it is known which have output, so thousands may answer at once. What
  // finds no room is dropped, and asked for again in its turn.
  bool HasRoomFor(const wire::LogAnswer& chunk) const {
    return call_->backlog() == 0 || chunk.data().size() < kBytesPerCursor ||
           (call_->backlog() < 4 * kMaxLogBacklog && chunk.data().size() <= call_->room());
  }

  void OnAnswer(Cursor& cursor, bool waited, const absl::StatusOr<wire::Answer>& answer) {
    if (std::exchange(cursor.has_more, false)) --expected_;
    if (absl::IsUnavailable(answer.status()) && (waited || AgentIsDue(cursor))) {
      cursor.pending = driver_.loop().After(kRetryDelay, [this, &cursor] {
        ready_.push_back(&cursor);
        AskMore();
      });
      return;
    }
    v1::StreamLogsResponse response;
    *response.mutable_position() = cursor.position;
    bool more = false;
    if (!answer.ok()) {
      response.set_error(MessageOf(answer.status()));
      call_->Write(response);
    } else if (const wire::LogAnswer& chunk = answer->log();
               !chunk.data().empty() && !HasRoomFor(chunk)) {
      cursor.has_more = true;
      ready_.push_back(&cursor);
      return;  // Asking goes on when the backlog has drained.
    } else if (!chunk.data().empty()) {
      response.mutable_position()->set_offset(chunk.offset());
      response.set_data(chunk.data());
      call_->Write(response);
      cursor.position.set_offset(chunk.offset() + static_cast<int64_t>(chunk.data().size()));
      if (!cursor.end) cursor.end = chunk.end_offset();
      cursor.has_more = cursor.position.offset() < chunk.end_offset();
      more = follow_ || cursor.position.offset() < *cursor.end;
    }
    if (more) {
      ready_.push_back(&cursor);
    } else {
      --open_;
    }
    AskMore();
  }

  Driver& driver_;
  rpc::Call call_;
  std::string job_id_;
  bool follow_;
  std::deque<Cursor> cursors_;
  std::deque<Cursor*> ready_;
  size_t open_ = 0;
  // Questions under way that are sure to bring output.
  size_t expected_ = 0;
};

absl::Status HandleLogs(Driver& driver, const rpc::Call& call,
                        const v1::StreamLogsRequest& request) {
  ASSIGN_OR_RETURN(const v1::Job job, driver.core().GetJob(request.job_id()));
  RETURN_IF_ERROR(CheckReach(job, call->caller().name, ReachOf(call)));
  if (job.expired()) return Refused("the logs of ", job.id(), " have expired");
  ASSIGN_OR_RETURN(const std::vector<std::string> nodes,
                   ExpandHosts(request.nodes().empty() ? job.spec().nodes() : request.nodes()));
  std::map<std::pair<std::string, int>, int64_t> offsets;
  for (const v1::LogPosition& start : request.start_positions()) {
    if (start.offset() < 0) return Invalid("a start position has a negative offset");
    offsets[{start.node(), start.stream()}] = start.offset();
  }

  RETURN_IF_ERROR(call->Reserve(2 * nodes.size() * kBytesPerCursor));
  auto stream = std::make_shared<LogStream>(driver, call, job.id(), request.follow());
  std::set<std::string> with_part;
  for (const v1::Part& part : job.parts()) with_part.insert(part.node());
  for (const std::string& node : nodes) {
    if (!with_part.contains(node)) {
      return absl::NotFoundError(absl::StrCat("the job ", job.id(), " has no part on ", node));
    }
    for (const auto kind : {v1::LogPosition::STDOUT, v1::LogPosition::STDERR}) {
      v1::LogPosition start;
      start.set_node(node);
      start.set_stream(kind);
      start.set_offset(offsets[{node, kind}]);
      stream->Add(start);
    }
  }
  call->OnDrained([stream] { stream->AskMore(); });  // Also keeps it for as long as the call lasts.
  stream->AskMore();
  return absl::OkStatus();
}

}  // namespace

void ServeLogs(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::StreamLogsRequest>(server, driver, HandleLogs);
}

}  // namespace allstop::head
