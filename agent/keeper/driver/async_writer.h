#pragma once

#include <atomic>
#include <list>
#include <map>
#include <string>
#include <thread>

#include "agent/logs/log_files.h"
#include "common/os/event_loop.h"
#include "common/os/files.h"

namespace allstop::agent {

// Does a keeper's disk work on a thread of its own, so that a disk that hangs cannot hold up a
// kill. It lasts until the process exits.
class AsyncWriter {
 public:
  // Wakes `caller` whenever everything has been saved.
  explicit AsyncWriter(EventLoop& caller) : caller_(caller) {}

  // Starts the thread. False while the machine has none to give, and the work then waits.
  bool Start();

  // Runs `work` in its turn, then `done(result)` on the caller's loop.
  template <typename Work, typename Done>
  void Run(Work work, Done done) {
    loop_.Post([this, work, done] { caller_.Post([done, result = work()] { done(result); }); });
  }

  // Waits, but only for a moment, until all work so far is done.
  void Drain();

  // Copies the stream to its log from now on.
  void Copy(LogWriter log);

  // Waits, but only for a moment, until all that the job has written is in the logs.
  void FlushLogs();

  // Replaces a file. One that cannot be written is tried again.
  void Save(std::string path, std::string bytes, Durability durability);

  // Makes `directory` again, and writes each file once more.
  void SaveAgain(std::string directory);

  // Whether every file is on disk as it was last given.
  bool saved() const { return saved_ == latest_; }

 private:
  struct Output {
    LogWriter log;
    Subscription watch;
  };

  struct Draft {
    std::string bytes;
    Durability durability;
    bool written = false;
  };

  void WriteDrafts();

  EventLoop& caller_;
  bool started_ = false;
  std::atomic<int64_t> latest_ = 0;
  std::atomic<int64_t> saved_ = 0;
  EventLoop loop_;
  // For the writer's thread only.
  std::list<Output> outputs_;
  LogClock clock_;
  std::map<std::string, Draft> drafts_;
  int64_t drafted_ = 0;
  Subscription timer_;
};

}  // namespace allstop::agent
