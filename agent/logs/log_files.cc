#include "agent/logs/log_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "agent/logs/segments.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr size_t kChunkBytes = 64 << 10;

// Output is dropped a segment at a time, so these are small, unless there would be very many.
constexpr int64_t kUsualSegmentBytes = 1 << 20;
constexpr int64_t kMostSegments = 64;

constexpr int64_t kResolutionNanos = 10'000'000;

}  // namespace

std::optional<int64_t> LogClock::Stamp(const void* stream, bool always) {
  const int64_t now = absl::ToUnixNanos(Now().wall);
  const bool continues =
      std::exchange(last_stream_, stream) == stream && now - last_nanos_ < kResolutionNanos;
  if (continues && !always) return std::nullopt;
  last_nanos_ = std::max(now, last_nanos_ + 1);
  return last_nanos_;
}

absl::StatusOr<LogWriter> LogWriter::Open(const std::string& directory,
                                          v1::LogPosition::Stream stream, int64_t limit_bytes,
                                          std::optional<LogBudget> budget) {
  LogWriter writer;
  writer.stem_ = StemOf(directory, stream);
  writer.limit_ = limit_bytes;
  writer.segment_limit_ = std::clamp<int64_t>(
      limit_bytes / 2, 1, std::max(kUsualSegmentBytes, limit_bytes / kMostSegments));
  writer.budget_ = std::move(budget);
  const std::string fifo = writer.stem_ + "fifo";
  if (mkfifo(fifo.c_str(), 0600) != 0 && errno != EEXIST) return ErrnoError("mkfifo " + fifo);
  ASSIGN_OR_RETURN(writer.fifo_, allstop::Open(fifo, O_RDWR | O_NONBLOCK));
  if (const std::vector<Segment> segments = SegmentsOf(writer.stem_); !segments.empty()) {
    writer.segment_start_ = segments.back().start;
    writer.segment_size_ = segments.back().size;
    writer.times_size_ = segments.back().times_size;
  }
  return writer;
}

absl::StatusOr<Fd> LogWriter::OpenForJob(const std::optional<wire::Account>& user) const {
  // The owner matters to a job that opens /dev/stdout.
  if (user && fchown(fifo_.get(), user->uid(), user->gid()) != 0) {
    return ErrnoError("cannot switch to the user");
  }
  return allstop::Open(stem_ + "fifo", O_RDWR);
}

bool LogWriter::CopySome(LogClock& clock) {
  std::array<char, kChunkBytes> buffer;
  const ssize_t count = read(fifo_.get(), buffer.data(), buffer.size());
  if (count > 0) Append({buffer.data(), static_cast<size_t>(count)}, clock);
  return count > 0;
}

void LogWriter::CopyAll(LogClock& clock) {
  // Bounded, since something outside the job may have been handed the FIFO. A pipe holds 1 MiB at
  // most.
  for (int chunks = 0; chunks < 64 && CopySome(clock);) ++chunks;
}

void LogWriter::Append(absl::string_view data, LogClock& clock) {
  while (!data.empty()) {
    if (std::max(segment_size_, times_size_) >= segment_limit_)
      StartSegment(segment_start_ + segment_size_);
    const absl::string_view piece = data.substr(0, segment_limit_ - segment_size_);
    const int64_t end = segment_start_ + segment_size_ + std::ssize(piece);
    if ((!budget_ || budget_->Take(std::ssize(piece))) && Write(piece, clock)) {
      segment_size_ += std::ssize(piece);
    } else {
      StartSegment(end);  // The gap tells readers how much they have missed.
    }
    data.remove_prefix(piece.size());
  }
}

bool LogWriter::Write(absl::string_view piece, LogClock& clock) {
  const auto open = [&] {
    const int create = segment_size_ == 0 ? O_CREAT : 0;
    return allstop::Open(absl::StrCat(stem_, segment_start_), O_WRONLY | O_APPEND | create);
  };
  absl::StatusOr<Fd> segment = open();
  if (absl::IsNotFound(segment.status())) {  // It has been dropped to make room.
    StartSegment(segment_start_ + segment_size_);
    segment = open();
  }
  return segment.ok() && WriteTime(clock) && WriteAll(segment->get(), piece).ok();
}

bool LogWriter::WriteTime(LogClock& clock) {
  const std::optional<int64_t> nanos = clock.Stamp(this, /*always=*/segment_size_ == 0);
  if (!nanos) return true;
  const SegmentTime time{segment_start_ + segment_size_, *nanos};
  if (budget_ && !budget_->Take(sizeof time)) return false;
  const absl::StatusOr<Fd> file = allstop::Open(absl::StrCat(stem_, segment_start_, kTimesSuffix),
                                                O_WRONLY | O_APPEND | O_CREAT);
  times_size_ += sizeof time;
  return file.ok() &&
         WriteAll(file->get(), {reinterpret_cast<const char*>(&time), sizeof time}).ok();
}

// Also removes what the stream's limit leaves no room for once the new segment is full.
void LogWriter::StartSegment(int64_t start) {
  segment_start_ = start;
  segment_size_ = times_size_ = 0;
  MarkOffset(stem_, start);
  int64_t kept = segment_limit_;
  const std::vector<Segment> segments = SegmentsOf(stem_);
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    if (segment->start >= start) continue;
    kept += std::max(segment->size, segment->times_size);
    if (kept <= limit_ && segment->size > 0) continue;
    unlink(segment->times_path().c_str());
    unlink(segment->path().c_str());
  }
}

}  // namespace allstop::agent
