// Unfollowed work can be neither stopped nor checked. All that there is to decide is whether any of
// its launches has started something that may still run.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/shared/kind.h"
#include "common/base/path.h"
#include "common/model/resources.h"

namespace allstop::resources {
namespace {

bool LeavesItsWorkRunning(const wire::Launch& launch) {
  if (launch.argv().empty()) return false;
  if (const ResourceKind* row = KindWithShim(BaseName(launch.argv(0)))) {
    const Kind kind = RegisteredKind(row->id);
    if (kind.is_relayed != nullptr && kind.is_relayed(launch)) return false;
  }
  const std::string line = absl::StrJoin(launch.argv(), " ");
  const NamedLaunchers named = LaunchersIn(line);
  return !named.detaching.empty() || (!named.waiting.empty() && Detaches(line));
}

absl::Status Drive(const wire::HelperRequest& request, wire::HelperResponse& response) {
  const wire::TrackedResource& tracked = request.tracked();
  if (tracked.program().empty()) return Refused("only Allstop itself names unfollowed work");
  const auto starts_work = [&](const wire::Launch& launch) {
    return ProcessStartsWork(tracked.program(0), {launch.argv().begin(), launch.argv().end()});
  };
  // A launch that returns is withdrawn, so this has to be remembered.
  if (std::ranges::any_of(tracked.launches(), LeavesItsWorkRunning))
    response.set_memory("detached");
  const bool harmless =
      response.memory().empty() && std::ranges::none_of(tracked.launches(), starts_work);
  if (request.rung() == wire::HelperRequest::ATTACH) {
    return harmless ? Refused("it starts nothing") : absl::OkStatus();
  }
  if (harmless) {
    return Found(response, v1::Check::GONE, "it has returned by itself, or starts nothing");
  }
  response.mutable_check()->set_permanent(true);
  return Refused("Allstop cannot stop or check what it started, so end that by hand",
                 ThenConfirmGone(request));
}

const KindRegistration kRegistration({.id = v1::Resource::kUnfollowed, .drive = Drive});

}  // namespace
}  // namespace allstop::resources
