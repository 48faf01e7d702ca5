#include "common/part/socket_peer.h"

#include <cerrno>

#include "common/os/packet_socket.h"
#include "common/os/proc.h"
#include "common/os/users.h"

namespace allstop {
namespace {

// SO_PEERPIDFD, which came with Linux 6.5.
constexpr int kPeerPidfd = 77;

absl::Status HasLeft() { return Refused("the process that called has exited"); }

// Before Linux 6.5, the pid may have changed hands between the connect and this.
absl::StatusOr<Fd> PidfdOf(const Fd& socket, pid_t pid) {
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (getsockopt(socket.get(), SOL_SOCKET, kPeerPidfd, &pidfd, &size) == 0) return Fd(pidfd);
  if (errno == ENOPROTOOPT) return OpenPidfd(pid);
  return errno == EINVAL || errno == ESRCH ? HasLeft() : ErrnoError("getsockopt SO_PEERPIDFD");
}

}  // namespace

absl::StatusOr<Peer> Peer::Pin(const Fd& socket) {
  ASSIGN_OR_RETURN(const ucred who, PeerOf(socket));
  ASSIGN_OR_RETURN(const std::vector<gid_t> groups, GroupsOf(socket));
  Peer peer;
  *peer.caller.mutable_account() = MakeAccount(who.uid, who.gid, groups);
  peer.caller.set_confined(true);
  if (who.pid <= 0) return peer;
  ASSIGN_OR_RETURN(peer.pidfd, PidfdOf(socket, who.pid));
  peer.caller.set_confined(IsConfined(who.pid));
  peer.caller.set_cgroups(ReadProc(who.pid, "cgroup"));
  peer.process = IdOf(who.pid).value_or(ProcessId());
  if (peer.process.pid == 0 || !RunsAs(who.pid, who.uid)) return HasLeft();
  RETURN_IF_ERROR(peer.CheckIsThere());
  return peer;
}

absl::Status Peer::CheckIsThere() const {
  return pidfd.valid() && HasExited(pidfd) ? HasLeft() : absl::OkStatus();
}

bool IsConfined(pid_t pid) {
  return NamespaceOf(pid, "pid") != NamespaceOf(0, "pid") ||
         NamespaceOf(pid, "user") != NamespaceOf(0, "user");
}

}  // namespace allstop
