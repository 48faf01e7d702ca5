#pragma once

#include <cstdint>
#include <string>

#include "agent/resources/ray/dashboard.h"
#include "agent/resources/shared/driver.h"

namespace allstop::resources {

// A job's mark is a member of its metadata with this name and this value.
inline std::string RayMarkName(const std::string& tag) { return "allstop." + tag; }
inline std::string RayMarkValue(uint64_t launch_id) { return absl::StrCat(absl::Hex(launch_id)); }

absl::Status DriveRayJobs(const wire::HelperRequest& request, wire::HelperResponse& response);

// Whether the check finds a job that has ended gone, within a few seconds. It signals nothing.
bool HasLeftNothing(const wire::RayServer& server, const std::string& submission_id);

}  // namespace allstop::resources
