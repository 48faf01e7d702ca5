// All that the head knows. The other files of this folder are functions over it: each takes an
// event, changes the state, and notes effects for the caller to carry out. None does I/O.
//
// Members named `record` are stored. The rest starts afresh with each head, so that a head never
// holds its own downtime against an agent.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/event_service.pb.h"
#include "common/base/aging_clock.h"
#include "common/base/find.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/ledger.h"
#include "head/core/allowances.h"
#include "head/core/kubernetes_state.h"
#include "head/core/older_events.h"

namespace allstop::head {

// Names one stream from an agent. Zero is none.
using LinkId = uint64_t;

struct Settings {
  std::set<std::string> providers;
  // The node that this head runs on, if any, and the boot of its machine.
  std::string own_node;
  std::string boot_id;
  // Fencing more sets than this in ten minutes suspends the fallback's power-offs.
  int fence_limit = 3;
  absl::Duration provider_check_interval = absl::Minutes(5);
  std::map<std::string, ClusterTerms> clusters;
  // How long a finished job keeps its receipts.
  absl::Duration retention = absl::InfiniteDuration();
  // For each owner's unfinished jobs, and again for its finished ones. See allowances.h.
  size_t job_bytes = size_t{128} << 20;
};

struct Part {
  const std::string& node() const { return record.part().node(); }

  wire::PartRecord record;
  // When the part was told to stop.
  std::optional<AwakeTime> stop_time;
  // When the ladder has to have ended. Set by the agent's acknowledgement.
  std::optional<AwakeTime> ladder_deadline;
  // The kill timeout that the deadline allows for.
  absl::Duration kill_timeout;
  // The agent has missed a deadline.
  bool overdue = false;
};

struct Job {
  const std::string& id() const { return record.job().id(); }
  const v1::JobSpec& spec() const { return record.job().spec(); }

  // Of a final job, which needs only its records.
  Shelf::Entry Pack() const;
  static Job Unpack(const std::string& packed);

  wire::JobRecord record;
  // By node.
  std::map<std::string, Part> parts;
  // Parts that are not gone.
  int open_parts = 0;
  // Parts that have neither completed nor been lost.
  int working_parts = 0;
  // Nothing starts until this is stored.
  Revision start_revision = 0;
  // Who has cancelled it and why, so that a repeat makes no second event.
  std::set<std::pair<std::string, std::string>> cancels;
  // How many events of a kind each actor has caused.
  std::map<std::pair<v1::Event::Kind, std::string>, int> event_counts;
};

// The head's dealings with the provider about one node.
struct PowerWatch {
  // When the call that is under way began.
  std::optional<AwakeTime> call_time;
  AwakeTime next_call;
  absl::Duration backoff;
  // A node that has just dropped its stream is looked at for a while, even if it is idle.
  AwakeTime curious_until;
  // Whether the provider has answered since the node's trouble began.
  bool answered = false;
  // When it was last asked and called the node on, in the launch below.
  std::optional<AwakeTime> seen_on_time;
  // The launch in which the agent was last heard, as far as is known.
  std::string launch_id;
  bool still_billed = false;
  // When the provider called the node off although its stream was live.
  std::optional<AwakeTime> vetoed_at;
  // The fence is not acted on until this has settled.
  Revision fence_revision = 0;
  // The earliest time for the next request to power off.
  AwakeTime next_request;
  std::string describe_error;
  std::string request_error;
  std::string check_error;
};

// Held back until the report that it confirms is stored.
struct HeldConfirmation {
  Revision revision = 0;
  LinkId link = 0;
  wire::LinkResponse message;
};

struct Node {
  const std::string& name() const { return record.name(); }
  void ForgetTrouble() { trouble_since = failed_since = std::nullopt; }

  wire::NodeRecord record;
  LinkId link = 0;
  AwakeTime last_heard;
  std::optional<absl::Time> last_heard_wall;
  wire::Heartbeat heartbeat;
  std::string release;
  // Why the agent's last hello was refused.
  std::string refusal;
  // The agent follows another store or is in no set, and may hold jobs that this head does not
  // know.
  bool foreign = false;
  // This head has met the agent's state as a new one. Unlike `first_welcome_time`, that needs no
  // agreement with an earlier head's clock.
  bool newcomer = false;
  int64_t roster_sent = -1;
  // Jobs whose part here is not gone.
  std::set<std::string> open_jobs;
  // Jobs that the agent still holds although they count as gone, as after a wrong attestation, and
  // whether each may hold the node.
  std::map<std::string, bool> strays;
  // Jobs whose part the agent cannot check, and doubts until it is told that they have ended.
  std::set<std::string> uncheckable;
  // When to tell the agent again of what an admin has confirmed of its strays.
  AwakeTime next_attestation;
  // Since when a part here has been overdue or stuck.
  std::optional<AwakeTime> trouble_since;
  // Since when the trouble has been of the kind that takes other nodes along. What begins after the
  // node's own fence is not: an agent falls silent as it is powered off.
  std::optional<AwakeTime> failed_since;
  PowerWatch power;
  // Nobody waits for these, so they go with a renewal and stay out of a cancel's way.
  std::vector<HeldConfirmation> releases;
};

struct NodeSet {
  const std::string& name() const { return record.name(); }
  const v1::FallbackPolicy& policy() const { return record.policy(); }
  bool armed() const { return open_jobs > 0; }

