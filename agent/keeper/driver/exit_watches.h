#pragma once

#include <map>
#include <set>

#include "common/os/event_loop.h"
#include "common/os/process.h"

namespace allstop::agent {

// Wakes the loop, once, when one of some processes exits.
class ExitWatches {
 public:
  explicit ExitWatches(EventLoop& loop) : loop_(loop) {}

  void Set(const std::set<ProcessId>& ids) {
    std::erase_if(watches_, [&](const auto& watch) { return !ids.contains(watch.first); });
    for (const ProcessId& id : ids) {
      const auto [entry, added] = watches_.try_emplace(id);
      Watch& watch = entry->second;
      if (!added) continue;
      watch.pidfd = OpenProcess(id);
      watch.wake = watch.pidfd.valid()
                       ? loop_.WhenReadable(watch.pidfd.get(), [&watch] { watch.wake = {}; })
                       : loop_.After({}, [] {});
    }
  }

 private:
  struct Watch {
    Fd pidfd;
    Subscription wake;
  };

  EventLoop& loop_;
  std::map<ProcessId, Watch> watches_;
};

}  // namespace allstop::agent
