#include "common/model/unmatched.h"

#include <algorithm>

#include "common/model/resources.h"

namespace allstop {
namespace {

// Programs of other releases recognise the warning by these words.
constexpr char kAfterName[] =
    " matches nothing that Allstop has seen; if that is a typo, the real one is not stopped";

}  // namespace

std::string UnmatchedWarning(const v1::Resource& resource) {
  return ShowResource(resource) + kAfterName;
}

bool IsUnmatchedWarning(absl::string_view warning) {
  return warning.substr(std::min(warning.find(' '), warning.size())) == kAfterName;
}

bool EraseUnmatchedWarnings(Repeated<std::string>& warnings) {
  const int before = warnings.size();
  warnings.erase(std::remove_if(warnings.begin(), warnings.end(), IsUnmatchedWarning),
                 warnings.end());
  return warnings.size() < before;
}

}  // namespace allstop
