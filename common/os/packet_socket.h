// Unix sockets that carry one protobuf message to a packet and never block. A path may be longer
// than sockaddr_un allows. One that starts with '@' names an abstract socket.
#pragma once

#include <sys/socket.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop {

// Replaces whatever file is at `path`.
absl::StatusOr<Fd> ListenForPackets(const std::string& path);
absl::StatusOr<Fd> ConnectForPackets(const std::string& path);

// Two sockets that are connected to each other.
absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair();

// Invalid if no connection is waiting.
Fd AcceptConnection(const Fd& listener);

// For the side that connected: the process that last called listen.
absl::StatusOr<ucred> PeerOf(const Fd& socket);

// The peer's supplementary groups.
absl::StatusOr<std::vector<gid_t>> GroupsOf(const Fd& socket);

// False if the peer has gone, or has stopped reading.
bool SendPacket(const Fd& socket, const Message& message);

enum class Received { kMessage, kNothing, kClosed };
Received ReceivePacket(const Fd& socket, Message& message);

// Waits for a packet. Not for an event loop.
Received AwaitPacket(const Fd& socket, Message& message, absl::Duration timeout);

}  // namespace allstop
