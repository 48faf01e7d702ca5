#include <unistd.h>

#include <tuple>

#include "agent/resources/claims/outer_containers.h"
#include "agent/resources/gpus/observer.h"
#include "agent/resources/gpus/part_strays.h"
#include "agent/resources/gpus/verdict.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "common/base/printable.h"

namespace allstop::resources {
namespace {

// The driver may hang this process or crash it, so the keeper is told beforehand. Messages that
// follow each other are read as one, in which the later fields count.
void SayThatItWasSeen(const wire::GpuWatch& watch) {
  wire::HelperResponse early;
  early.set_seen(true);
  early.set_memory(watch.SerializeAsString());
  Found(early, v1::Check::UNKNOWN, "NVIDIA's library did not return").IgnoreError();
  std::ignore = early.SerializeToFileDescriptor(STDOUT_FILENO);
}

void WarnOfMps(const GpuObserver& observer, wire::GpuWatch& watch, wire::HelperResponse& response) {
  if (watch.warned_of_mps()) return;
  for (const wire::GpuWatch::Entry& own : watch.entries()) {
    if (!own.mps_client() || !observer.IsUnderOwnPid(own)) continue;
    for (const wire::GpuWatch::Entry& other : watch.entries()) {
      if (!other.mps_client() || other.uuid() != own.uuid() || observer.IsUnderOwnPid(other))
        continue;
      watch.set_warned_of_mps(true);
      return response.add_warnings(absl::StrCat(
          "the job shared gpu", own.index(), " with other MPS clients, such as pid ",
          other.listed_pid(), ", which may fail if the job was ended with GPU work in flight"));
    }
  }
}

absl::Status Look(const wire::HelperRequest& request, GpuObserver& observer, wire::GpuWatch& watch,
                  wire::HelperResponse& response) {
  if (request.rung() == wire::HelperRequest::ATTACH) {
    RETURN_IF_ERROR(observer.TakeBaseline());
    ASSIGN_OR_RETURN(*watch.mutable_outer_containers(), ListOuterContainers());
    return absl::OkStatus();
  }
  if (request.rung() == wire::HelperRequest::WATCH) {
    RETURN_IF_ERROR(observer.AskDriver());
    NoteEarlierPids(observer, watch);
    return absl::OkStatus();
  }
  // This comes first, since the driver may never answer.
  observer.NoteOpenedGpus();
  if (observer.WasSeen()) SayThatItWasSeen(watch);
  GpuVerdict verdict(request, observer, watch, response);
  const absl::Status error = observer.AskDriver();
  if (error.ok()) {
    RETURN_IF_ERROR(observer.FollowEntries());
    WarnOfMps(observer, watch, response);
    if (request.has_strays() && request.settled()) NoteEarlierPids(observer, watch);
  }
  absl::Status status;
  if (request.rung() == wire::HelperRequest::SECOND_LOOK) {
    status = Found(response, v1::Check::GONE, "the part's own was gone before");
  } else {
    status = error.ok() ? verdict.Judge() : verdict.JudgeWithoutDriver(error);
  }
  // Until all else of the part's is gone, some of it may look like a stray.
  if (!request.has_strays() || !request.settled()) return status;
  PartStrays(request, observer, watch, response).Report();
  if (status.ok()) {
    const absl::Status doubt = verdict.CheckNoSuspectIsUnlisted(error);
    response.mutable_strays()->set_doubt(Printable(doubt.message()));
  }
  return status;
}

absl::Status DriveGpuClaim(const wire::HelperRequest& request, wire::HelperResponse& response) {
  wire::GpuWatch watch;
  if (!watch.ParseFromString(response.memory())) {
    response.mutable_check()->set_permanent(true);
    return Refused("the claim's record is damaged");
  }
  GpuObserver observer(request, watch);
  absl::Status status = Look(request, observer, watch, response);
  response.set_seen(observer.WasSeen());
  response.set_memory(watch.SerializeAsString());
  return status;
}

const KindRegistration kRegistration({.id = v1::Resource::kGpuClaim, .drive = DriveGpuClaim});

}  // namespace
}  // namespace allstop::resources
