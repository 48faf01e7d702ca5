// A part's output on disk. Each stream is a FIFO that the job writes to, and a row of segments.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/logs/log_budget.h"
#include "allstop/internal/v1/account.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "common/base/protos.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// Stamps the pieces of one part's output. Both of its writers share it.
class LogClock {
 public:
  // The time for output that has just come, or unset if it can go under the last one. `stream` is
  // any address that tells the streams apart.
  std::optional<int64_t> Stamp(const void* stream, bool always);

 private:
  const void* last_stream_ = nullptr;
  int64_t last_nanos_ = 0;
};

// Copies one stream from its FIFO into segments, keeping the newest output within a limit.
class LogWriter {
 public:
  // Carries on where an earlier writer stopped. The limit is this stream's, the budget the node's.
  static absl::StatusOr<LogWriter> Open(const std::string& directory,
                                        v1::LogPosition::Stream stream, int64_t limit_bytes,
                                        std::optional<LogBudget> budget = std::nullopt);

  // The end for the job. It is open for reading too, so that the job waits rather than dies of
  // SIGPIPE while a dead keeper is being replaced.
  absl::StatusOr<Fd> OpenForJob(const std::optional<wire::Account>& user) const;

  // Readable when there is something to copy.
  int source() const { return fifo_.get(); }

  // Returns false if there was nothing. What there is no room for is dropped, so that the job
  // does not block.
  bool CopySome(LogClock& clock);
  void CopyAll(LogClock& clock);

 private:
  LogWriter() = default;

  void Append(absl::string_view data, LogClock& clock);
  bool Write(absl::string_view piece, LogClock& clock);
  bool WriteTime(LogClock& clock);
  void StartSegment(int64_t start);

  std::string stem_;
  int64_t limit_ = 0;
  int64_t segment_limit_ = 0;
  std::optional<LogBudget> budget_;
  Fd fifo_;
  // Of the last segment. It is not kept open, so that dropping it frees its room at once.
  int64_t segment_start_ = 0;
  int64_t segment_size_ = 0;
  int64_t times_size_ = 0;
};

}  // namespace allstop::agent
