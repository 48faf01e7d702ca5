// What all parts of the core share: the time, the nodes and their sets, and the ways out.
//
// Members named `record` are stored. The rest starts afresh with each head, so that a head never
// holds its own downtime against an agent.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "allstop/v1/node.pb.h"
#include "common/base/aging_clock.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/stored.h"
#include "head/core/types/effects.h"
#include "head/core/types/event_log.h"
#include "head/core/types/settings.h"

namespace allstop::head {

inline constexpr char kHeadKey[] = "head";
inline constexpr char kSetPrefix[] = "set/";
inline constexpr char kNodePrefix[] = "node/";

// A message that must not go out before the change that it confirms is stored.
struct DeferredMessage {
  Revision revision = 0;
  LinkId link = 0;
  wire::LinkResponse message;
};

// A part that an agent still holds, and that it may have to be told to let go of.
struct Leftover {
  bool holds_node = false;
  // The agent is still ending it, or has found it alive, as a container may be after a boot.
  bool may_live = false;
  // No check will ever end the agent's doubt, so it has to be told once the job is final.
  bool beyond_checking = false;
  // The head cannot take its job on, so no search finds that.
  bool untracked = false;
  // Of such a job. Unset if the agent has lost them.
  std::optional<StringMap> labels;
  // An admin's word that such a part is gone. Only the agent stores it.
  std::string attestation;
};

struct Node {
  explicit Node(const wire::NodeRecord& stored);

  const std::string& name() const { return record->name(); }
  void ForgetTrouble() { trouble_since = failed_since = std::nullopt; }

  // The store has it only while the node is in a set.
  Stored<wire::NodeRecord> record;
  LinkId link = 0;
  AwakeTime last_heard;
  std::optional<absl::Time> last_heard_wall;
  wire::Heartbeat heartbeat;
  std::string release;
  // Why the agent's last hello was refused.
  std::string refusal;
  // These belong to blind_spots.h, which explains them.
  bool unheard = true;
  bool foreign = false;
  bool newcomer = false;
  bool has_unread_parts = false;
  // That of the roster which the agent has, or is being sent.
  uint64_t roster_digest = 0;
  // The first terms of its set to list the node, if this head has added it.
  int64_t member_since_terms = 0;
  // Jobs whose part here is not gone.
  std::set<std::string> open_jobs;
  // By job: the parts that count as gone, as after an attestation, and those that the agent's hello
  // has only named because it cannot check them.
  std::map<std::string, Leftover> leftovers;
  // When to tell the agent again which of its leftovers to let go of.
  AwakeTime next_attestation;
  // Since when a part here has been overdue or stuck.
  std::optional<AwakeTime> trouble_since;
  // Since when the trouble has been of the kind that takes other nodes along. What begins after the
  // node's own fence is not: an agent falls silent as it is powered off.
  std::optional<AwakeTime> failed_since;
  // Tell the agent that it may let go of parts that are gone. Nobody waits for these, so they go
  // with a renewal and stay out of a cancel's way.
  std::vector<DeferredMessage> releases;
};

// What a set's nodes are sent. It belongs to rosters.h.
struct Rosters {
  // The set's `roster_version` when these were made.
  int64_t version = -1;
  wire::Roster whole;
  wire::Roster of_hubs;
  std::set<std::string> hubs;
  // For a large set: an address has changed since they were made, and when that is next looked
  // into.
  bool outdated = false;
  AwakeTime next_review;
};

struct NodeSet {
  explicit NodeSet(const wire::NodeSetRecord& stored)
      : record(kSetPrefix + stored.name(), stored) {}

  const std::string& name() const { return record->name(); }
  const v1::FallbackPolicy& policy() const { return record->policy(); }
  bool armed() const { return open_jobs > 0; }

  Stored<wire::NodeSetRecord> record;
  std::set<std::string> nodes;
  int open_jobs = 0;
  // Rises with every change that has to be in the next roster.
  int64_t roster_version = 0;
  mutable Rosters rosters;
  // At most a tick old. See Roster.left_behind and Renewal.head_holds_work.
  std::vector<std::string> left_behind;
  bool has_job_unknown_to_agents = false;
  // Nodes are told of a hold in real time. The head's own patience leaves out its pauses.
  BootTime hold_end;
  AwakeTime patient_until;
  // For a hold from before the head's start: when it would end had none of it been used up.
  BootTime latest_hold_end;
  // The fallback wants a fence, but the head's limit of fenced sets has been reached.
  bool fence_blocked = false;
  // The set was armed when this head started, so its nodes have been without one.
  bool armed_at_start = false;
};

struct SharedState {
  AwakeTime now() const { return clock.now(); }

  Settings settings;
  AwakeClock clock;
  BootTime boot;
  absl::Time wall;
  AgingClock aging;
  // From then on another head may lead, so this one must have no effect on anything.
  BootTime term_end = kNever;

  Stored<wire::HeadRecord> record{kHeadKey};
  // Until the record's epoch is stored, with this revision, agents are shown the earlier one.
  Revision epoch_revision = 0;
  int64_t earlier_epoch = 0;

  std::map<std::string, NodeSet> sets;
  // Also holds nodes that are in no set, if they have called or have parts.
  std::map<std::string, Node> nodes;
  // The names of the nodes that have been welcomed, by their streams.
  std::map<LinkId, std::string> links;
  // By holder. They belong to access/, which shows them here because rosters carry revocations.
  std::map<std::string, const wire::KeyRecord*> key_records;

  EventLog events;
  Journal journal;
  Effects effects;
};

void AddEvent(SharedState& state, const EventFields& fields);

// Fails while the store does. Only what stops things goes ahead regardless.
absl::Status CheckStoreWorks(const SharedState& state);

}  // namespace allstop::head
