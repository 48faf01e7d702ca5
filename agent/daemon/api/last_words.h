#pragma once

#include <map>
#include <string>

#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// The reports that nodes will never change: their part of a job is cancelled and gone. A client
// waits in a series of short calls, and each would otherwise ask thousands of nodes anew.
class LastWords {
 public:
  using ByNode = std::map<std::string, wire::PartReport>;

  explicit LastWords(EventLoop& loop) : loop_(loop) {}

  // Ignores any other report.
  void Keep(const std::string& node, const wire::PartReport& report);

  // A job that nobody asks about for a while is forgotten.
  const ByNode& Of(const std::string& job_id);

 private:
  struct Job {
    ByNode reports;
    Subscription expiry;
  };

  void Prolong(const std::string& job_id);

  EventLoop& loop_;
  std::map<std::string, Job> jobs_;
};

}  // namespace allstop::agent
