#include "head/api/log_cursor.h"

#include <algorithm>
#include <utility>

#include "common/base/time.h"

namespace allstop::head {
namespace {

struct Piece {
  int64_t nanos = 0;
  v1::LogPosition position;
  absl::string_view data;
};

void AddPieces(const wire::LogAnswer& chunk, v1::LogPosition position, std::vector<Piece>& pieces) {
  absl::string_view rest = chunk.data();
  position.set_offset(chunk.offset());
  for (int i = 0; !rest.empty(); ++i) {
    const bool last = i + 1 >= chunk.times_size();
    const absl::string_view data =
        last ? rest : rest.substr(0, chunk.times(i + 1).offset() - position.offset());
    pieces.push_back({i < chunk.times_size() ? chunk.times(i).nanos() : 0, position, data});
    position.set_offset(position.offset() + std::ssize(data));
    rest.remove_prefix(data.size());
  }
}

// Each stream keeps its own order, even if its node's clock has gone back.
std::vector<v1::StreamLogsResponse> Merge(const std::vector<std::vector<Piece>>& streams,
                                          bool each_time) {
  std::vector<v1::StreamLogsResponse> responses;
  const std::vector<Piece>& one = streams[0];
  const std::vector<Piece>& other = streams[1];
  for (size_t i = 0, j = 0; i < one.size() || j < other.size();) {
    const bool first = j == other.size() || (i < one.size() && one[i].nanos <= other[j].nanos);
    const Piece& piece = first ? one[i++] : other[j++];
    if (each_time || responses.empty() ||
        responses.back().position().stream() != piece.position.stream()) {
      *responses.emplace_back().mutable_position() = piece.position;
      if (piece.nanos != 0)
        *responses.back().mutable_time() = ToProto(absl::FromUnixNanos(piece.nanos));
    }
    responses.back().mutable_data()->append(piece.data.data(), piece.data.size());
  }
  return responses;
}

v1::StreamLogsResponse At(const v1::LogPosition& position, const std::string& error = "") {
  v1::StreamLogsResponse response;
  *response.mutable_position() = position;
  response.set_error(error);
  return response;
}

}  // namespace

LogCursor::LogCursor(const v1::StreamLogsRequest& request,
                     const std::vector<v1::LogPosition>& starts, bool seeks)
    : request_(&request), seeks_(seeks) {
  for (const v1::LogPosition& start : starts) streams_.push_back({start});
}

bool LogCursor::has_more() const {
  return std::ranges::any_of(streams_,
                             [](const Stream& one) { return one.position.offset() < one.end; });
}

wire::LogQuestion LogCursor::Question(bool more_may_come) const {
  wire::LogQuestion question;
  question.set_job_id(request_->job_id());
  *question.mutable_position() = streams_[0].position;
  if (streams_.size() > 1) *question.mutable_other() = streams_[1].position;
  // The first answer comes at once, since it shows whether the agent reads both streams.
  question.set_wait(more_may_come && streams_[0].first_end);
  if (seeks_ && request_->has_tail_lines()) question.set_tail_lines(request_->tail_lines());
  if (seeks_ && request_->has_since_time()) *question.mutable_since_time() = request_->since_time();
  return question;
}

std::optional<LogCursor> LogCursor::SplitIfUnmerged(const wire::LogAnswer& answer) {
  if (streams_.size() == 1 || answer.has_other() || seeks_) return std::nullopt;
  LogCursor other(*request_, {streams_[1].position}, /*seeks=*/false);
  streams_.pop_back();
  return other;
}

std::vector<v1::StreamLogsResponse> LogCursor::Advance(const wire::LogAnswer& answer,
                                                       bool more_may_come) {
  if (std::exchange(seeks_, false)) {
    if (!answer.has_other()) return Fail("its agent is too old to skip output");
    streams_[0].position.set_offset(answer.offset());
    streams_[1].position.set_offset(answer.other().offset());
    return {At(streams_[0].position), At(streams_[1].position)};
  }
  std::vector<std::vector<Piece>> pieces(2);
  std::vector<v1::StreamLogsResponse> errors;
  open_ = more_may_come;
  for (size_t i = 0; i < streams_.size(); ++i) {
    Stream& stream = streams_[i];
    const wire::LogAnswer& chunk = i == 0 ? answer : answer.other();
    AddPieces(chunk, stream.position, pieces[i]);
    stream.end = chunk.end_offset();
    if (!stream.first_end) stream.first_end = stream.end;
    // Clients see a gap by the offset of the data after it, so one at the very end has to be an
    // error.
    const bool lost_its_end =
        !more_may_come && chunk.offset() == stream.end && stream.position.offset() < stream.end;
    if (lost_its_end)
      errors.push_back(At(stream.position, "it was dropped to make room on the node's disk"));
    if (lost_its_end || !chunk.data().empty())
      stream.position.set_offset(chunk.offset() + std::ssize(chunk.data()));
    open_ =
        open_ || stream.position.offset() < (request_->follow() ? stream.end : *stream.first_end);
  }
  std::vector<v1::StreamLogsResponse> responses = Merge(pieces, request_->timestamps());
  responses.insert(responses.end(), errors.begin(), errors.end());
  return responses;
}

std::vector<v1::StreamLogsResponse> LogCursor::Fail(const std::string& why) {
  open_ = false;
  std::vector<v1::StreamLogsResponse> responses;
  responses.reserve(streams_.size());
  for (const Stream& stream : streams_) responses.push_back(At(stream.position, why));
  return responses;
}

}  // namespace allstop::head
