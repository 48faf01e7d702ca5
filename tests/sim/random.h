#pragma once

#include <cstdint>
#include <initializer_list>

#include "absl/time/time.h"

namespace allstop::sim {

// SplitMix64. The standard distributions differ between libraries, and a seed has to mean the same
// run everywhere. For that reason too, no two arguments of one call may draw from it: compilers
// evaluate them in different orders.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  // Both ends are included.
  int Between(int low, int high) { return low + static_cast<int>(Next() % (high - low + 1)); }

  bool Percent(int chance) { return Between(1, 100) <= chance; }

  absl::Duration Millis(int low, int high) {
    return absl::Microseconds(Between(1000 * low, 1000 * high));
  }

  absl::Duration UpTo(absl::Duration most) { return most * Between(0, 9973) / 9973; }

  template <typename List>
  const auto& Pick(const List& list) {
    return list[Next() % list.size()];
  }

  template <typename T>
  T OneOf(std::initializer_list<T> list) {
    return list.begin()[Next() % list.size()];
  }

 private:
  uint64_t state_;
};

}  // namespace allstop::sim