  wire::NodeSetRecord record;
  std::set<std::string> nodes;
  int open_jobs = 0;
  int64_t roster_version = 0;
  // At most a tick old. See Roster.left_behind and Renewal.head_holds_work.
  std::vector<std::string> left_behind;
  bool has_job_unknown_to_agents = false;
  // Nodes are told of a hold in real time. The head's own patience leaves out its pauses.
  BootTime hold_end;
  AwakeTime patient_until;
  // For a hold from before the head's start: when it would end had none of it been used up.
  BootTime latest_hold_end;
  bool fence_blocked = false;
  bool check_under_way = false;
  AwakeTime next_check;
  // When those who wait were answered, ahead of the power-off of the head's own node.
  std::optional<AwakeTime> farewell_time;
};

// A batch of nodes for one method of one provider.
struct PowerCall {
  enum class Kind { kDescribe, kPowerOff, kCheck };

  Kind kind;
  std::string node_set;
  std::string provider;
  v1::FallbackPolicy::Action action{};
  std::vector<std::string> nodes;
  std::vector<std::string> instance_ids;
};

struct Effects {
  std::optional<Changes> write;
  // Sends come before closes.
  std::vector<std::pair<LinkId, wire::LinkResponse>> sends;
  std::vector<std::pair<LinkId, absl::Status>> closes;
  std::vector<PowerCall> power_calls;
  std::vector<KubernetesCall> kubernetes_calls;
  // The head's own node is about to go: end every wait now.
  bool answer_waiters = false;
};

struct LoggedEvent {
  v1::Event event;
  Revision revision = 0;
  // Whose share of the older events it will count against.
  std::string source;
};

struct UnstoredTombstones {
  size_t count = 0;
  Revision revision = 0;
};

struct State {
  AwakeTime now() const { return clock.now(); }

  Settings settings;
  AwakeClock clock;
  BootTime boot;
  absl::Time wall;
  AgingClock aging;
  // From then on another head may lead, so this one must have no effect on anything.
  BootTime term_end = kNever;

  wire::HeadRecord record;
  // When each of the record's recent fences began. One from before this head's start has none.
  std::map<std::string, AwakeTime> fence_times;
  std::map<std::string, NodeSet> sets;
  // Also holds nodes that are in no set, if they have called or have parts.
  std::map<std::string, Node> nodes;
  Ledger<Job> jobs;
  AwakeTime next_shelving;
  Allowances allowances;
  // By job id, or for a user's cancel by "ID/USER".
  std::map<std::string, wire::Cancel> tombstones;
  // The ids in each user's tombstones, oldest first.
  std::map<std::string, std::deque<std::string>> users_tombstones;
  // By user, since the store last caught up with that user.
  std::map<std::string, UnstoredTombstones> unstored_tombstones;
  // By id, and by holder.
  std::map<std::string, wire::TokenRecord> tokens;
  std::map<std::string, wire::KeyRecord> keys;
  // By id: when a token expires, whatever becomes of the wall clock meanwhile.
  std::map<std::string, BootTime> token_deadlines;
  std::map<LinkId, std::string> links;
  // The newest, without gaps.
  std::deque<LoggedEvent> events;
  OlderEvents older_events;
  // The revision with which the last of those was first stored.
  Revision older_events_revision = 0;
  // The Kubernetes Jobs that are not gone.
  std::map<OffNodeId, KubernetesWatch> kubernetes;
  // How many calls are under way, by cluster.
  std::map<std::string, int> kubernetes_calls;

  Journal journal;
  // Jobs whose start_revision is not stored yet, oldest first.
  std::deque<std::string> held_starts;
  std::deque<HeldConfirmation> held_confirmations;
  // By set. Its nodes are told once its last job's end is stored, and so after whoever waits.
  std::map<std::string, Revision> held_disarmings;
  // Since when each of these jobs has had nothing left but to wait for more nodes to join, or after
  // a restore to say that they had.
  std::map<std::string, AwakeTime> unjoined_since;
  // Agents hear of no attestation until this is stored.
  Revision attestation_revision = 0;
  // Until the record's epoch is stored, with this revision, agents are shown the earlier one.
  Revision epoch_revision = 0;
  int64_t earlier_epoch = 0;
  Effects effects;
};

inline NodeSet* SetOf(State& state, const Node& node) {
  return Find(state.sets, node.record.node_set());
}

inline const NodeSet* SetOf(const State& state, const Node& node) {
  return Find(state.sets, node.record.node_set());
}

inline Node& NodeNamed(State& state, const std::string& name) {
  const auto [entry, added] = state.nodes.try_emplace(name);
  if (added) entry->second.record.set_name(name);
  return entry->second;
}

}  // namespace allstop::head
