#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/string_view.h"
#include "allstop/v1/job_service.pb.h"

namespace allstop::cli {

// Prints the output of a job's nodes. With labels, whole lines are printed, so that nodes do not
// cut into each other. But a progress bar, which is a line that a carriage return rewrites, shows
// at once.
class LogPrinter {
 public:
  struct Format {
    // Put the node's name before each line.
    bool prefix = false;
    // And the time at which the line began.
    bool timestamps = false;
    // Keep standard output free for something else.
    bool all_to_stderr = false;
  };
  using Key = std::pair<std::string, v1::LogPosition::Stream>;
  using Write = std::function<void(int fd, absl::string_view text)>;

  LogPrinter(Format format, Write write) : format_(format), write_(std::move(write)) {}

  void Add(const v1::StreamLogsResponse& response);
  // Prints what is left of a line that will not be finished.
  void EndLine(const Key& key);
  void EndAllLines();

 private:
  struct Line {
    std::string label;
    // What has yet to be printed.
    std::string text;
    bool is_bar = false;
  };

  int DescriptorOf(const Key& key) const;
  std::string LabelFor(const v1::StreamLogsResponse& response) const;
  void Render(const Key& key, Line& line, std::string& out);
  void Flush(const Key& key, const std::string& out) const;
  void ShowBars() const;

  Format format_;
  Write write_;
  // Only those that are unfinished.
  std::map<Key, Line> lines_;
  // The stream whose line has been printed in part, and the last byte of that.
  std::optional<Key> open_;
  char last_ = '\n';
};

}  // namespace allstop::cli
