#include "head/core/types/older_events.h"

namespace allstop::head {

std::optional<int64_t> OlderEvents::Add(const std::string& source, v1::Event event) {
  auto giver = sources_.try_emplace(source).first;
  const int64_t sequence = event.sequence();
  giver->second.push_back(sequence);
  events_[sequence] = std::move(event);
  if (giver->second.size() <= kMostPerSource) {
    if (events_.size() <= kMostInAll) return std::nullopt;
    // The source with the most events, and of several such the one with the oldest.
    giver = std::max_element(sources_.begin(), sources_.end(), [](const auto& a, const auto& b) {
      return std::pair(a.second.size(), b.second.front()) <
             std::pair(b.second.size(), a.second.front());
    });
  }
  const int64_t dropped = giver->second.front();
  giver->second.pop_front();
  if (giver->second.empty()) sources_.erase(giver);
  events_.erase(dropped);
  return dropped;
}

}  // namespace allstop::head
