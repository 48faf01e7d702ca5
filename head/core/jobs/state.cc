#include "head/core/jobs/state.h"

#include "allstop/internal/v1/shelf.pb.h"

#include "common/model/names.h"
#include "common/model/requests.h"
#include "common/model/shelf.h"

namespace allstop::head {

Shelf::Entry Job::Pack() const {
  wire::ShelvedJob shelved;
  *shelved.mutable_job() = *record;
  for (const auto& [node, part] : parts) *shelved.add_parts() = *part.record;
  const v1::Job& job = record->job();
  return {shelved.SerializeAsString(),
          job.expired() ? std::nullopt : std::optional(FromProto(job.end_time()))};
}

Job Job::Unpack(const std::string& packed) {
  wire::ShelvedJob shelved;
  ALLSTOP_CHECK(shelved.ParseFromString(packed));
  Job job(shelved.job());
  for (const wire::PartRecord& part : shelved.parts())
    job.parts.try_emplace(part.part().node(), part);
  return job;
}

absl::StatusOr<const Job*> FindJob(const JobState& state, const std::string& id) {
  RETURN_IF_ERROR(CheckJobId(id));
  if (const Job* job = Find(state.jobs, id)) return job;
  return NoSuchJobs({id});
}

}  // namespace allstop::head
