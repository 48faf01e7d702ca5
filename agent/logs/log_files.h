// A part's output on disk. Each stream is a FIFO that the job writes to, and a row of segments.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/logs/log_budget.h"
#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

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
  bool CopySome();
  void CopyAll();

 private:
  LogWriter() = default;

  void Append(absl::string_view data);
  bool Write(absl::string_view piece);
  void StartSegment(int64_t start);

  std::string stem_;
  int64_t limit_ = 0;
  int64_t segment_limit_ = 0;
  std::optional<LogBudget> budget_;
  Fd fifo_;
  // Of the last segment. It is not kept open, so that dropping it frees its room at once.
  int64_t segment_start_ = 0;
  int64_t segment_size_ = 0;
};

// One chunk from `position`, or from the oldest output that is kept if that is later.
absl::StatusOr<wire::LogAnswer> ReadLog(const std::string& directory,
                                        const v1::LogPosition& position);

}  // namespace allstop::agent
