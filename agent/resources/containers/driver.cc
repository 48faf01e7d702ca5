#include <vector>

#include "agent/resources/containers/build_steps.h"
#include "agent/resources/containers/container_set.h"
#include "agent/resources/containers/entered.h"
#include "agent/resources/containers/owners.h"
#include "agent/resources/containers/polite_signal.h"
#include "agent/resources/containers/shim.h"
#include "agent/resources/containers/stop.h"
#include "agent/resources/containers/verdict.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/matching.h"
#include "agent/resources/shared/search_path.h"

namespace allstop::resources {
namespace {

using Request = wire::HelperRequest;

absl::Status StopAndCheck(ContainerSet& set) {
  const bool killing = set.request().rung() == Request::KILL;
  ContainerStopper stopper(set);
  if (killing) stopper.KillProcesses(/*all=*/false);
  absl::StatusOr<std::vector<Container>> containers = set.List();
  if (containers.ok() && stopper.Act(*containers)) containers = set.List();
  // This much works even if the engine hangs.
  if (killing) stopper.KillProcesses(/*all=*/true);
  if (killing && containers.ok()) stopper.FinishRemovals(*containers);
  absl::Status judged = JudgeContainers(set, containers, stopper.trouble());
  set.Remember();
  return judged;
}

absl::Status SeekMatch(ContainerSet& set) {
  const v1::Containers& which = set.request().tracked().resource().containers();
  ASSIGN_OR_RETURN(const std::vector<Container> containers,
                   ListContainers(set.engine(), which, {}));
  if (!containers.empty()) NoteMatch(set.response());
  return absl::OkStatus();
}

absl::Status DriveContainers(const Request& request, wire::HelperResponse& response) {
  if (!request.claims().empty()) {
    for (const wire::ContainerClaim& claim : request.claims()) Publish(claim);
    return absl::OkStatus();
  }
  HideShims();
  if (absl::Status lost = CheckMountNamespace(request); !lost.ok()) {
    response.mutable_check()->set_permanent(true);
    return lost;
  }
  ContainerSet set(request, response);
  if (request.rung() == Request::ATTACH) return set.Attach();
  set.Recall();
  if (OnlySeeksMatch(request)) return SeekMatch(set);
  if (request.rung() != Request::FORGO) {
    const bool podman =
        request.tracked().resource().containers().engine() == v1::Containers::PODMAN;
    RETURN_IF_ERROR(CheckIsSameEngine(set.engine(), podman));
  }
  if (set.memory().has_entered()) return DriveEntered(set);
  const bool notice = request.rung() == Request::NOTIFY;
  if (set.memory().has_builds_since_ticks()) {
    return notice ? absl::OkStatus() : CheckBuildSteps(set);
  }
  if (notice) {
    ASSIGN_OR_RETURN(const std::vector<Container> containers, set.List());
    return NotifyContainers(set, containers);
  }
  if (request.rung() == Request::SIGNAL || request.rung() == Request::KILL) {
    RETURN_IF_ERROR(StopAndCheck(set));
  }
  const bool gone = request.settled() && response.check().result() == v1::Check::GONE;
  if (gone || request.rung() == Request::FORGO) set.owners().Withdraw();
  return absl::OkStatus();
}

const KindRegistration kRegistration({.id = v1::Resource::kContainers,
                                      .drive = DriveContainers,
                                      .forgo = DriveContainers,
                                      .shim = ShimEngine,
                                      .starts_work = StartsContainers,
                                      .detaches = LeavesContainersRunning,
                                      .is_relayed = ReachesEngineSocket,
                                      .notes_matches = true});

}  // namespace
}  // namespace allstop::resources
