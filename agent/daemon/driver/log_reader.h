#pragma once

#include <memory>

#include "agent/daemon/driver/driver.h"
#include "common/os/background.h"

namespace allstop::agent {

// Answers the head's questions about logs, deferring those that are to wait until there is output.
// The disk is touched only from a thread of its own.
class LogReader {
 public:
  explicit LogReader(Driver& driver);

  Subscription Answer(const wire::LogQuestion& question, const Driver::Reply& reply);

 private:
  struct Reading;

  void ReadIfDue(const std::shared_ptr<Reading>& reading);
  void OnWrites();

  Driver& driver_;
  Fd inotify_;
  Subscription inotify_watch_;
  // Counts the times that any watched log has been written to.
  int64_t writes_ = 0;
  Worker worker_;
};

}  // namespace allstop::agent
