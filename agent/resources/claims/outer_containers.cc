#include "agent/resources/claims/outer_containers.h"

#include <sys/un.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/containers/engine.h"
#include "agent/resources/shared/search_path.h"
#include "common/base/printable.h"
#include "common/os/packet_socket.h"

namespace allstop::resources {
namespace {

// The kernel gives 0 as the pid of a peer that this namespace cannot see.
bool IsServedFromOutside(absl::string_view path) {
  const Fd engine(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(engine.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return false;
  }
  return PeerOf(engine).value_or(ucred{}).pid == 0;
}

absl::Status CheckNoneIsNew(const wire::OuterContainers& earlier) {
  ASSIGN_OR_RETURN(const wire::OuterContainers now, ListOuterContainers());
  for (const std::string& socket : earlier.sockets()) {
    if (std::ranges::count(now.sockets(), socket) > 0) continue;
    return Refused(socket, " no longer answers, so the host's containers cannot be listed");
  }
  for (const std::string& id : now.ids()) {
    if (std::ranges::count(earlier.ids(), id) > 0) continue;
    return Refused("the container ", id, " has started since the claim and may be the job's, ",
                   "but it cannot be inspected from this PID namespace");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<wire::OuterContainers> ListOuterContainers() {
  wire::OuterContainers found;
  for (const EngineSocket& engine : kEngineSockets) {
    if (!InPidNamespace() || !IsServedFromOutside(engine.path)) continue;
    found.add_sockets(engine.path);
    HideShims();
    const absl::StatusOr<std::string> list =
        Cli({engine.cli, absl::StrCat(engine.option, "=unix://", engine.path)})
            .Ask({"ps", "--format={{.ID}} {{json .Labels}}"});
    RETURN_IF_ERROR(Annotate(
        list.status(),
        absl::StrCat(engine.path, " leads out of this PID namespace, where only ", engine.cli,
                     " can look; install it here, or share the host's PID namespace")));
    for (const absl::string_view line : absl::StrSplit(*list, '\n', absl::SkipEmpty())) {
      if (!absl::StrContains(line, kPartLabelPrefix)) {
        found.add_ids(Printable(line.substr(0, line.find(' '))));
      }
    }
  }
  return found;
}

absl::Status CheckNoOuterContainerIsNew(const wire::OuterContainers& earlier, v1::Check& check) {
  absl::Status status = CheckNoneIsNew(earlier);
  check.set_stranger(!status.ok());
  return status;
}

}  // namespace allstop::resources
