#include "common/os/packet_socket.h"

#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cerrno>

#include "common/base/path.h"
#include "common/base/utf8.h"
#include "common/os/files.h"

namespace allstop {
namespace {

// A packet starts with this, so that an empty message is not taken for the end of the stream.
constexpr char kMarker = 'A';

bool IsAbstract(const std::string& path) { return path.starts_with('@'); }

absl::StatusOr<Fd> Attach(const std::string& path, absl::string_view verb,
                          int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Fd directory;
  if (IsAbstract(path)) {
    path.copy(address.sun_path + 1, sizeof address.sun_path - 1, 1);
  } else {
    ASSIGN_OR_RETURN(directory, Open(DirectoryOf(path), O_PATH | O_DIRECTORY));
    absl::StrCat("/proc/self/fd/", directory.get(), "/", BaseName(path))
        .copy(address.sun_path, sizeof address.sun_path - 1);
  }
  Fd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!fd.valid() || attach(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return ErrnoError(absl::StrCat(verb, " ", path));
  }
  return fd;
}

// A peer that left with packets unread causes one reset, ahead of the packets that it had sent.
ssize_t Receive(const Fd& socket, char* buffer, size_t size, int flags) {
  const ssize_t count = recv(socket.get(), buffer, size, flags | MSG_DONTWAIT);
  if (count >= 0 || errno != ECONNRESET) return count;
  return recv(socket.get(), buffer, size, flags | MSG_DONTWAIT);
}

}  // namespace

absl::StatusOr<Fd> ListenForPackets(const std::string& path) {
  if (!IsAbstract(path)) unlink(path.c_str());
  ASSIGN_OR_RETURN(Fd fd, Attach(path, "bind", bind));
  if (listen(fd.get(), SOMAXCONN) != 0) return ErrnoError(absl::StrCat("listen on ", path));
  return fd;
}

absl::StatusOr<Fd> ConnectForPackets(const std::string& path) {
  return Attach(path, "connect to", connect);
}

absl::StatusOr<std::pair<Fd, Fd>> PacketSocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    return ErrnoError("socketpair");
  }
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Fd AcceptConnection(const Fd& listener) {
  return Fd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

absl::StatusOr<ucred> PeerOf(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return ErrnoError("getsockopt SO_PEERCRED");
  }
  return peer;
}

absl::StatusOr<std::vector<gid_t>> GroupsOf(const Fd& socket) {
  // Given too little room, the kernel says how much it takes.
  for (socklen_t size = 0;;) {
    std::vector<gid_t> groups(size / sizeof(gid_t));
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) == 0) {
      return groups;
    }
    if (errno != ERANGE) return ErrnoError("getsockopt SO_PEERGROUPS");
  }
}

bool SendPacket(const Fd& socket, const Message& message) {
  std::string packet(1, kMarker);
  if (!message.AppendToString(&packet)) return false;
  return send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

Received ReceivePacket(const Fd& socket, Message& message) {
  const ssize_t size = Receive(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size < 0 && errno == EAGAIN) return Received::kNothing;
  if (size <= 0) return Received::kClosed;
  std::string packet(size, '\0');
  const bool whole = Receive(socket, packet.data(), packet.size(), 0) == size &&
                     packet[0] == kMarker &&
                     ParseMending(absl::string_view(packet).substr(1), message);
  return whole ? Received::kMessage : Received::kClosed;
}

Received AwaitPacket(const Fd& socket, Message& message, absl::Duration timeout) {
  pollfd readable{.fd = socket.get(), .events = POLLIN};
  TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(absl::ToInt64Milliseconds(timeout))));
  return ReceivePacket(socket, message);
}

}  // namespace allstop
