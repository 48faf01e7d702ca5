#pragma once

#include <sys/types.h>

#include <list>

#include "cli/exec/job_control.h"
#include "common/os/event_loop.h"

namespace allstop::cli {

// Passes on a warning, such as SIGUSR1, to those that would have got it without `allstop exec`. The
// witnesses of common/part/witness.h tell who those are.
class Warnings {
 public:
  // Starts the witness in this process's group.
  Warnings(EventLoop& loop, const JobControl& control);
  ~Warnings();

  void OnOwn(int signal);
  // The witness beside the command has got it, and so has the command.
  void OnSeenInCgroup(int signal) { Note(signal, Reach::kCgroup); }

 private:
  enum class Reach { kProcess, kGroup, kCgroup };

  // What has come of one call of the sender's. The processes hear of it in any order.
  struct Sending {
    int signal = 0;
    bool own = false;
    Reach reach = Reach::kProcess;
    Subscription timer;
  };

  Sending& Note(int signal, Reach reach);
  void PassOn(std::list<Sending>::iterator sending);

  EventLoop& loop_;
  const JobControl& control_;
  pid_t witness_ = -1;
  Fd witness_pidfd_;
  Fd news_;
  Subscription news_watch_;
  std::list<Sending> sendings_;
};

}  // namespace allstop::cli
