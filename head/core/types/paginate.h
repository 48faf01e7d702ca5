#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <string>

#include "absl/strings/escaping.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/model/names.h"

namespace allstop::head {

// A page ends once it has this much. With its last entry, it then stays within the 4 MiB that
// gRPC's clients take by default.
inline constexpr size_t kPageBytes = size_t{1} << 20;

inline std::string PageTokenAfter(const std::string& key) { return absl::WebSafeBase64Escape(key); }

template <typename Value, typename Visit>
void ForEachAfter(const std::map<std::string, Value>& map, const std::string& after, Visit visit) {
  for (auto entry = map.upper_bound(after); entry != map.end(); ++entry) {
    if (!visit(entry->first, entry->second)) return;
  }
}

// Calls `take` for each entry after the page token, until it has said yes often enough to fill a
// page, or `searched_enough` says so. Returns the next token.
template <typename Map, typename Request, typename Take>
absl::StatusOr<std::string> Paginate(
    const Map& map, const Request& request, Take take,
    const std::function<bool()>& searched_enough = [] { return false; }) {
  if (request.page_size() < 0) return Invalid("the page size is negative");
  int room = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000);
  std::string after;
  if (!absl::WebSafeBase64Unescape(request.page_token(), &after) ||
      (!request.page_token().empty() && !CheckJobId(after).ok())) {
    return Invalid(Quote(request.page_token()), " is not a page token");
  }
  std::string last;
  bool more = false;
  ForEachAfter(map, after, [&](const std::string& key, const auto& value) {
    more = room == 0 || searched_enough();
    if (more) return false;
    last = key;
    if (take(value)) --room;
    return true;
  });
  return more ? PageTokenAfter(last) : "";
}

}  // namespace allstop::head
