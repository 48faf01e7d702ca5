#include "agent/keeper/driver/gpu_watcher_link.h"

#include <algorithm>
#include <utility>

#include "agent/gpu_presence/watcher_socket.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/os/packet_socket.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kFirstRetry = absl::Milliseconds(20);
constexpr absl::Duration kSlowestRetry = absl::Seconds(30);

}  // namespace

GpuWatcherLink::GpuWatcherLink(EventLoop& loop, std::string name, ExemptProcesses& exempt)
    : loop_(loop), name_(std::move(name)), exempt_(exempt) {
  Connect();
}

void GpuWatcherLink::Connect() {
  tried_at_ = BootNow();
  absl::StatusOr<Fd> socket = ConnectToGpuWatcher(name_);
  if (!socket.ok()) socket = StartWatcher();
  // The question makes the watcher look now, so that it can tell who was there before the part.
  if (!socket.ok() || !SendPacket(*socket, wire::GpuQuestion())) return RetryLater();
  socket_ = *std::move(socket);
  watch_ = loop_.WhenReadable(socket_.get(), [this] { Read(); });
}

// The connection is made first, since a watcher exits when it has none.
absl::StatusOr<Fd> GpuWatcherLink::StartWatcher() {
  ASSIGN_OR_RETURN(const Fd listener, ListenAsGpuWatcher(name_));
  ASSIGN_OR_RETURN(Fd socket, ConnectToGpuWatcher(name_));
  ASSIGN_OR_RETURN(const Child child,
                   Child::Spawn({.argv = {SiblingProgram("allstop-helper"), "watch"},
                                 .descriptors = {listener.get()},
                                 .directories = {"/"}}));
  exempt_.Add(child.id());
  return socket;
}

void GpuWatcherLink::Read() {
  wire::GpuListing unread;
  if (ReceivePacket(socket_, unread) != Received::kClosed) return;
  RetryLater();
  socket_ = Fd();
}

// A driver may crash each watcher at once.
void GpuWatcherLink::RetryLater() {
  if (BootNow() - tried_at_ > kSlowestRetry) pause_ = {};
  pause_ = std::clamp(2 * pause_, kFirstRetry, kSlowestRetry);
  watch_ = loop_.After(pause_, [this] { Connect(); });
}

}  // namespace allstop::agent
