// Ways to keep blocking work off an event loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "common/os/event_loop.h"

namespace allstop {

// Runs `task` on a new thread that nobody waits for. False if the machine has no thread to give.
[[nodiscard]] bool StartThread(Task task);

// Starts the thread that RunElsewhere falls back on, while there still are threads to be had.
void ReserveThread();

// Runs `task` on a thread of its own, or failing that, in its turn on the reserved one.
void RunElsewhere(Task task);

// Runs `work` elsewhere, then `done(result)` on the loop. The caller bounds how many run at once,
// and the loop has to last until the process exits.
template <typename Work, typename Done>
void InBackground(EventLoop& loop, Work work, Done done) {
  RunElsewhere([&loop, work = std::make_shared<Work>(std::move(work)), done = std::move(done)] {
    loop.Post([done, result = (*work)()] { done(result); });
  });
}

// One thread that runs tasks in order. The destructor waits for those that are queued.
class Worker {
 public:
  Worker() : thread_([this] { Run(); }) {}
  ~Worker();

  void Submit(Task task);

 private:
  void Run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;  // An empty task ends the thread.
  std::thread thread_;
};

}  // namespace allstop
