// Host ranges such as "gpu[01-16,20],rack[1-2]-n[1-4]". Zero padding is kept.
#pragma once

#include <string>
#include <vector>

#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop {

inline constexpr size_t kMaxHosts = 100'000;

// The node names in the order written. A name that is not valid, or appears twice, is an error.
absl::StatusOr<std::vector<std::string>> ExpandHosts(absl::string_view ranges);
absl::StatusOr<std::vector<std::string>> ExpandHosts(const Repeated<std::string>& ranges);

// The inverse of ExpandHosts: it keeps the order.
std::string FoldHosts(const std::vector<std::string>& names);

// Sorts numbers within names by value, then folds.
std::string FormatHosts(std::vector<std::string> names);

// "node2" comes before "node10".
bool NaturalLess(const std::string& a, const std::string& b);

}  // namespace allstop
