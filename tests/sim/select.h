#pragma once

#include "common/model/records.h"

namespace allstop {

// What a store that holds `records` answers.
inline Page Select(const Records& records, const Query& query) {
  Page page;
  for (const KeyRange& range : query.ranges) {
    auto next = records.lower_bound(range.begin);
    for (; next != records.end() && next->first < range.end; ++next) {
      if (!page.Add(query, next->first, next->second)) return page;
    }
  }
  return page;
}

}  // namespace allstop
