// Ways to keep blocking work off an event loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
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

// Waits for `work` no longer than `patience`, and then leaves it running with nothing returned. If
// the machine has no thread to give, it runs here.
template <typename Work>
auto RunWithin(absl::Duration patience, Work work) -> std::optional<decltype(work())> {
  const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
  auto result = task->get_future();
  if (!StartThread([task] { (*task)(); })) (*task)();
  if (result.wait_for(absl::ToChronoNanoseconds(patience)) != std::future_status::ready)
    return std::nullopt;
  return result.get();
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
