#include "agent/logs/segments.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"

namespace allstop::agent {

std::vector<Segment> ListSegments(const std::string& directory) {
  std::vector<Segment> segments;
  for (const std::string& name : ListDirectory(directory).value_or(std::vector<std::string>())) {
    const std::string leaf = "/" + name;
    for (const char* stem : {kStdoutStem, kStderrStem}) {
      absl::string_view rest = leaf;
      int64_t start = 0;
      struct stat info {};
      if (absl::ConsumePrefix(&rest, stem) && absl::SimpleAtoi(rest, &start) &&
          rest == std::to_string(start) && stat((directory + leaf).c_str(), &info) == 0) {
        Segment& segment = segments.emplace_back(
            Segment{directory + stem, start, info.st_size, absl::TimeFromTimespec(info.st_mtim)});
        if (stat(segment.times_path().c_str(), &info) == 0) segment.times_size = info.st_size;
      }
    }
  }
  std::sort(segments.begin(), segments.end(),
            [](const Segment& a, const Segment& b) { return a.start < b.start; });
  return segments;
}

std::vector<Segment> SegmentsOf(const std::string& stem) {
  std::vector<Segment> segments = ListSegments(DirectoryOf(stem));
  std::erase_if(segments, [&](const Segment& segment) { return segment.stem != stem; });
  return segments;
}

std::string StemOf(const std::string& directory, v1::LogPosition::Stream stream) {
  return directory + (stream == v1::LogPosition::STDERR ? kStderrStem : kStdoutStem);
}

std::vector<SegmentTime> ReadTimes(const Segment& segment) {
  const std::string bytes = ReadFile(segment.times_path()).value_or("");
  std::vector<SegmentTime> times(bytes.size() / sizeof(SegmentTime));
  if (!times.empty()) std::memcpy(times.data(), bytes.data(), times.size() * sizeof(SegmentTime));
  return times;
}

void MarkOffset(const std::string& stem, int64_t offset) {
  Open(absl::StrCat(stem, offset), O_WRONLY | O_CREAT).IgnoreError();
}

bool DropSegment(const Segment& segment) {
  MarkOffset(segment.stem, segment.end());
  unlink(segment.times_path().c_str());
  return unlink(segment.path().c_str()) == 0 || errno == ENOENT;
}

}  // namespace allstop::agent
