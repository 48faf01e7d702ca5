#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "common/base/protos.h"

namespace allstop::head {

// How far one caller has got in one node's output. It makes the questions to the agent, and turns
// the answers into responses.
class LogCursor {
 public:
  // `starts` has one or both of the node's streams. The request has to outlive the cursor.
  LogCursor(const v1::StreamLogsRequest& request, const std::vector<v1::LogPosition>& starts,
            bool seeks);

  const std::string& node() const { return streams_[0].position.node(); }
  // Whether more is to be asked for, and whether the agent is known to have some of it.
  bool open() const { return open_; }
  bool has_more() const;

  // With `more_may_come`, the agent holds its answer until there is output.
  wire::LogQuestion Question(bool more_may_come) const;
  std::vector<v1::StreamLogsResponse> Advance(const wire::LogAnswer& answer, bool more_may_come);
  std::vector<v1::StreamLogsResponse> Fail(const std::string& why);

  // An agent that reads one stream at a time needs a cursor for each.
  std::optional<LogCursor> SplitIfUnmerged(const wire::LogAnswer& answer);

 private:
  struct Stream {
    v1::LogPosition position;
    // Where the output ended when it was first read, and when it was last read.
    std::optional<int64_t> first_end;
    int64_t end = 0;
  };

  const v1::StreamLogsRequest* request_;
  std::vector<Stream> streams_;
  // The agent has yet to say where the request's tail or time puts the start.
  bool seeks_;
  bool open_ = true;
};

}  // namespace allstop::head
