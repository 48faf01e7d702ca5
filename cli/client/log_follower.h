#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "allstop/v1/job_service.pb.h"
#include "cli/client/session.h"
#include "cli/output/log_printer.h"

namespace allstop::cli {

// Prints a job's output while the session's loop runs. When it follows, it picks up where it was
// after the head has been away.
class LogFollower {
 public:
  // With `json` it prints the responses instead, one to a line.
  LogFollower(Session& session, v1::StreamLogsRequest request, LogPrinter::Format format,
              bool json);
  // Prints the lines that never ended.
  ~LogFollower();

  // Set once there is nothing more to come.
  const std::optional<absl::Status>& result() const { return result_; }
  // Counts what has arrived.
  int64_t responses() const { return responses_; }
  // The nodes whose output could not be read to its end, by reason.
  const std::map<std::string, std::set<std::string>>& unreadable() const { return unreadable_; }

 private:
  void Connect();
  void OnResponse(const v1::StreamLogsResponse& response);
  void OnEnd(const absl::Status& status);

  Session& session_;
  v1::StreamLogsRequest request_;
  LogPrinter printer_;
  bool json_;
  std::map<LogPrinter::Key, int64_t> offsets_;
  std::map<std::string, std::set<std::string>> unreadable_;
  int64_t responses_ = 0;
  std::optional<absl::Status> result_;
  std::unique_ptr<rpc::ClientCall> call_;
  Subscription retry_;
};

}  // namespace allstop::cli
