#include "common/power/aws_groups.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "common/power/for_each.h"

namespace allstop::power {
namespace {

constexpr ptrdiff_t kIdsPerGroupCall = 50;

absl::Status OnlyIfPassing(const absl::Status& status) {
  const bool passing = absl::StrContains(status.message(), "(Throttling)") ||
                       absl::StrContains(status.message(), "(ResourceContention)");
  return passing ? status : absl::OkStatus();
}

}  // namespace

std::string AwsErrorCode(const absl::StatusOr<RunResult>& result) {
  constexpr absl::string_view kLead = "An error occurred (";
  const size_t lead = result.ok() ? result->errors.find(kLead.data()) : std::string::npos;
  if (lead == std::string::npos) return "";
  const size_t start = lead + kLead.size();
  return result->errors.substr(start, result->errors.find(')', start) - start);
}

std::string AutoScalingGroupOf(const Json& instance) {
  for (const Json& tag : ListAt(instance, "Tags")) {
    if (TextAt(tag, "Key") == "aws:autoscaling:groupName") return TextAt(tag, "Value");
  }
  return "";
}

absl::StatusOr<Names> AutoScaling::Counted(const Names& ids) const {
  Names counted;
  for (auto next = ids.begin(); next != ids.end();) {
    const auto first = std::exchange(next, next + std::min(kIdsPerGroupCall, ids.end() - next));
    ASSIGN_OR_RETURN(const Json listed,
                     cli_.ListOf(cli_.Run(Concat({"autoscaling", "describe-auto-scaling-instances",
                                                  "--query=AutoScalingInstances", "--instance-ids"},
                                                 {first, next}))));
    for (const Json& member : listed) {
      const std::string id = TextAt(member, "InstanceId");
      const std::string state = TextAt(member, "LifecycleState");
      const bool leaving = state.starts_with("Terminat") || state.starts_with("Detach");
      if (!leaving && std::find(first, next, id) != next) counted.push_back(id);
    }
  }
  return counted;
}

ByName<absl::Status> AutoScaling::Shrink(const Names& ids) const {
  const absl::StatusOr<Names> counted = Counted(ids);
  ByName<absl::Status> results = AllGet(ids, OnlyIfPassing(counted.status()));
  if (!counted.ok()) return results;
  const auto terminate = [&](const std::string& id) {
    return OnlyIfPassing(
        cli_.StatusOf(cli_.Run({"autoscaling", "terminate-instance-in-auto-scaling-group",
                                "--instance-id", id, "--should-decrement-desired-capacity"})));
  };
  const std::vector<absl::Status> taken = ForEachAtOnce(*counted, terminate, kSingleCallsAtOnce);
  for (size_t i = 0; i < taken.size(); ++i) results[(*counted)[i]] = taken[i];
  return results;
}

int AutoScaling::MinimumSize(const std::string& group) const {
  // As JSON, since a group's name may have any character.
  const absl::StatusOr<Json> size = cli_.JsonOf(
      cli_.Run({"autoscaling", "describe-auto-scaling-groups", "--auto-scaling-group-names",
                Json::array({group}).dump(), "--query=AutoScalingGroups[0].MinSize"}));
  return size.ok() && size->is_number() ? size->get<int>() : 0;
}

}  // namespace allstop::power
