#include <algorithm>

#include "agent/resources/drive.h"
#include "agent/resources/open_files.h"
#include "common/jobs/resources.h"

namespace allstop::resources {
namespace {

// The path may have been removed since it was claimed, or lead to a new file.
absl::StatusOr<FileHolders> FindHoldersOfBoth(const wire::FileId& claimed,
                                              const std::string& path) {
  ASSIGN_OR_RETURN(FileHolders holders, FindHolders(claimed));
  const absl::StatusOr<wire::FileId> current = IdentifyFile(path);
  if (absl::IsNotFound(current.status())) return holders;
  RETURN_IF_ERROR(current.status());
  if (Same(*current, claimed)) return holders;
  ASSIGN_OR_RETURN(const FileHolders more, FindHolders(*current));
  holders.restless = holders.restless || more.restless;
  for (const ProcessId& process : more.found) {
    if (std::count(holders.found.begin(), holders.found.end(), process) == 0) {
      holders.found.push_back(process);
    }
  }
  return holders;
}

}  // namespace

absl::Status DriveDeviceClaim(const wire::HelperRequest& request, wire::HelperResponse& response) {
  const v1::Resource& resource = request.holding().resource();
  const std::string& path = resource.device_claim().path();
  wire::DeviceWatch watch;
  if (!watch.ParseFromString(response.memory())) return Refused("the claim's record is damaged");
  if (!watch.has_file()) {
    ASSIGN_OR_RETURN(*watch.mutable_file(), IdentifyFile(path));
    response.set_memory(watch.SerializeAsString());
  }
  if (request.rung() == wire::HelperRequest::SURVEY) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FileHolders holders, FindHoldersOfBoth(watch.file(), path));
  if (request.rung() == wire::HelperRequest::ATTACH) {
    for (const auto& [pid, ticks] : holders.found) (*watch.mutable_baseline())[pid] = ticks;
    response.set_memory(watch.SerializeAsString());
    return absl::OkStatus();
  }

  const std::set<pid_t> own(request.pids().begin(), request.pids().end());
  size_t count = 0;
  bool all_strangers = true;
  for (const auto& [pid, ticks] : holders.found) {
    const auto earlier = watch.baseline().find(pid);
    if (earlier != watch.baseline().end() && earlier->second == ticks && !own.contains(pid))
      continue;
    all_strangers = all_strangers && !own.contains(pid);
    if (++count <= kMostSurvivors)
      *response.add_survivors() = Survivor(pid, ShowResource(resource));
  }
  if (count > 0) {
    response.mutable_check()->set_stranger(all_strangers);
    return Found(response, v1::Check::ALIVE,
                 absl::StrCat("it is open in ", Count(count, "process", "processes")));
  }
  if (holders.restless && request.settled()) {
    response.add_warnings(absl::StrCat("processes started throughout the look at ", path,
                                       ", so one outside the job may have been missed"));
  }
  if (holders.hidden.empty()) {
    return Found(response, v1::Check::GONE,
                 watch.baseline().empty() ? "no process has it open"
                                          : "no process has it open that did not before");
  }
  for (const pid_t pid : holders.hidden) {
    if (own.contains(pid)) return Refused("this account may not inspect the job's process ", pid);
  }
  if (request.settled()) {
    response.add_warnings(absl::StrCat("processes that this account may not inspect may have ",
                                       path, " open; none of them is the job's"));
  }
  return Found(response, v1::Check::GONE,
               "no process that this account may inspect has it open that did not before");
}

}  // namespace allstop::resources
