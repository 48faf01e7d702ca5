#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/os/observers.h"
#include "common/power/providers.h"
#include "common/rpc/server.h"
#include "common/store/store_writer.h"
#include "head/core/core.h"
#include "head/driver/history_reader.h"
#include "head/election/leadership.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

// Runs the core on an event loop: feeds it the time and the agents' streams, and carries out its
// effects. Everything here belongs to the loop's thread.
class Driver {
 public:
  // `leadership` is null for a head that has its store to itself.
  Driver(EventLoop& loop, power::Providers providers, Clusters clusters, Leadership* leadership);

  // Until this, nothing happens, and the core has nothing but the leader's revocations.
  void Start(Core core, std::unique_ptr<Store> store);

  // Fails, with what to tell callers, unless the head has started and leads.
  absl::Status CheckLeads();
  const Leadership* leadership() const { return leadership_; }

  EventLoop& loop() { return loop_; }

  // The core, with its time brought up to now.
  Core& core();

  // One that fails every call, if the config file no longer has the name.
  std::shared_ptr<const power::Provider> provider(const std::string& name) const;

  const Clusters& clusters() const { return clusters_; }

  void ServeLinks(rpc::Server& server);

  HistoryReader& history() { return history_; }

  // All that is stored, as of one moment.
  void ReadStore(std::function<void(absl::StatusOr<Records>)> done) {
    writer_.Load(std::move(done));
  }

  // Waits until `ready`, the timeout, or the end of the head, whichever comes first. Then it makes
  // the response, and sends it once all that it shows is stored, the store has failed, or the
  // caller is about to give up. `send` learns which.
  using Sender = std::function<void(const absl::Status& stored)>;
  void Answer(const rpc::Call& call, absl::Duration timeout, std::function<bool()> ready,
              std::function<Sender()> respond);

  // Runs `observer` after each round of events, until the subscription ends.
  Subscription Observe(Task observer) { return observers_.Add(std::move(observer)); }

  // Asks a node's agent something that does not concern the core. `done` runs later, at most once,
  // and not after the subscription has ended.
  using Answered = std::function<void(const absl::StatusOr<wire::Answer>&)>;
  Subscription Ask(const std::string& node, wire::Question question, absl::Duration timeout,
                   Answered done);

 private:
  struct Waiter {
    std::string account;
    std::function<bool()> ready;
    std::function<Sender()> respond;
    Subscription timer;
    bool expired = false;
    // The caller's deadline is near, so not even the store is waited for.
    Subscription last_call_timer;
    bool last_call = false;
    // Set once the response is made.
    Sender send;
    Revision revision = 0;
  };

  struct Asked {
    LinkId link = 0;
    Answered done;
    Subscription timer;
  };

  void OnTick();
  void OnLinkRequest(const rpc::Call& call, const wire::LinkRequest& request);
  void OnLinkEnded(LinkId link);
  void Resolve(uint64_t question, const absl::StatusOr<wire::Answer>& answer);

  void Flush();
  void StartPowerCall(const PowerCall& call);
  void StartKubernetesCall(const KubernetesCall& call);
  void MakeAnswers(bool all_now);
  void SendAnswers();
  void LogNewEvents();

  EventLoop& loop_;
  Core core_{Settings()};
  StoreWriter writer_;
  HistoryReader history_{loop_, core_, writer_};
  bool started_ = false;
  power::Providers providers_;
  Clusters clusters_;
  const Leadership* leadership_;
  Subscription tick_;
  Subscription linger_timer_;
  uint64_t next_id_ = 1;
  int64_t logged_sequence_ = 0;
  std::map<LinkId, rpc::Call> links_;
  std::map<const rpc::ServerCall*, LinkId> link_ids_;
  std::map<uint64_t, Waiter> waiters_;
  Observers observers_;
  std::map<uint64_t, Asked> questions_;
};

}  // namespace allstop::head
