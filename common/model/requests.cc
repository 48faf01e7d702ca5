#include "common/model/requests.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop {
namespace {

constexpr size_t kMaxLabels = 64;

}  // namespace

absl::Status CheckLabels(const StringMap& labels) {
  if (labels.size() > kMaxLabels) return Invalid("there are more than ", kMaxLabels, " labels");
  for (const auto& label : labels) RETURN_IF_ERROR(CheckLabel(label.first, label.second));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> CheckJobIds(const Repeated<std::string>& ids) {
  if (static_cast<size_t>(ids.size()) > kMaxJobIds)
    return Invalid("there are more than ", kMaxJobIds, " job ids");
  std::vector<std::string> unique;
  std::set<absl::string_view> seen;
  for (const std::string& id : ids) {
    RETURN_IF_ERROR(CheckJobId(id));
    if (seen.insert(id).second) unique.push_back(id);
  }
  return unique;
}

absl::StatusOr<absl::Duration> CheckTimeout(const google::protobuf::Duration& timeout,
                                            absl::Duration time_left) {
  ASSIGN_OR_RETURN(const absl::Duration wanted,
                   CheckDuration(timeout, "timeout", {}, absl::Hours(24 * 365)));
  const absl::Duration margin = std::min(time_left / 4, absl::Milliseconds(500));
  return std::clamp(time_left - margin, absl::ZeroDuration(), wanted);
}

absl::StatusOr<absl::Duration> CheckTimeout(const v1::WaitJobsRequest& request,
                                            absl::Duration time_left) {
  if (request.job_ids().empty()) return Invalid("give at least one job id");
  return CheckTimeout(request.has_timeout() ? request.timeout() : ToProto(absl::Seconds(60)),
                      time_left);
}

absl::Status CheckAttempt(const v1::JobSpec& spec) {
  if (!spec.has_attempt()) return absl::OkStatus();
  if (spec.attempt().number() < 0) return Invalid("the attempt's number is negative");
  return Annotate(CheckJobId(spec.attempt().name()), "the attempt's name");
}

absl::Status NotYours(const std::string& job_id, const std::string& owner) {
  return absl::PermissionDeniedError(
      absl::StrCat("the job ", job_id, " belongs to ", owner, "; ask them, or an admin"));
}

absl::Status SearchIncomplete(absl::string_view why) {
  return WithReason(absl::UnavailableError(why), reason::kSearchIncomplete);
}

absl::Status NoSuchJobs(const std::vector<std::string>& ids,
                        const std::vector<std::string>& unsearched) {
  const std::string listed = absl::StrJoin(ids, ", ");
  if (unsearched.empty()) return absl::NotFoundError("no such job: " + listed);
  return SearchIncomplete(absl::StrCat(listed, " was not found, but ", FormatHosts(unsearched),
                                       " could not be searched"));
}

absl::Status TombstonesNotStored(absl::string_view store_error) {
  return WithReason(
      absl::UnavailableError(absl::StrCat(
          "no such job, but one may still start, since the cancel could not be stored: ",
          store_error)),
      reason::kStoreFailed);
}

}  // namespace allstop
