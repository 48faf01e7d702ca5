// A stream's output is kept in segments, each named after the offset of its first byte, such as
// stdout.0 and stdout.1048576. Where output was dropped there is a gap. If that is at the end, an
// empty segment marks where the stream has got to.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace allstop::agent {

inline constexpr char kStdoutStem[] = "/stdout.";
inline constexpr char kStderrStem[] = "/stderr.";

struct Segment {
  std::string path() const { return stem + std::to_string(start); }
  int64_t end() const { return start + size; }

  // The part's directory and the stream's stem.
  std::string stem;
  int64_t start = 0;
  int64_t size = 0;
  absl::Time written_at;
};

// Those of both streams in a part's directory, by rising offset.
std::vector<Segment> ListSegments(const std::string& directory);

// Those of one stream.
std::vector<Segment> SegmentsOf(const std::string& stem);

// Makes sure that a segment starts at `offset`.
void MarkOffset(const std::string& stem, int64_t offset);

// Its writer may be another process, and may be running. False if the file stays.
bool DropSegment(const Segment& segment);

}  // namespace allstop::agent
