#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/peer.pb.h"
#include "common/rpc/server.h"

namespace allstop::agent {

// Both ends of PeerService. This node counts as a peer too, and is asked without the network.
class Peers {
 public:
  // How long a peer has to answer, beyond what it is asked to wait.
  static constexpr absl::Duration kAnswerTime = absl::Seconds(2);

  explicit Peers(Driver& driver) : driver_(driver) {}

  void Serve(rpc::Server& server);

  // Every node of the set that this agent knows of, itself included.
  std::vector<std::string> Names();

  // `done` runs later, at most once, and not after the subscription has ended.
  using Done = std::function<void(const absl::StatusOr<wire::RelayResponse>&)>;
  Subscription Ask(const std::string& node, const wire::RelayRequest& request, const Done& done,
                   absl::Duration answer_time = kAnswerTime);

  // How long every attempt to reach the node has been failing.
  absl::Duration SilenceOf(const std::string& node) const;

 private:
  struct Outage {
    BootTime since;
    BootTime last_failure;
  };

  void NoteResult(const std::string& node, BootTime asked_at, bool ok);

  Driver& driver_;
  std::map<std::string, Outage> outages_;
  // By node and address.
  std::map<std::pair<std::string, std::string>, rpc::Channel> channels_;
};

}  // namespace allstop::agent
