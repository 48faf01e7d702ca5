#include <deque>

#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "head/api/api.h"
#include "head/api/log_cursor.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kReadTimeout = absl::Seconds(10);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(250);
constexpr size_t kMaxLogBacklog = 16;
// With its question to the agent.
constexpr size_t kBytesPerCursor = 256;
constexpr int kMostTailLines = 1'000'000;

size_t BytesIn(const wire::LogAnswer& answer) {
  return answer.data().size() + answer.other().data().size();
}

// Pulls output from agents one chunk at a time for each node, and only as fast as the caller reads,
// so that logs cannot crowd out heartbeats or fill the head's memory.
class LogStream {
 public:
  LogStream(Driver& driver, rpc::Call call, v1::StreamLogsRequest request)
      : driver_(driver), call_(std::move(call)), request_(std::move(request)) {}

  const v1::StreamLogsRequest& request() const { return request_; }

  void Add(LogCursor cursor) {
    ready_.push_back(&readers_.emplace_back(Reader{std::move(cursor)}));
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
  struct Reader {
    LogCursor cursor;
    // The agent is known to have output at the cursor.
    bool has_more = false;
    Subscription pending;
  };

  bool MoreMayCome(const Reader& reader) const {
    return request_.follow() && !driver_.core().PartIsGone(request_.job_id(), reader.cursor.node());
  }

  bool AgentIsDue(const Reader& reader) const {
    return driver_.core().StatusOf(reader.cursor.node()).value_or(NodeStatus()).expected;
  }

  void Ask(Reader& reader) {
    const bool wait = MoreMayCome(reader);
    wire::Question question;
    *question.mutable_log() = reader.cursor.Question(wait);
    // An agent that hangs must not keep the turn of one whose output is expected.
    const absl::Duration timeout = wait && !reader.has_more ? kNever : kReadTimeout;
    reader.pending =
        driver_.Ask(reader.cursor.node(), question, timeout,
                    [this, &reader, wait](const auto& answer) { OnAnswer(reader, wait, answer); });
  }

  // Every node is asked until it is known which have output, so thousands may answer at once. What
  // finds no room is dropped, and asked for again in its turn.
  bool HasRoomFor(const wire::LogAnswer& answer) const {
    const size_t bytes = BytesIn(answer);
    return call_->backlog() == 0 || bytes < kBytesPerCursor ||
           (call_->backlog() < 4 * kMaxLogBacklog && bytes <= call_->room());
  }

  void OnAnswer(Reader& reader, bool waited, const absl::StatusOr<wire::Answer>& answer) {
    if (std::exchange(reader.has_more, false)) --expected_;
    if (absl::IsUnavailable(answer.status()) && (waited || AgentIsDue(reader))) {
      reader.pending = driver_.loop().After(kRetryDelay, [this, &reader] {
        ready_.push_back(&reader);
        AskMore();
      });
      return;
    }
    if (answer.ok() && !HasRoomFor(answer->log())) {
      reader.has_more = true;
      ready_.push_back(&reader);
      return;  // Asking goes on when the backlog has drained.
    }
    LogCursor& cursor = reader.cursor;
    if (auto other = answer.ok() ? cursor.SplitIfUnmerged(answer->log()) : std::nullopt)
      Add(*other);
    for (const v1::StreamLogsResponse& response : answer.ok()
                                                      ? cursor.Advance(answer->log(), waited)
                                                      : cursor.Fail(MessageOf(answer.status()))) {
      call_->Write(response);
    }
    if (cursor.open()) {
      reader.has_more = BytesIn(answer->log()) > 0 && cursor.has_more();
      ready_.push_back(&reader);
    } else {
      --open_;
    }
    AskMore();
  }

  Driver& driver_;
  rpc::Call call_;
  const v1::StreamLogsRequest request_;
  std::deque<Reader> readers_;
  std::deque<Reader*> ready_;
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
  if (request.tail_lines() < 0 || request.tail_lines() > kMostTailLines) {
    return Invalid("the tail must be from 0 to ", kMostTailLines, " lines");
  }
  std::map<std::string, std::map<int, int64_t>> offsets;
  for (const v1::LogPosition& start : request.start_positions()) {
    if (start.offset() < 0) return Invalid("a start position has a negative offset");
    offsets[start.node()][start.stream()] = start.offset();
  }

  RETURN_IF_ERROR(call->Reserve(2 * nodes.size() * kBytesPerCursor));
  auto stream = std::make_shared<LogStream>(driver, call, request);
  std::set<std::string> with_part;
  for (const v1::Part& part : job.parts()) with_part.insert(part.node());
  for (const std::string& node : nodes) {
    if (!with_part.contains(node)) {
      return absl::NotFoundError(absl::StrCat("the job ", job.id(), " has no part on ", node));
    }
    const bool seeks =
        (request.has_tail_lines() || request.has_since_time()) && !offsets.contains(node);
    std::vector<v1::LogPosition> starts;
    for (const auto kind : {v1::LogPosition::STDOUT, v1::LogPosition::STDERR}) {
      v1::LogPosition& start = starts.emplace_back();
      start.set_node(node);
      start.set_stream(kind);
      start.set_offset(offsets[node][kind]);
    }
    stream->Add(LogCursor(stream->request(), starts, seeks));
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
