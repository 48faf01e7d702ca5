#include "agent/resources/gpu_watcher/watcher.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "agent/resources/gpu_watcher/arrivals.h"
#include "agent/resources/gpu_watcher/listing_message.h"
#include "common/os/background.h"
#include "common/os/event_loop.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

constexpr absl::Duration kShortestPause = absl::Seconds(1);
constexpr absl::Duration kLongestPause = absl::Seconds(30);

// The drivers are asked on another thread, one listing at a time, so that a hurried question is
// answered whatever they do.
class Watcher {
 public:
  Watcher(EventLoop& loop, Fd listener) : loop_(loop), listener_(std::move(listener)) {
    listener_watch_ = loop_.WhenReadable(listener_.get(), [this] { Accept(); });
    loop_.BeforeSleep([this] {
      if (clients_.empty()) Accept();
      if (clients_.empty()) std::_Exit(0);
    });
    List();
  }

 private:
  struct Client {
    Fd socket;
    Subscription watch;
    // The number of the listing that it waits for.
    std::optional<int64_t> awaited;
    Subscription hurry;
  };

  void Accept() {
    for (Fd socket; (socket = AcceptConnection(listener_)).valid();) {
      // Any account can connect to an abstract socket.
      if (const auto peer = PeerOf(socket); !peer.ok() || peer->uid != geteuid()) continue;
      const int id = socket.get();
      clients_[id] = {std::move(socket), loop_.WhenReadable(id, [this, id] { Read(id); })};
    }
  }

  void Read(int id) {
    Client& client = clients_.at(id);
    wire::GpuQuestion question;
    const Received received = ReceivePacket(client.socket, question);
    if (received == Received::kClosed) clients_.erase(id);
    if (received != Received::kMessage) return;
    // A listing that is under way may have passed a GPU before a process came to it.
    client.awaited = listings_begun_ + 1;
    if (!listing_) List();
    if (!question.hurried()) return;
    client.hurry = loop_.At(began_at_ + kHurriedListing, [this, &client] { Answer(client); });
  }

  void Answer(Client& client) {
    SendPacket(client.socket, last_);
    client.awaited.reset();
    client.hurry = {};
  }

  void List() {
    listing_ = true;
    ++listings_begun_;
    began_at_ = BootNow();
    timer_ = loop_.After(opened_ ? kLongestListing : kLongestFirstListing, [] { std::_Exit(1); });
    InBackground(
        loop_, [this] { return arrivals_.List(); },
        [this](const wire::GpuListing& listing) { OnListed(listing); });
  }

  void OnListed(const wire::GpuListing& listing) {
    listing_ = false;
    last_ = listing;
    bool awaited = false;
    for (auto& [id, client] : clients_) {
      if (client.awaited == listings_begun_) Answer(client);
      awaited = awaited || client.awaited;
    }
    // Unasked listings take a twentieth of the time at most.
    const absl::Duration cost = opened_ ? BootNow() - began_at_ : absl::ZeroDuration();
    opened_ = listing.status().code() == 0;
    if (awaited) return List();
    const absl::Duration pause = std::clamp(20 * cost, kShortestPause, kLongestPause);
    timer_ = loop_.After(opened_ ? pause : kLongestPause, [this] { List(); });
  }

  EventLoop& loop_;
  const Fd listener_;
  Subscription listener_watch_;
  // By descriptor.
  std::map<int, Client> clients_;

  // It belongs to the other thread while `listing_` is set.
  Arrivals arrivals_;
  bool listing_ = false;
  int64_t listings_begun_ = 0;
  BootTime began_at_;
  // The drivers have answered the last listing, so the next has none to open.
  bool opened_ = false;
  wire::GpuListing last_ = ToListing(Refused("the driver is still starting"));
  // Ends a listing that hangs, or begins the next.
  Subscription timer_;
};

}  // namespace

void WatchGpus(Fd listener) {
  ReserveThread();
  RaiseDescriptorLimit();
  EventLoop loop;
  Watcher watcher(loop, std::move(listener));
  loop.Run();
  std::_Exit(1);
}

}  // namespace allstop::resources
