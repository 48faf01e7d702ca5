#include "cli/client/log_follower.h"

#include "cli/output/terminal.h"
#include "common/model/host_range.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(500);
constexpr size_t kLongestLine = 64 << 10;

}  // namespace

LogFollower::LogFollower(Session& session, v1::StreamLogsRequest request, Format format)
    : session_(session), request_(std::move(request)), format_(format) {
  Connect();
}

LogFollower::~LogFollower() {
  for (auto& [key, stream] : streams_)
    PrintLines(key, stream.partial_line, /*unfinished_too=*/true);
  for (const auto& [why, nodes] : unreadable_) {
    Note("the output of ", FormatHosts({nodes.begin(), nodes.end()}), " may be incomplete: ", why);
  }
}

void LogFollower::Connect() {
  request_.clear_start_positions();
  for (const auto& [key, stream] : streams_) {
    v1::LogPosition& start = *request_.add_start_positions();
    start.set_node(key.first);
    start.set_stream(key.second);
    start.set_offset(stream.offset);
  }
  unreadable_.clear();
  call_ = session_.heads().Stream<v1::StreamLogsResponse>(
      request_, kNever, [this](const auto& response) { OnResponse(response); },
      [this](const absl::Status& status) { OnEnd(status); });
}

void LogFollower::OnResponse(const v1::StreamLogsResponse& response) {
  ++responses_;
  if (format_.json) PrintJsonLine(response);
  const Key key(response.position().node(), response.position().stream());
  if (!response.error().empty()) {
    unreadable_[response.error()].insert(key.first);
    return;
  }
  Stream& stream = streams_[key];
  const int64_t dropped = response.position().offset() - stream.offset;
  stream.offset = response.position().offset() + static_cast<int64_t>(response.data().size());
  if (format_.json) return;
  if (dropped > 0) {
    PrintLines(key, stream.partial_line, /*unfinished_too=*/true);
    Note(key.first, ": ", dropped, " bytes of output were dropped to fit the log's cap");
  }
  stream.partial_line += response.data();
  PrintLines(key, stream.partial_line,
             !format_.prefix || stream.partial_line.size() > 2 * kLongestLine);
}

void LogFollower::OnEnd(const absl::Status& status) {
  if (request_.follow() && rpc::IsUnreachable(status)) {
    retry_ = session_.loop().After(kRetryDelay, [this] { Connect(); });
  } else {
    result_ = status;
  }
}

void LogFollower::PrintLines(const Key& key, std::string& text, bool unfinished_too) const {
  std::string out;
  if (!format_.prefix) out.swap(text);
  size_t start = 0;
  for (size_t end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    absl::StrAppend(&out, key.first, ": ", absl::string_view(text).substr(start, end + 1 - start));
  }
  text.erase(0, start);
  if (unfinished_too && !text.empty())
    absl::StrAppend(&out, key.first, ": ", std::exchange(text, ""), "\n");
  const bool errors = format_.all_to_stderr || key.second == v1::LogPosition::STDERR;
  session_.Write(errors ? STDERR_FILENO : STDOUT_FILENO, out);
}

}  // namespace allstop::cli
