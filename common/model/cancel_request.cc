#include "common/model/cancel_request.h"

#include <algorithm>
#include <array>

#include "common/model/job_selector.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/requests.h"

namespace allstop {
namespace {

absl::Status CheckCancelFilter(const v1::JobFilter& filter) {
  if (filter.ByteSizeLong() == 0)
    return Invalid("the filter is empty; set `all` to cancel every job");
  for (const int number : filter.states()) {
    const auto state = static_cast<v1::Job::State>(number);
    if (IsFinal(state)) {
      return Invalid("a job that is ", v1::Job::State_Name(state),
                     " has ended, so it cannot be cancelled");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<wire::Cancel> CheckCancel(const v1::CancelJobsRequest& request,
                                         const std::string& actor, absl::Time now) {
  const std::array ways = {!request.job_ids().empty(), !request.label_selector().empty(),
                           request.has_filter()};
  if (std::ranges::count(ways, true) != 1) {
    return Invalid("give either job ids, a label selector or a filter");
  }
  RETURN_IF_ERROR(CheckJobIds(request.job_ids()).status());
  RETURN_IF_ERROR(JobSelector::Make(request.filter(), request.label_selector(), now).status());
  if (request.has_filter()) RETURN_IF_ERROR(CheckCancelFilter(request.filter()));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  wire::Cancel cancel;
  ASSIGN_OR_RETURN(*cancel.mutable_policy(), CheckStopPolicy(request.stop_policy()));
  *cancel.mutable_cause() = MakeCause(v1::Cause::REQUESTED, "", request.reason(), now);
  cancel.mutable_cause()->set_actor(actor);
  return cancel;
}

}  // namespace allstop
