#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "common/base/time.h"
#include "common/os/fd.h"

namespace allstop {

using Task = std::function<void()>;

// Ends a timer or a watch when it is destroyed or replaced, which its own task may do.
class [[nodiscard]] Subscription {
 public:
  Subscription() = default;
  explicit Subscription(Task end) : end_(std::move(end)) {}
  Subscription(Subscription&& other) noexcept : end_(std::exchange(other.end_, nullptr)) {}
  Subscription& operator=(Subscription&& other) noexcept {
    std::swap(end_, other.end_);
    return *this;
  }
  ~Subscription() {
    if (end_) end_();
  }

 private:
  Task end_;
};

// A subscription that does nothing but keep `held` alive.
template <typename T>
Subscription Owning(T held) {
  return Subscription([shared = std::make_shared<T>(std::move(held))] {});
}

// Runs tasks on one thread: when a descriptor is ready, at a time, or when posted. Only Post may be
// called from another thread. The loop has to outlive its subscriptions.
class EventLoop {
 public:
  EventLoop();

  void Post(Task task);

  Subscription At(BootTime time, Task task);
  Subscription After(absl::Duration delay, Task task);

  // Level-triggered. The subscription has to end before `fd` is closed.
  Subscription WhenReadable(int fd, Task task);
  // For kernel files that announce a change, such as cgroup.events.
  Subscription WhenChanged(int fd, Task task);

  // Blocks `signals` and handles them as events. Call it before any other thread is started.
  Subscription OnSignals(std::initializer_list<int> signals, std::function<void(int)> handler);

  // Runs each time before the loop sleeps, so that a burst of events is answered as one.
  void BeforeSleep(Task task) { before_sleep_ = std::move(task); }

  // Returns after Stop, and may then be called again.
  void Run();
  void Stop() { stopped_ = true; }
  bool stopping() const { return stopped_; }

 private:
  Subscription Watch(int fd, uint32_t events, Task task);
  void RunPosted();
  void RunTimers();
  void ArmTimer();

  Fd epoll_;
  Fd wake_;
  Fd timer_;
  BootTime armed_for_ = kNever;
  uint64_t next_id_ = 0;
  std::map<uint64_t, std::shared_ptr<Task>> watches_;
  std::map<std::pair<BootTime, uint64_t>, Task> timers_;
  Task before_sleep_;
  bool stopped_ = false;

  std::mutex posted_mutex_;
  std::vector<Task> posted_;

  Subscription wake_watch_;
  Subscription timer_watch_;
};

}  // namespace allstop
