#include "cli/client/log_follower.h"

#include "cli/output/terminal.h"
#include "common/model/host_range.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kRetryDelay = absl::Milliseconds(500);

}  // namespace

LogFollower::LogFollower(Session& session, v1::StreamLogsRequest request, LogPrinter::Format format,
                         bool json)
    : session_(session),
      request_(std::move(request)),
      printer_(format, [&session](int fd, absl::string_view text) { session.Write(fd, text); }),
      json_(json) {
  Connect();
}

LogFollower::~LogFollower() {
  printer_.EndAllLines();
  for (const auto& [why, nodes] : unreadable_) {
    Note("the output of ", FormatHosts({nodes.begin(), nodes.end()}), " may be incomplete: ", why);
  }
}

void LogFollower::Connect() {
  request_.clear_start_positions();
  for (const auto& [key, offset] : offsets_) {
    v1::LogPosition& start = *request_.add_start_positions();
    start.set_node(key.first);
    start.set_stream(key.second);
    start.set_offset(offset);
  }
  unreadable_.clear();
  call_ = session_.heads().Stream<v1::StreamLogsResponse>(
      request_, kNever, [this](const auto& response) { OnResponse(response); },
      [this](const absl::Status& status) { OnEnd(status); });
}

void LogFollower::OnResponse(const v1::StreamLogsResponse& response) {
  ++responses_;
  if (json_) PrintJsonLine(response);
  const LogPrinter::Key key(response.position().node(), response.position().stream());
  if (!response.error().empty()) {
    unreadable_[response.error()].insert(key.first);
    return;
  }
  const int64_t start = response.position().offset();
  const int64_t dropped = start - std::exchange(offsets_[key], start + std::ssize(response.data()));
  // A response without data only says where the request's tail or time puts the start.
  if (json_ || response.data().empty()) return;
  if (dropped > 0) {
    printer_.EndLine(key);
    Note(key.first, ": ", dropped, " bytes of output were dropped to fit the log's cap");
  }
  printer_.Add(response);
}

void LogFollower::OnEnd(const absl::Status& status) {
  if (request_.follow() && rpc::IsUnreachable(status)) {
    retry_ = session_.loop().After(kRetryDelay, [this] { Connect(); });
  } else {
    result_ = status;
  }
}

}  // namespace allstop::cli
