#include "agent/logs/log_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "agent/logs/segments.h"
#include "common/os/files.h"

namespace allstop::agent {
namespace {

constexpr size_t kChunkBytes = 64 << 10;

// Output is dropped a segment at a time, so these are small, unless there would be very many.
constexpr int64_t kUsualSegmentBytes = 1 << 20;
constexpr int64_t kMostSegments = 64;

std::string StemOf(const std::string& directory, v1::LogPosition::Stream stream) {
  return directory + (stream == v1::LogPosition::STDERR ? kStderrStem : kStdoutStem);
}

}  // namespace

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

bool LogWriter::CopySome() {
  std::array<char, kChunkBytes> buffer;
  const ssize_t count = read(fifo_.get(), buffer.data(), buffer.size());
  if (count > 0) Append({buffer.data(), static_cast<size_t>(count)});
  return count > 0;
}

void LogWriter::CopyAll() {
  // Bounded, since something outside the job may have been handed the FIFO. A pipe holds 1 MiB at
  // most.
  for (int chunks = 0; chunks < 64 && CopySome();) ++chunks;
}

void LogWriter::Append(absl::string_view data) {
  while (!data.empty()) {
    if (segment_size_ >= segment_limit_) StartSegment(segment_start_ + segment_size_);
    const absl::string_view piece = data.substr(0, segment_limit_ - segment_size_);
    const int64_t end = segment_start_ + segment_size_ + std::ssize(piece);
    if ((!budget_ || budget_->Take(std::ssize(piece))) && Write(piece)) {
      segment_size_ += std::ssize(piece);
    } else {
      StartSegment(end);  // The gap tells readers how much they have missed.
    }
    data.remove_prefix(piece.size());
  }
}

bool LogWriter::Write(absl::string_view piece) {
  const auto open = [&] {
    const int create = segment_size_ == 0 ? O_CREAT : 0;
    return allstop::Open(absl::StrCat(stem_, segment_start_), O_WRONLY | O_APPEND | create);
  };
  absl::StatusOr<Fd> segment = open();
  if (absl::IsNotFound(segment.status())) {  // It has been dropped to make room.
    StartSegment(segment_start_ + segment_size_);
    segment = open();
  }
  return segment.ok() && WriteAll(segment->get(), piece).ok();
}

// Also removes what the stream's limit leaves no room for once the new segment is full.
void LogWriter::StartSegment(int64_t start) {
  segment_start_ = start;
  segment_size_ = 0;
  MarkOffset(stem_, start);
  int64_t kept = segment_limit_;
  const std::vector<Segment> segments = SegmentsOf(stem_);
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    if (segment->start >= start) continue;
    kept += segment->size;
    if (kept > limit_ || segment->size == 0) unlink(segment->path().c_str());
  }
}

absl::StatusOr<wire::LogAnswer> ReadLog(const std::string& directory,
                                        const v1::LogPosition& position) {
  const std::vector<Segment> segments = SegmentsOf(StemOf(directory, position.stream()));
  wire::LogAnswer answer;
  answer.set_offset(position.offset());
  if (segments.empty()) return answer;
  answer.set_end_offset(segments.back().end());
  const auto segment = std::find_if(segments.begin(), segments.end() - 1, [&](const Segment& one) {
    return one.size > 0 && one.end() > position.offset();
  });
  answer.set_offset(std::max(position.offset(), segment->start));

  const absl::StatusOr<Fd> file = Open(segment->path(), O_RDONLY);
  if (absl::IsNotFound(file.status())) return ReadLog(directory, position);  // Just dropped.
  RETURN_IF_ERROR(file.status());
  std::string& data = *answer.mutable_data();
  data.resize(kChunkBytes);
  const ssize_t count =
      pread(file->get(), data.data(), data.size(), answer.offset() - segment->start);
  if (count < 0) return ErrnoError("read " + segment->path());
  data.resize(count);
  return answer;
}

}  // namespace allstop::agent
