// The checks of JobService requests that head and agent both serve.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/job_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {

// In one request.
inline constexpr size_t kMaxJobIds = 10'000;

absl::Status CheckLabels(const StringMap& labels);

// The ids in order, without repeats.
absl::StatusOr<std::vector<std::string>> CheckJobIds(const Repeated<std::string>& ids);

absl::Status CheckAttempt(const v1::JobSpec& spec);

// How long to wait, so that the answer still reaches a caller whose deadline is `time_left` away.
absl::StatusOr<absl::Duration> CheckTimeout(const google::protobuf::Duration& timeout,
                                            absl::Duration time_left);
absl::StatusOr<absl::Duration> CheckTimeout(const v1::WaitJobsRequest& request,
                                            absl::Duration time_left);

absl::Status SearchIncomplete(absl::string_view why);

// NOT_FOUND, unless some nodes could not be searched.
absl::Status NoSuchJobs(const std::vector<std::string>& ids,
                        const std::vector<std::string>& unsearched = {});

// For a user who asks for more than to see another's job.
absl::Status NotYours(const std::string& job_id, const std::string& owner);

// The answer to a cancel of unknown ids whose tombstones could not be stored.
absl::Status TombstonesNotStored(absl::string_view store_error);

}  // namespace allstop
