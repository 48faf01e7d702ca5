#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "agent/daemon/core/core.h"
#include "agent/daemon/driver/config.h"
#include "agent/daemon/driver/helper_runs.h"
#include "agent/daemon/driver/keeper_pool.h"
#include "agent/power_off/power_switch.h"
#include "common/os/observers.h"
#include "common/rpc/heads.h"
#include "common/store/store_writer.h"

namespace allstop::agent {

// Runs the core on an event loop: feeds it the time, the head's stream and the keepers, and carries
// out its effects. Everything here belongs to the loop's thread.
class Driver {
 public:
  // Starts work on a question from the head, which goes on until the subscription ends. `reply` may
  // be called once, also right away.
  using Reply = std::function<void(wire::Answer)>;
  using QuestionHandler = std::function<Subscription(const wire::Question&, Reply reply)>;

  struct Hooks {
    QuestionHandler on_question;
    // Tells the job's other nodes of the part's cancel.
    std::function<void(const std::string& job_id)> relay_cancel;
  };

  Driver(EventLoop& loop, const AgentConfig& config, Core core, std::unique_ptr<Store> store);

  // Nothing happens before this.
  void Start(const rpc::Dialer& dialer, Hooks hooks);

  EventLoop& loop() { return loop_; }
  const AgentConfig& config() const { return config_; }
  const rpc::Dialer& dialer() const { return *dialer_; }
  const rpc::Heads& heads() const { return *heads_; }
  void set_dialer(const rpc::Dialer& dialer);
  // Opens a new stream to the head, with the present dialer.
  void Redial();

  // Both bring the time up to now.
  Core& core();
  const State& state() { return core().state(); }

  // `done` runs on the loop.
  void ReadStore(Query query, std::function<void(absl::StatusOr<Page>)> done) {
    writer_.Read(std::move(query), std::move(done));
  }

  // Runs `observer` after each round of events, until the subscription ends.
  Subscription Observe(Task observer) { return observers_.Add(std::move(observer)); }

 private:
  void Flush();
  void TakeSecondLook(const wire::HelperRequest& request);
  void UpdateLink(const Effects& effects);
  void OnLinkEnded(const absl::Status& status);
  void DropLink();
  void OnQuestion(const wire::Question& question);

  EventLoop& loop_;
  const AgentConfig& config_;
  Core core_;
  StoreWriter writer_;
  KeeperPool keepers_;
  HelperRuns helpers_;
  // By job.
  std::map<std::string, Subscription> second_looks_;
  PowerSwitch power_;
  std::optional<rpc::Dialer> dialer_;
  std::optional<rpc::Heads> heads_;
  Hooks hooks_;
  Observers observers_;
  std::unique_ptr<rpc::ClientCall> link_;
  // The last reason for having no link, so that it is logged once.
  std::string complaint_;
  std::map<uint64_t, Subscription> questions_;
  Subscription timer_;
};

}  // namespace allstop::agent
