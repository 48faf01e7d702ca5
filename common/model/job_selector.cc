#include "common/model/job_selector.h"

#include <vector>

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/requests.h"

namespace allstop {
namespace {

constexpr int kMostChoices = 64;

absl::Status CheckChoices(const v1::JobFilter& filter) {
  if (filter.owners_size() > kMostChoices || filter.states_size() > kMostChoices) {
    return Invalid("a filter can have at most ", kMostChoices, " owners, and as many states");
  }
  if (std::ranges::count(filter.owners(), "") > 0) return Invalid("an owner is empty");
  for (const int state : filter.states()) {
    if (!v1::Job::State_IsValid(state)) return Invalid("a state has the unknown value ", state);
  }
  return filter.node_set().empty() ? absl::OkStatus() : CheckNodeSetName(filter.node_set());
}

}  // namespace

absl::StatusOr<JobSelector> JobSelector::Make(const v1::JobFilter& filter, const StringMap& labels,
                                              absl::Time now) {
  RETURN_IF_ERROR(CheckLabels(labels));
  RETURN_IF_ERROR(CheckLabels(filter.labels()));
  RETURN_IF_ERROR(CheckChoices(filter));
  JobSelector selector;
  selector.filter_ = filter;
  selector.labels_ = labels;
  ASSIGN_OR_RETURN(const std::vector<std::string> nodes, ExpandHosts(filter.nodes()));
  if (nodes.empty() && !filter.nodes().empty()) return Invalid("the filter's nodes are empty");
  selector.nodes_.insert(nodes.begin(), nodes.end());
  if (filter.has_older_than()) {
    ASSIGN_OR_RETURN(const absl::Duration age,
                     CheckDuration(filter.older_than(), "age", {}, absl::Hours(24 * 36525)));
    selector.created_by_ = now - age;
  }
  return selector;
}

absl::StatusOr<JobSelector> JobSelector::Make(const v1::ListJobsRequest& request, absl::Time now) {
  v1::JobFilter filter = request.filter();
  if ((!request.states().empty() && !filter.states().empty()) ||
      (!request.node_set().empty() && !filter.node_set().empty()) ||
      (!request.node().empty() && !filter.nodes().empty())) {
    return Invalid("give the states, the set and the node in the filter or beside it, not both");
  }
  filter.mutable_states()->MergeFrom(request.states());
  if (!request.node_set().empty()) filter.set_node_set(request.node_set());
  if (!request.node().empty()) {
    RETURN_IF_ERROR(CheckNodeName(request.node()));
    filter.add_nodes(request.node());
  }
  return Make(filter, request.label_selector(), now);
}

bool JobSelector::WantsOnlyUnfinishedJobs() const {
  return !filter_.states().empty() && std::ranges::none_of(filter_.states(), [](int state) {
    return IsFinal(static_cast<v1::Job::State>(state));
  });
}

absl::Status CheckOwnersAre(const v1::JobFilter& filter, const std::string& user) {
  for (const std::string& owner : filter.owners()) {
    if (owner == user) continue;
    return absl::PermissionDeniedError(
        absl::StrCat("only an admin can cancel the jobs of ", Quote(owner)));
  }
  return absl::OkStatus();
}

bool RunsOnAny(const v1::JobSpec& spec, const std::set<std::string>& nodes) {
  return std::ranges::any_of(ExpandHosts(spec.nodes()).value_or(std::vector<std::string>()),
                             [&](const std::string& name) { return nodes.contains(name); });
}

}  // namespace allstop
