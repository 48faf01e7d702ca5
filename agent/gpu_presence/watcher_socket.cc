#include "agent/gpu_presence/watcher_socket.h"

#include <unistd.h>

#include "common/os/packet_socket.h"

namespace allstop::agent {
namespace {

std::string AddressOf(const std::string& name) { return "@allstop-gpus-" + name; }

}  // namespace

absl::StatusOr<Fd> ConnectToGpuWatcher(const std::string& name) {
  if (name.empty()) return Refused("there is no watcher");
  ASSIGN_OR_RETURN(Fd socket, ConnectForPackets(AddressOf(name)));
  ASSIGN_OR_RETURN(const ucred peer, PeerOf(socket));
  if (peer.uid != geteuid()) return Refused(AddressOf(name), " belongs to another account");
  return socket;
}

absl::StatusOr<Fd> ListenAsGpuWatcher(const std::string& name) {
  return ListenForPackets(AddressOf(name));
}

}  // namespace allstop::agent
