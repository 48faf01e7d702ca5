// The warning about a resource that a user has named, and that no look has found. Such a resource
// counts as gone, which would mislead a user who has mistyped its name. The warning is in the
// receipt from the first look that finds nothing until any look finds something.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"

namespace allstop {

// It also holds for something that came and went between two looks.
std::string UnmatchedWarning(const v1::Resource& resource);

bool IsUnmatchedWarning(absl::string_view warning);

// Returns whether there were any.
bool EraseUnmatchedWarnings(Repeated<std::string>& warnings);

}  // namespace allstop
