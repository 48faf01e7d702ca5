#pragma once

#include <string>

#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {

// Checks everything but the timeout, and returns the cancel that the request asks for.
absl::StatusOr<wire::Cancel> CheckCancel(const v1::CancelJobsRequest& request,
                                         const std::string& actor, absl::Time now);

}  // namespace allstop
