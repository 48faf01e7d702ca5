#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/daemon/api/last_words.h"
#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/peer.pb.h"
#include "common/rpc/server.h"

namespace allstop::agent {

// Both ends of PeerService. This node counts as a peer too, and is asked without the network.
//
// In a large set every question goes through one of the hubs. Each hub has a share of the nodes, so
// that no agent needs a connection to all of them, and any hub can stand in for another.
class Peers {
 public:
  // How long a peer has to answer, beyond what it is asked to wait.
  static constexpr absl::Duration kAnswerTime = absl::Seconds(2);

  explicit Peers(Driver& driver) : driver_(driver) {}

  // `deliver` takes a job whose cancel this hub is to relay, and says whether that is done.
  void Serve(rpc::Server& server, std::function<bool(const std::string& job_id)> deliver);

  // The nodes that a roster lists, and this one.
  std::vector<std::string> NamesIn(const wire::Roster& roster);

  // `done` runs later, at most once, and not after the subscription has ended.
  using Done = std::function<void(const absl::StatusOr<wire::RelayResponse>&)>;
  Subscription Ask(const std::string& node, const wire::RelayRequest& request, const Done& done,
                   absl::Duration answer_time = kAnswerTime);

  // Whether the set has hubs, and so many nodes are enough to keep all of them busy. Fewer need
  // neither a survey of the set nor a hub that relays in this node's place.
  bool TakesAllHubs(size_t nodes);

  // The hub for a node or a job. All agents choose the same one while it answers. Empty if the set
  // has none.
  std::string HubFor(const std::string& name);

  // How long every attempt to reach the node has been failing.
  absl::Duration SilenceOf(const std::string& node) const;

  // Whether a node that had long been silent has just answered. With thousands of handshakes under
  // way, the silence of the others may then be only their backlog.
  bool IsCatchingUp() const;

  // For a node whose answer to a question of that time is no longer waited for.
  void NoteSilent(const std::string& node, BootTime asked_at) {
    NoteResult(node, asked_at, absl::DeadlineExceededError("it is slow"));
  }

  LastWords& last_words() { return last_words_; }

 private:
  struct Outage {
    BootTime since;
    BootTime last_failure;
    // The failures that were no timeouts.
    size_t refusals = 0;
  };
  struct Detour;
  // A node and its address.
  using Key = std::pair<std::string, std::string>;
  struct Connection {
    rpc::Channel channel;
    std::unique_ptr<rpc::ClientCall> first_call;
  };

  Subscription Answer(const wire::RelayRequest& request,
                      const std::function<void(const wire::RelayResponse&)>& done);
  Subscription AskDirectly(const std::string& node, const wire::RelayRequest& request,
                           const Done& done, absl::Duration timeout);
  void Connect(const Key& key, const wire::RelayRequest& request);
  bool IsLost(const std::string& hub) const;
  void AskThroughHub(Detour& detour);
  void NoteCaughtUp(const std::string& node);
  void NoteResult(const std::string& node, BootTime asked_at, const absl::Status& result);

  Driver& driver_;
  LastWords last_words_{driver_.loop()};
  std::function<bool(const std::string&)> deliver_;
  std::map<std::string, Outage> outages_;
  // A hub that has answered some questions since it was asked another is only busy.
  std::map<std::string, BootTime> hubs_answered_at_;
  std::set<std::string> caught_up_;
  BootTime caught_up_at_ = -kNever;
  std::map<Key, Connection> channels_;
  // The hubs in order of name, and the digest of the roster that they are from.
  std::vector<std::string> hubs_;
  uint64_t hubs_digest_ = 0;
};

}  // namespace allstop::agent
