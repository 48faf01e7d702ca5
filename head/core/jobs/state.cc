#include "head/core/jobs/state.h"

#include "common/model/names.h"
#include "common/model/requests.h"
#include "head/core/jobs/job.h"

namespace allstop::head {

absl::StatusOr<const Job*> FindJob(const JobState& state, const std::string& id) {
  RETURN_IF_ERROR(CheckJobId(id));
  if (const Job* job = state.jobs.Find(id)) return job;
  return NoSuchJobs({id});
}

}  // namespace allstop::head
