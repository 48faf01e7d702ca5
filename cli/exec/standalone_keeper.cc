#include "cli/exec/standalone_keeper.h"

#include <unistd.h>

#include <filesystem>

#include "cli/exec/short_lived_child.h"
#include "common/base/printable.h"
#include "common/model/policy.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/socket_peer.h"
#include "common/part/start_keeper.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kKeepersFirstWord = absl::Seconds(30);

absl::Status SpawnKeeper(const wire::KeeperSetup& setup, const Fd& socket) {
  RETURN_IF_ERROR(CheckKeeperIsInstalled());
  ASSIGN_OR_RETURN(const Fd lock, LockPartDirectory(setup.directory()));
  return InShortLivedChild([&] { return StartKeeper(setup, socket, lock).status(); });
}

}  // namespace

wire::KeeperSetup StandaloneSetup(const std::string& job_id, const v1::JobSpec& spec,
                                  const std::string& runtime_directory) {
  wire::KeeperSetup setup;
  setup.set_runtime_directory(runtime_directory);
  setup.set_directory(runtime_directory + "/state");
  setup.set_job_id(job_id);
  setup.set_standalone(true);
  *setup.mutable_stop_policy() = Override(DefaultStopPolicy(), spec.stop_policy());
  *setup.mutable_no_follow() = spec.no_follow();
  if (spec.has_time_limit()) *setup.mutable_time_limit() = spec.time_limit();
  (*setup.mutable_job_environment())["ALLSTOP_JOB_ID"] = job_id;
  (*setup.mutable_job_environment())["ALLSTOP_NODE"] = Printable(HostName());
  // The lease is there for the sake of its kill timeout.
  wire::Lease& lease = *setup.mutable_order()->mutable_lease();
  *lease.mutable_deadline() = ToProto(BootNow() + absl::Hours(24 * 365 * 100));
  *lease.mutable_policy() = DefaultFallbackPolicy();
  return setup;
}

absl::Status StartStandaloneKeeper(wire::KeeperSetup setup) {
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self", ignored) != absl::StrCat(getpid())) {
    return Refused("/proc does not show this PID namespace; mount one that does, ",
                   "as `unshare --mount-proc` would");
  }
  RETURN_IF_ERROR(MakeDirectories(setup.directory()));
  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  setup.mutable_command();
  ASSIGN_OR_RETURN(const Peer self, Peer::Pin(sockets.first));
  *setup.mutable_caller() = self.caller;
  RETURN_IF_ERROR(SpawnKeeper(setup, sockets.second));
  sockets.second.Close();
  wire::KeeperStatus status;
  if (AwaitPacket(sockets.first, status, kKeepersFirstWord) != Received::kMessage) {
    return absl::UnavailableError("allstop-keeper did not start");
  }
  return status.receipt().error().empty() ? absl::OkStatus() : Refused(status.receipt().error());
}

void ReplaceStandaloneKeeper(const wire::KeeperSetup& setup) {
  if (const auto sockets = PacketSocketPair(); sockets.ok()) {
    SpawnKeeper(setup, sockets->second).IgnoreError();  // One that is starting has the lock.
  }
}

}  // namespace allstop::cli
