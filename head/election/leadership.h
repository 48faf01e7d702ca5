#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/v1/node.pb.h"
#include "common/os/background.h"
#include "head/config/config.h"
#include "head/etcd/election.h"

namespace allstop::head {

// A head's place among those that share an etcd: it stands by, and then leads for one term. When
// that ends the program is started afresh in the same process, so that nothing which it has
// decided, queued or half sent survives.
//
// The loop drives it, so a head whose loop hangs stops leading. Methods belong to the loop's thread
// unless they say otherwise.
class Leadership {
 public:
  // Call it before any other thread is started.
  Leadership(EventLoop& loop, const HeadConfig& config, std::string name, std::string config_path);

  void Start(std::function<void(const etcd::Term&)> on_elected);

  // While the head stands by, `on_keys` gets the revocations every few seconds, by their holders.
  using Keys = std::map<std::string, wire::KeyRecord>;
  void WatchKeys(std::function<void(Keys)> on_keys) { on_keys_ = std::move(on_keys); }

  const std::string& name() const { return name_; }
  etcd::Client& client() const { return client_; }

  // In the past, while the head stands by.
  BootTime term_end() const { return term_ ? term_->end : -kNever; }

  // For callers, while the head does not serve them.
  absl::Status Refusal() const;

  // Returns a check that a quorum still agrees to this term. That blocks, and suits any thread.
  std::function<absl::Status()> Confirmation() const;

  // What each member of etcd says of itself. It blocks, and suits any thread.
  std::vector<v1::Finding> Diagnose() const;

  void StepDown(const absl::Status& why);

  // For a head that is about to exit. It blocks.
  void Resign();

 private:
  // What outlasts the end of a term.
  struct Memory {
    static Memory Take();

    int64_t old_lease = 0;
    // Of the node sets, as last seen. Zero if it is not known.
    absl::Duration shortest_lease;
    // Some head is known to have led until then.
    std::optional<absl::Time> led_until;
  };

  void Stand();
  void OnStood(const absl::StatusOr<etcd::Candidate::Result>& result);
  void Renew();
  void Extend(BootTime end);
  void LookAtSets();
  void OnSets(const Records& sets);
  void LookAtKeys();

  EventLoop& loop_;
  const HeadConfig& config_;
  const std::string name_;
  const std::string config_path_;
  Memory memory_;
  etcd::Client& client_;
  etcd::Candidate candidate_;
  std::function<void(const etcd::Term&)> on_elected_;
  std::function<void(Keys)> on_keys_;
  // The last look at the election.
  absl::StatusOr<std::string> leader_ = std::string();
  std::optional<etcd::Term> term_;
  // Those that node sets name and the config lacks, once logged.
  std::set<std::string> missing_providers_;
  // Belongs to the worker.
  bool authority_agreed_ = false;
  Subscription next_step_;
  Subscription next_look_;
  Subscription next_look_at_keys_;
  Subscription expiry_;
  Worker worker_;
};

}  // namespace allstop::head
