#pragma once

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <type_traits>
#include <vector>

namespace allstop::power {

// Returns call(item) for each item, in order, with up to `at_once` calls running at a time. If
// the machine has fewer threads to give, fewer run, down to the caller's own.
template <typename Item, typename Call>
auto ForEachAtOnce(const std::vector<Item>& items, Call call, size_t at_once = 32) {
  std::vector<std::invoke_result_t<Call, const Item&>> results(items.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < items.size(); i = next++) results[i] = call(items[i]);
  };
  std::vector<std::thread> threads;
  for (size_t i = 1; i < std::min(at_once, items.size()); ++i) {
    try {
      threads.emplace_back(work);
    } catch (const std::system_error&) {
      break;
    }
  }
  work();
  for (std::thread& thread : threads) thread.join();
  return results;
}

}  // namespace allstop::power
