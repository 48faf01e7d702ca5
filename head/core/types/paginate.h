#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "common/base/printable.h"
#include "common/base/status.h"
#include "common/model/names.h"

namespace allstop::head {

// A page ends once it has this much. With its last entry, it then stays within the 4 MiB that
// gRPC's clients take by default.
inline constexpr size_t kPageBytes = size_t{1} << 20;

inline std::string PageTokenAfter(const std::string& key) { return absl::WebSafeBase64Escape(key); }

// The last key of the page before the one that is asked for. Empty for the first page.
template <typename Request>
absl::StatusOr<std::string> KeyBeforePage(const Request& request) {
  if (request.page_size() < 0) return Invalid("the page size is negative");
  std::string key;
  if (!absl::WebSafeBase64Unescape(request.page_token(), &key) ||
      (!request.page_token().empty() && !CheckJobId(absl::StrReplaceAll(key, {{"/", "-"}})).ok())) {
    return Invalid(Quote(request.page_token()), " is not a page token");
  }
  return key;
}

// Calls `take` for each entry after the page token, until it has said yes often enough to fill a
// page, or `searched_enough` says so. Returns the next token.
template <typename Map, typename Request, typename Take>
absl::StatusOr<std::string> Paginate(
    const Map& map, const Request& request, Take take,
    const std::function<bool()>& searched_enough = [] { return false; }) {
  ASSIGN_OR_RETURN(std::string last, KeyBeforePage(request));
  int room = request.page_size() == 0 ? 100 : std::min(request.page_size(), 1000);
  for (auto entry = map.upper_bound(last); entry != map.end(); ++entry) {
    if (room == 0 || searched_enough()) return PageTokenAfter(last);
    last = entry->first;
    if (take(entry->second)) --room;
  }
  return "";
}

}  // namespace allstop::head
