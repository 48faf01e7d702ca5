#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "allstop/v1/event_service.pb.h"

namespace allstop::head {

// Events that are no longer among the newest. Each source keeps its own last few, so a caller that
// causes a flood of events pushes out only its own.
class OlderEvents {
 public:
  static constexpr size_t kMostPerSource = 1000;
  static constexpr size_t kMostInAll = 10'000;

  // Events come in the order of their sequence. Returns that of one which had to make way.
  std::optional<int64_t> Add(const std::string& source, v1::Event event);

  const std::map<int64_t, v1::Event>& by_sequence() const { return events_; }

 private:
  std::map<int64_t, v1::Event> events_;
  std::map<std::string, std::deque<int64_t>> sources_;
};

}  // namespace allstop::head
