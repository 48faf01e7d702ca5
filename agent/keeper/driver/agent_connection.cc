#include "agent/keeper/driver/agent_connection.h"

#include <unistd.h>

#include "common/os/log.h"
#include "common/os/packet_socket.h"
#include "common/part/files.h"

namespace allstop::agent {

AgentConnection::AgentConnection(EventLoop& loop, Fd first, const std::string& directory)
    : loop_(loop) {
  Use(std::move(first));
  absl::StatusOr<Fd> listener = ListenForPackets(KeeperSocketPath(directory));
  if (!listener.ok()) {
    LogWarning("a restarted agent will not find this keeper: ", listener.status().message());
    return;
  }
  listener_ = *std::move(listener);
  listener_watch_ =
      loop_.WhenReadable(listener_.get(), [this] { Use(AcceptConnection(listener_)); });
}

void AgentConnection::Use(Fd socket) {
  const absl::StatusOr<ucred> peer = PeerOf(socket);
  if (!peer.ok() || peer->uid != geteuid()) return;
  socket_watch_ = {};
  socket_ = std::move(socket);
  socket_watch_ = loop_.WhenReadable(socket_.get(), [] {});
  answer_owed_ = true;
}

std::optional<wire::KeeperOrder> AgentConnection::Read() {
  wire::KeeperOrder order;
  const Received received = connected() ? ReceivePacket(socket_, order) : Received::kNothing;
  if (received == Received::kClosed) {
    socket_watch_ = {};
    socket_.Close();
  }
  if (received != Received::kMessage) return std::nullopt;
  answer_owed_ = true;
  return order;
}

void AgentConnection::Send(const wire::KeeperStatus& status) { SendPacket(socket_, status); }

}  // namespace allstop::agent
