#include "agent/logs/log_reading.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "agent/logs/segments.h"
#include "common/base/time.h"
#include "common/os/files.h"

namespace allstop::agent {
namespace {

constexpr int64_t kMostBytes = 64 << 10;
constexpr int kMostPieces = 512;

// One stream, with the segments that it had when this was made.
class StreamLog {
 public:
  StreamLog(const std::string& directory, v1::LogPosition::Stream stream)
      : segments_(SegmentsOf(StemOf(directory, stream))) {}

  int64_t end() const { return segments_.empty() ? 0 : segments_.back().end(); }

  // NOT_FOUND if the segment has been dropped since.
  absl::StatusOr<wire::LogAnswer> Chunk(int64_t offset) {
    wire::LogAnswer chunk;
    chunk.set_end_offset(end());
    const Segment* segment = SegmentFrom(offset);
    chunk.set_offset(std::max(offset, segment == nullptr ? end() : segment->start));
    if (segment == nullptr) return chunk;
    int64_t stop = std::min(segment->end(), chunk.offset() + kMostBytes);
    AddTime(chunk, {chunk.offset(), NanosAt(chunk.offset())});
    for (const SegmentTime& time : TimesOf(*segment)) {
      if (time.offset <= chunk.offset() || time.offset >= stop) continue;
      if (chunk.times_size() == kMostPieces) stop = time.offset;
      if (chunk.times_size() < kMostPieces) AddTime(chunk, time);
    }
    ASSIGN_OR_RETURN(const Fd file, Open(segment->path(), O_RDONLY));
    std::string& data = *chunk.mutable_data();
    data.resize(stop - chunk.offset());
    if (pread(file.get(), data.data(), data.size(), chunk.offset() - segment->start) !=
        std::ssize(data)) {
      return ErrnoError("read " + segment->path());
    }
    return chunk;
  }

  // The time of the first byte that is kept from `offset` on. Zero if that is not known, and the
  // largest there is if there is no such byte.
  int64_t NanosAt(int64_t offset) {
    const Segment* segment = SegmentFrom(offset);
    if (segment == nullptr) return INT64_MAX;
    const std::vector<SegmentTime>& times = TimesOf(*segment);
    const auto later =
        std::ranges::upper_bound(times, std::max(offset, segment->start), {}, &SegmentTime::offset);
    return later == times.begin() ? 0 : std::prev(later)->nanos;
  }

  // Where the output from that time on begins. What has no times goes by its file's.
  int64_t OffsetAt(absl::Time since) {
    int64_t skipped = 0;
    for (const Segment& segment : segments_) {
      const std::vector<SegmentTime>& times = TimesOf(segment);
      if (times.empty() && segment.size > 0 && segment.written_at >= since) return skipped;
      for (const SegmentTime& time : times) {
        if (absl::FromUnixNanos(time.nanos) < since || time.offset >= segment.end()) continue;
        // Output that was dropped just before a segment may have been recent enough too.
        return time.offset == segment.start ? skipped : time.offset;
      }
      skipped = segment.end();
    }
    return skipped;
  }

  // Where each of the last `count` lines begins, the newest first.
  std::vector<int64_t> LastLines(size_t count) const {
    std::vector<int64_t> starts;
    int64_t oldest = end();
    for (auto segment = segments_.rbegin(); segment != segments_.rend() && starts.size() < count;
         ++segment) {
      const std::string data = ReadFile(segment->path()).value_or("").substr(0, segment->size);
      if (!data.empty()) oldest = segment->start;
      for (int64_t i = std::ssize(data); i > 0 && starts.size() < count; --i) {
        if (data[i - 1] == '\n' && segment->start + i < end()) starts.push_back(segment->start + i);
      }
    }
    if (starts.size() < count && oldest < end()) starts.push_back(0);
    return starts;
  }

 private:
  static void AddTime(wire::LogAnswer& chunk, const SegmentTime& time) {
    wire::LogTime& added = *chunk.add_times();
    added.set_offset(time.offset);
    added.set_nanos(time.nanos);
  }

