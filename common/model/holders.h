// What head, agent and CLI agree on about the holders of devices.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/node_check.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "common/base/time.h"
#include "common/model/host_range.h"
#include "common/model/resources.h"

namespace allstop {

// How long an agent looks. A driver without persistence mode takes a second or so for each GPU.
inline constexpr absl::Duration kHolderSearchTime = absl::Seconds(20);

// For a receipt, and for a node.
inline constexpr int kMostNamedStrays = 16;

// Work that a daemon runs for a job often ends by itself once the job has gone. A suspect gets this
// long to do so, before it makes a part STUCK.
inline constexpr absl::Duration kTimeToFollow = absl::Seconds(1);

// Such as "pid 4711 (python3) of alice on gpu0".
inline std::string ShowHolder(const v1::Holder& holder) {
  std::string text = absl::StrCat("pid ", holder.pid());
  if (!holder.process_name().empty()) absl::StrAppend(&text, " (", holder.process_name(), ")");
  if (!holder.user().empty()) absl::StrAppend(&text, " of ", holder.user());
  return absl::StrCat(text, " on ", holder.device());
}

// Checks all but the paging, and returns the nodes that the request names.
inline absl::StatusOr<std::set<std::string>> CheckHolderRequest(
    const v1::ListHoldersRequest& request) {
  if (request.device_paths_size() > kMostResources) {
    return Invalid("there are more than ", kMostResources, " devices");
  }
  for (const std::string& path : request.device_paths()) {
    v1::Resource resource;
    resource.mutable_device_claim()->set_path(path);
    RETURN_IF_ERROR(CheckResource(resource));
  }
  if (request.nodes().empty()) return std::set<std::string>();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(request.nodes()));
  return std::set<std::string>(names.begin(), names.end());
}

// Checks all but the nodes.
absl::Status CheckFreeRequest(const v1::FreeGpusRequest& request);

// For the record: the first strays that the request names, and its reason.
std::string DescribeFreeing(const v1::FreeGpusRequest& request);

// The helper keeps its own deadlines. This one is for a helper that is stuck in the kernel.
absl::Duration LongestNodeCheck(const wire::NodeCheck& check);

Repeated<v1::Holder> HoldersIn(const wire::StrayReport& report);

// Replaces a list of strays by the first of those `found`, with the suspects ahead of the rest. One
// that was not found stays if `is_unseen` says that the search could not have found it.
void UpdateStrays(Repeated<v1::Holder>& named, Repeated<v1::Holder> found,
                  const std::function<bool(const v1::Holder&)>& is_unseen);

// Whether the part's command has succeeded, or has never run. Any other may still have been waiting
// for work that a daemon runs for it.
bool HasHandedOver(const v1::Receipt& receipt);

// Whether a job that ends for this cause answers for its suspects, even if a command has succeeded.
bool AnswersForSuspects(const v1::Cause& cause);

// Marks it among the strays, or adds it to them.
void NameSuspect(Repeated<v1::Holder>& strays, const v1::Holder& suspect);

std::string DescribeSuspect(const v1::Holder& suspect);

// A result that neither closes a node nor gets it powered off.
v1::Check AboutAStray(v1::Check::Result result, const std::string& detail);

}  // namespace allstop
