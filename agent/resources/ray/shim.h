#pragma once

#include <cstdint>
#include <string>

#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// Marks a job that `ray job submit` waits for, and hands any other over.
absl::Status ShimRay(ShimCall& call);

// The mark is a member of the job's metadata with this name and this value.
inline std::string RayMarkName(const std::string& tag) { return "allstop." + tag; }
inline std::string RayMarkValue(uint64_t launch_id) { return absl::StrCat(absl::Hex(launch_id)); }

}  // namespace allstop::resources
