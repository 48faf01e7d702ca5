// A stream's output is kept in segments, each named after the offset of its first byte, such as
// stdout.0 and stdout.1048576. Where output was dropped there is a gap. If that is at the end, an
// empty segment marks where the stream has got to.
//
// Beside a segment, a file such as stdout.0.times has a SegmentTime for each piece of it, which is
// written before that piece. Output without one has no known time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "allstop/v1/job_service.pb.h"

namespace allstop::agent {

inline constexpr char kStdoutStem[] = "/stdout.";
inline constexpr char kStderrStem[] = "/stderr.";

inline constexpr char kTimesSuffix[] = ".times";

// In the machine's byte order.
struct SegmentTime {
  // In the stream.
  int64_t offset = 0;
  // Since 1970. They rise through both streams of a part, and so give their order.
  int64_t nanos = 0;
};

struct Segment {
  std::string path() const { return stem + std::to_string(start); }
  std::string times_path() const { return path() + kTimesSuffix; }
  int64_t end() const { return start + size; }

  // The part's directory and the stream's stem.
  std::string stem;
  int64_t start = 0;
  int64_t size = 0;
  absl::Time written_at;
  int64_t times_size = 0;
};

// Those of both streams in a part's directory, by rising offset.
std::vector<Segment> ListSegments(const std::string& directory);

// Those of one stream.
std::vector<Segment> SegmentsOf(const std::string& stem);

std::string StemOf(const std::string& directory, v1::LogPosition::Stream stream);

std::vector<SegmentTime> ReadTimes(const Segment& segment);

// Makes sure that a segment starts at `offset`.
void MarkOffset(const std::string& stem, int64_t offset);

// Its writer may be another process, and may be running. False if the file stays.
bool DropSegment(const Segment& segment);

}  // namespace allstop::agent
