#pragma once

#include <algorithm>
#include <utility>

namespace allstop {

// The value under a key, or null.
template <typename Map>
auto* Find(Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

// For a repeated field that serves as a set.
template <typename List, typename Item>
void AddOnce(List& list, Item item) {
  if (std::ranges::count(list, item) == 0) list.Add(std::move(item));
}

}  // namespace allstop