  const Segment* SegmentFrom(int64_t offset) const {
    const auto found = std::ranges::find_if(
        segments_, [&](const Segment& one) { return one.size > 0 && one.end() > offset; });
    return found == segments_.end() ? nullptr : &*found;
  }

  const std::vector<SegmentTime>& TimesOf(const Segment& segment) {
    const auto [entry, added] = times_.try_emplace(segment.start);
    if (added) entry->second = ReadTimes(segment);
    return entry->second;
  }

  const std::vector<Segment> segments_;
  std::map<int64_t, std::vector<SegmentTime>> times_;
};

int64_t EndOf(const wire::LogAnswer& chunk) { return chunk.offset() + std::ssize(chunk.data()); }

// Leaves out the pieces that are later than `nanos`.
void Trim(wire::LogAnswer& chunk, int64_t nanos) {
  Repeated<wire::LogTime>& times = *chunk.mutable_times();
  const auto later =
      std::ranges::find_if(times, [&](const wire::LogTime& time) { return time.nanos() > nanos; });
  if (later == times.end()) return;
  chunk.mutable_data()->resize(later->offset() - chunk.offset());
  times.erase(later, times.end());
}

absl::StatusOr<wire::LogAnswer> ReadChunks(const std::string& directory,
                                           const wire::LogQuestion& question) {
  const v1::LogPosition& one = question.position();
  const v1::LogPosition& other = question.other();
  ASSIGN_OR_RETURN(wire::LogAnswer answer, StreamLog(directory, one.stream()).Chunk(one.offset()));
  if (!question.has_other()) return answer;
  ASSIGN_OR_RETURN(*answer.mutable_other(),
                   StreamLog(directory, other.stream()).Chunk(other.offset()));
  // A second look, since one stream may have grown while the other was read. Only the chunk whose
  // stream goes on later is trimmed, so that the other is sure to get ahead.
  const int64_t next = StreamLog(directory, one.stream()).NanosAt(EndOf(answer));
  const int64_t other_next = StreamLog(directory, other.stream()).NanosAt(EndOf(answer.other()));
  next <= other_next ? Trim(*answer.mutable_other(), next) : Trim(answer, other_next);
  return answer;
}

// A line counts by the time of its end, so a progress bar that still moves is among the last.
void SkipToTail(std::vector<StreamLog>& logs, size_t count, std::vector<int64_t>& starts) {
  std::vector<std::tuple<int64_t, size_t, int64_t>> lines;
  std::vector<int64_t> tails;
  for (size_t i = 0; i < logs.size(); ++i) {
    int64_t line_end = tails.emplace_back(logs[i].end());
    for (const int64_t start : logs[i].LastLines(count)) {
      lines.emplace_back(logs[i].NanosAt(line_end - 1), i, start);
      line_end = start;
    }
  }
  std::ranges::sort(lines, std::greater());
  lines.resize(std::min(lines.size(), count));
  for (const auto& [nanos, i, start] : lines) tails[i] = std::min(tails[i], start);
  for (size_t i = 0; i < logs.size(); ++i) starts[i] = std::max(starts[i], tails[i]);
}

wire::LogAnswer FindStart(const std::string& directory, const wire::LogQuestion& question) {
  std::vector<StreamLog> logs = {{directory, question.position().stream()},
                                 {directory, question.other().stream()}};
  std::vector<int64_t> starts(logs.size());
  for (size_t i = 0; question.has_since_time() && i < logs.size(); ++i) {
    starts[i] = logs[i].OffsetAt(FromProto(question.since_time()));
  }
  if (question.has_tail_lines()) SkipToTail(logs, question.tail_lines(), starts);
  wire::LogAnswer answer;
  answer.set_offset(starts[0]);
  answer.mutable_other()->set_offset(starts[1]);
  return answer;
}

}  // namespace

absl::StatusOr<wire::LogAnswer> ReadLog(const std::string& directory,
                                        const wire::LogQuestion& question) {
  if (question.has_tail_lines() || question.has_since_time()) return FindStart(directory, question);
  while (true) {
    absl::StatusOr<wire::LogAnswer> answer = ReadChunks(directory, question);
    if (!absl::IsNotFound(answer.status())) return answer;  // Or else it has just been dropped.
  }
}

}  // namespace allstop::agent
