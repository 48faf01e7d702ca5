// Errors: passing them up, giving them context, and the stable reasons of the API.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

#define RETURN_IF_ERROR(expression)                                            \
  do {                                                                         \
    if (absl::Status failure_ = (expression); !failure_.ok()) return failure_; \
  } while (false)

#define ALLSTOP_PASTE_INNER(a, b) a##b
#define ALLSTOP_PASTE(a, b) ALLSTOP_PASTE_INNER(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ALLSTOP_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                                \
  if (!result.ok()) return result.status();                  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN(target, expression) \
  ALLSTOP_ASSIGN_OR_RETURN(ALLSTOP_PASTE(result_, __LINE__), target, expression)

// An assertion that stays on in optimised builds.
#define ALLSTOP_CHECK(condition) \
  ((condition) ? void() : ::allstop::CheckFailed(#condition, __FILE__, __LINE__))

namespace allstop {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

// "<what>: <errno in words>", with the matching code.
absl::Status ErrnoError(absl::string_view what);

// Puts "<context>: " before the message of an error.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

template <typename... Pieces>
absl::Status Refused(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// A reason crosses the network in the "allstop-reason" trailer.
namespace reason {
inline constexpr char kEarlierAttempt[] = "EARLIER_ATTEMPT";
inline constexpr char kJobCancelled[] = "JOB_CANCELLED";
inline constexpr char kNodeDrained[] = "NODE_DRAINED";
inline constexpr char kNodeNotConnected[] = "NODE_NOT_CONNECTED";
inline constexpr char kNodeQuarantined[] = "NODE_QUARANTINED";
inline constexpr char kNodeFencing[] = "NODE_FENCING";
inline constexpr char kNotLeading[] = "NOT_LEADING";
inline constexpr char kSearchIncomplete[] = "SEARCH_INCOMPLETE";
inline constexpr char kStoreFailed[] = "STORE_FAILED";
}  // namespace reason

absl::Status WithReason(absl::Status status, absl::string_view reason);
std::string ReasonOf(const absl::Status& status);

// An error that has crossed a socket as three fields. The reason may be empty.
absl::Status StatusFrom(int code, absl::string_view message, absl::string_view reason);

}  // namespace allstop
