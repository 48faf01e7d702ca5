// The rules for ids and names. A valid one is safe as a file name and as a program's argument.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"

namespace allstop {

// A certificate has no room for a longer one.
inline constexpr size_t kLongestNodeName = 63;

absl::Status CheckJobId(absl::string_view id);
absl::Status CheckNodeName(absl::string_view name);
absl::Status CheckNodeSetName(absl::string_view name);
absl::Status CheckLabel(absl::string_view key, absl::string_view value);
absl::Status CheckReason(absl::string_view reason);

// Instance ids may hold '/' and ':', so they are not safe as file names.
absl::Status CheckInstanceId(absl::string_view id);

// "host:port", with an IPv6 host in brackets.
struct Address {
  std::string host;
  int port = 0;

  static absl::StatusOr<Address> Parse(absl::string_view text);
  std::string ToString() const { return absl::StrCat(host, ":", port); }
  bool IsWildcard() const { return host == "0.0.0.0" || host == "[::]"; }
};

// "; did you mean 'x'?" if a candidate is close to `word`, and otherwise nothing.
std::string Suggestion(absl::string_view word, const std::vector<std::string>& candidates);

// The first label of a DNS name. An IP address stays whole.
absl::string_view ShortHostName(absl::string_view name);

// Whether two spellings of a choice agree, ignoring case, outer spaces, and '-' against '_'.
bool SameChoice(absl::string_view a, absl::string_view b);

// "FAILED_NODES" as people type it: "failed-nodes".
std::string ChoiceName(absl::string_view enum_name);

}  // namespace allstop
