// All that an agent knows. Only the files of this folder change it: Core hands out nothing but a
// const reference.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "agent/daemon/core/effects.h"
#include "allstop/internal/v1/agent_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "common/base/find.h"
#include "common/base/protos.h"
#include "common/model/history.h"
#include "common/model/lease_watch.h"
#include "common/model/stored.h"

namespace allstop::agent {

struct Settings {
  std::string node;
  std::string boot_id;
  // Where peers and clients reach this agent.
  std::string address;
  // The agent makes a group of its own below this one. Empty if its keepers contain parts as
  // subreapers.
  std::string cgroup_parent;
  bool has_standby_heads = false;
  // As in Hello.
  bool forwards = true;
};

// A start that waits for its record to be stored, and for the head to confirm it.
struct PendingStart {
  wire::PartStart start;
  BootTime ordered_at;
};

// A request for a part by `allstop exec`, `allstop adopt` or ssh, which the head has to grant.
struct PendingAdmission {
  wire::AdmissionRequest request;
  // With only `caller`, `adoptee` and `cgroup`.
  wire::KeeperSetup setup;
  // Neither memory nor the history has a part of the job that is in the way.
  bool id_is_free = false;
  // On the current stream.
  bool sent = false;
  absl::Status refusal;
};

// The agent's dealings with a part's keeper.
struct KeeperWatch {
  bool attached = false;
  // Some keeper has answered, so the part's job socket is open.
  bool heard = false;
  AwakeTime attach_at;
  absl::Duration attach_backoff;
  bool order_owed = false;
  AwakeTime last_order;
  // When the oldest order that is still unanswered was sent.
  std::optional<AwakeTime> asked_at;
  // When the agent kills the cgroup itself, should the keeper not have done so.
  BootTime backstop_at = kNever;
  // The head has released the part. A restarted agent does not look for the keeper of a released
  // part, so this goes into the record only once the keeper is dismissed.
  bool released = false;
  // As in the last status, and in the last order.
  bool reached_strays = false;
  bool passed_strays = false;
  wire::KeeperOrder::Turn turn = wire::KeeperOrder::TURN_UNSPECIFIED;
  // Where the processes of the part's remote commands are.
  Repeated<wire::KeeperStatus> remote_commands;
};

// When a part's second looks have begun.
struct LookTimes {
  BootTime first_at = kNever;
  BootTime last_at;
  // Never, while one is under way.
  BootTime next_at = -kNever;
};

struct Part {
  const wire::PartReport& report() const { return record->report(); }
  const std::string& id() const { return report().job_id(); }
  bool gone() const { return report().outcome() == v1::Part::VERIFIED; }
  bool may_have_started() const { return !record->cgroup().empty() || record->uncontained(); }
  // By the head. The record says so only once the keeper has left.
  bool released() const { return record->released() || (keeper && keeper->released); }
  bool in_history() const { return history_revision == record.revision(); }

  Stored<wire::AgentPartRecord> record;
  // The record's revision when it was moved to the history, or read from there. Any later change
  // makes it a live record again, which counts for more than the one in the history.
  std::optional<Revision> history_revision;
  std::optional<PendingStart> pending;
  // Set for as long as the part needs a keeper.
  std::optional<KeeperWatch> keeper;
  LookTimes look;
  // When to tell the peers of the cancel, unless the head has taken it up by then.
  BootTime relay_at = kNever;
  // Until then the head hears of the part only if it is gone.
  BootTime quiet_until = -kNever;
  // The hello had no room for the part, so its next report has to name the job.
  bool header_owed = false;
  // As in KeeperOrder.
  bool off_node_noted = false;
};

// What has come for a job that is not in memory, while the store is asked whether it is history.
struct DeferredEvents {
  // The head's orders, and cancels from clients and peers, in the order in which they came.
  std::vector<std::variant<wire::PartOrder, wire::Cancel>> events;
  // The latest order, until it has been answered in spite of a store that cannot be read.
  std::optional<wire::PartOrder> unanswered;
  // That answer, if it called the part gone. It becomes the record unless the history has one.
  std::optional<wire::PartReport> promise;
  // An order has told of a part that may still be there.
  bool may_be_open = false;
  // If the part may be an orphan: its cgroup, and when to kill that should the store not answer.
  std::string orphan_cgroup;
  BootTime backstop_at = kNever;
};

struct Link {
  enum class Phase { kDown, kOpening, kUp };

  bool up() const { return phase == Phase::kUp; }
  void HeartbeatSoon() { next_heartbeat = -kNever; }

  Phase phase = Phase::kDown;
  BootTime dialed_at = -kNever;
  BootTime next_dial = -kNever;
  BootTime last_heard;
  BootTime next_heartbeat;
  int64_t terms_version = 0;
  // As in the last renewal.
  int node_count = 0;
};

struct Shutdown {
  // When the agent leaves, whatever is left.
  BootTime deadline;
  // Since when no ladder has been under way.
  BootTime idle_since = kNever;
  // When the heartbeat left that follows the last report.
  BootTime last_heartbeat = kNever;
};

struct State {
  Settings settings;
  Instant now;
  AwakeClock clock;

  Stored<wire::AgentRecord> record;
  Stored<wire::Roster> roster;
  // By job: every part that is not finished, and some that are. The others are in the store's
  // history, so that an id is missing here proves nothing unless `look_ups` says so.
  std::map<std::string, Part> parts;
  // The parts with anything left to do.
  std::set<std::string> active;
  // The parts whose report the head has yet to be sent.
  std::set<std::string> unreported;
  // Both by job, whose id each entry pins. An admission stays until its caller withdraws it.
  std::map<std::string, PendingAdmission> admissions;
  std::map<std::string, DeferredEvents> deferred;
  // When the last of the record's label cancels was made, if that was since the agent's start.
  BootTime label_cancel_time = -kNever;
  // When finished parts are next moved to the history.
  BootTime next_retirement;

  LeaseWatch lease;
  // Until then, a keeper may turn out to have a newer lease than the stored one.
  AwakeTime lease_settles_at;
  Link link;
  bool preempted = false;
  std::optional<Shutdown> shutdown;
  // As in the last Renewal.
  v1::FallbackPolicy::Action ordered_fence = v1::FallbackPolicy::ACTION_UNSPECIFIED;
  // As the last search found them.
  Repeated<v1::Holder> strays;

  Journal journal;
  LookUps look_ups;
  Effects effects;
};

}  // namespace allstop::agent
