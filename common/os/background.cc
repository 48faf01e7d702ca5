#include "common/os/background.h"

#include <system_error>

namespace allstop {
namespace {

Worker& Reserved() {
  static auto& worker = *new Worker;
  return worker;
}

}  // namespace

bool StartThread(Task task) {
  try {
    std::thread(std::move(task)).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void ReserveThread() { Reserved(); }

void RunElsewhere(Task task) {
  if (!StartThread(task)) Reserved().Submit(std::move(task));
}

Worker::~Worker() {
  Submit(nullptr);
  thread_.join();
}

void Worker::Submit(Task task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void Worker::Run() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !tasks_.empty(); });
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    if (!task) return;
    task();
  }
}

}  // namespace allstop
