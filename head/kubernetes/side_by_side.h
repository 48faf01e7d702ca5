#pragma once

#include <algorithm>
#include <cstddef>
#include <future>
#include <memory>
#include <vector>

#include "common/base/status.h"
#include "common/os/background.h"

namespace allstop::head {

inline constexpr size_t kRunsAtOnce = 8;

// Calls `work` with each item, a few at a time, since each takes a run of kubectl and there may be
// thousands. Returns one of the failures.
template <typename Item, typename Work>
absl::Status SideBySide(std::vector<Item>& items, const Work& work) {
  std::vector<std::future<absl::Status>> results;
  for (size_t first = 0; first < std::min(kRunsAtOnce, items.size()); ++first) {
    const auto task = std::make_shared<std::packaged_task<absl::Status()>>([&items, &work, first] {
      absl::Status status;
      for (size_t i = first; i < items.size(); i += kRunsAtOnce) status.Update(work(items[i]));
      return status;
    });
    results.push_back(task->get_future());
    if (!StartThread([task] { (*task)(); })) (*task)();
  }
  absl::Status status;
  for (std::future<absl::Status>& result : results) status.Update(result.get());
  return status;
}

}  // namespace allstop::head
