#include <algorithm>

#include "agent/resources/claims/open_files.h"
#include "agent/resources/claims/outer_containers.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "common/base/printable.h"
#include "common/model/resources.h"

namespace allstop::resources {
namespace {

// The path may have been removed since it was claimed, or lead to a new file.
absl::StatusOr<FileHolders> FindHoldersOfBoth(const wire::FileId& claimed, const std::string& path,
                                              const Suspects& suspects) {
  const auto matter = [&](pid_t pid) { return suspects.Include(pid); };
  ASSIGN_OR_RETURN(FileHolders holders, FindHolders(claimed, matter));
  const absl::StatusOr<wire::FileId> current = IdentifyFile(path);
  if (absl::IsNotFound(current.status())) return holders;
  RETURN_IF_ERROR(current.status());
  if (Same(*current, claimed)) return holders;
  ASSIGN_OR_RETURN(const FileHolders more, FindHolders(*current, matter));
  holders.restless = holders.restless || more.restless;
  for (const ProcessId& process : more.found) {
    if (std::count(holders.found.begin(), holders.found.end(), process) == 0) {
      holders.found.push_back(process);
    }
  }
  return holders;
}

absl::Status DriveDeviceClaim(const wire::HelperRequest& request, wire::HelperResponse& response) {
  const v1::Resource& resource = request.tracked().resource();
  const std::string& path = resource.device_claim().path();
  wire::DeviceWatch watch;
  if (!watch.ParseFromString(response.memory())) {
    response.mutable_check()->set_permanent(true);
    return Refused("the claim's record is damaged");
  }
  if (!watch.has_file()) {
    ASSIGN_OR_RETURN(*watch.mutable_file(), IdentifyFile(path));
    response.set_memory(watch.SerializeAsString());
  }
  if (request.rung() == wire::HelperRequest::SURVEY) {
    response.set_seen(std::any_of(request.pids().begin(), request.pids().end(),
                                  [&](pid_t pid) { return HasOpen(pid, watch.file()); }));
    return absl::OkStatus();
  }
  const Suspects suspects(request, request.start_ticks());
  ASSIGN_OR_RETURN(const FileHolders holders, FindHoldersOfBoth(watch.file(), path, suspects));
  if (request.rung() == wire::HelperRequest::ATTACH) {
    for (const auto& [pid, ticks] : holders.found) (*watch.mutable_baseline())[pid] = ticks;
    ASSIGN_OR_RETURN(const std::vector<pid_t> hidden, suspects.Hidden());
    for (const pid_t pid : hidden) (*watch.mutable_baseline())[pid] = 0;
    ASSIGN_OR_RETURN(*watch.mutable_outer_containers(), ListOuterContainers());
    response.set_memory(watch.SerializeAsString());
    return absl::OkStatus();
  }

  const std::set<pid_t> own(request.pids().begin(), request.pids().end());
  size_t count = 0;
  bool all_strangers = true;
  for (const auto& [pid, ticks] : holders.found) {
    const bool earlier = watch.baseline().contains(pid) && watch.baseline().at(pid) == ticks;
    // A newcomer may only have taken over a pid. If it is the part's, another check says so.
    const bool is_own = own.contains(pid) && earlier;
    // The watcher of GPUs has their device files open for as long as the part lasts.
    if (!is_own && (earlier || NameOf(pid) == "allstop-helper")) continue;
    all_strangers = all_strangers && !is_own;
    if (++count <= kMostSurvivors)
      *response.add_survivors() = Survivor(pid, ShowResource(resource));
  }
  if (count > 0) {
    response.mutable_check()->set_stranger(all_strangers);
    response.set_seen(!all_strangers);
    return Found(response, v1::Check::ALIVE,
                 absl::StrCat("it is open in ", Count(count, "process", "processes")));
  }
  RETURN_IF_ERROR(CheckComplete(holders));
  RETURN_IF_ERROR(
      suspects.CheckNoneIsHidden([&](pid_t pid) { return watch.baseline().contains(pid); }));
  if (request.settled()) {
    RETURN_IF_ERROR(
        CheckNoOuterContainerIsNew(watch.outer_containers(), *response.mutable_check()));
  }
  return Found(response, v1::Check::GONE,
               holders.found.empty() ? "no process is seen to have it open"
                                     : "no process is seen to have it open that did not before");
}

const KindRegistration kRegistration({.id = v1::Resource::kDeviceClaim, .drive = DriveDeviceClaim});

}  // namespace
}  // namespace allstop::resources
