// All that an agent knows. The other files of this folder are functions over it: each takes an
// event, changes the state, and notes effects for the caller to carry out. None does I/O.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/agent_store.pb.h"
#include "allstop/internal/v1/link.pb.h"
#include "common/base/find.h"
#include "common/model/journal.h"
#include "common/model/lease_watch.h"
#include "common/model/ledger.h"

namespace allstop::agent {

struct Settings {
  std::string node;
  std::string boot_id;
  // Where peers and clients reach this agent.
  std::string address;
  // The agent makes a group of its own below this one. Empty if its keepers hold parts as
  // subreapers.
  std::string cgroup_parent;
  bool has_standby_heads = false;
};

// A start that waits for its record to be stored, and for the head to confirm it.
struct PendingStart {
  wire::PartStart start;
  BootTime ordered_at;
};

// A caller's wish for a part of a job, which the head has to grant.
struct PendingJoin {
  wire::AdmissionRequest join;
  // With only `caller`, `adoptee` and `cgroup`.
  wire::KeeperSetup setup;
  // On the current stream.
  bool sent = false;
  absl::Status refusal;
};

// The agent's dealings with a part's keeper.
struct KeeperWatch {
  bool attached = false;
  // Some keeper has answered, so the part's door is open.
  bool heard = false;
  AwakeTime attach_at;
  absl::Duration attach_backoff;
  bool order_owed = false;
  AwakeTime last_order;
  // When the oldest order that is still unanswered was sent.
  std::optional<AwakeTime> asked_at;
  // When the agent kills the cgroup itself, should the keeper not have done so.
  BootTime backstop_at = kNever;
  // Recorded only once the keeper is dismissed, as no later agent looks for a released part's.
  bool released = false;
};

struct Part {
  const wire::PartReport& report() const { return record.report(); }
  const std::string& id() const { return report().job_id(); }
  bool gone() const { return report().outcome() == v1::Part::VERIFIED; }
  bool may_have_started() const { return !record.cgroup().empty() || record.uncontained(); }

  // Of a finished part, which needs only its record.
  Shelf::Entry Pack() const;
  static Part Unpack(const std::string& packed);

  wire::AgentPartRecord record;
  // Covers the record's last change.
  Revision revision = 0;
  std::optional<PendingStart> pending;
  // Set for as long as the part needs a keeper.
  std::optional<KeeperWatch> keeper;
  // When to tell the peers of the cancel, unless the head has taken it up by then.
  BootTime relay_at = kNever;
  // Until then the head hears of the part only if it is gone.
  BootTime quiet_until = -kNever;
  // The hello had no room for the part, so its next report has to name the job.
  bool header_owed = false;
  // As in KeeperOrder.
  bool off_node_noted = false;
};

struct Link {
  enum class Phase { kDown, kOpening, kUp };

  Phase phase = Phase::kDown;
  BootTime dialed_at = -kNever;
  BootTime next_dial = -kNever;
  BootTime last_heard;
  BootTime next_heartbeat;
  int64_t terms_version = 0;
};

struct KeeperCommand {
  enum class Kind {
    // Start a keeper with `setup`, which starts the job's command.
    kLaunch,
    // Connect to the part's keeper, or else start a replacement with `setup`.
    kAttach,
    // Connect to the part's keeper, if it still has one.
    kFind,
    // Send setup.order.
    kOrder,
    // Send setup.order, which is the last.
    kDismiss,
    // Kill a keeper that does not answer.
    kEvict,
    // Kill everything in setup.cgroup, or without one, below `subreaper`.
    kKillGroup,
  };

  Kind kind;
  std::string job_id;
  // Without the fields that come from the agent's config.
  wire::KeeperSetup setup;
  // Set for a part that has no cgroup.
  wire::ProcessId subreaper;
};

struct Dial {
  absl::Duration connect_timeout;
  absl::Duration network_timeout;
};

struct LogLine {
  std::string text;
  std::string job;
};

struct Effects {
  std::optional<Changes> write;
  // Drop the stream to the head, if there is one.
  bool hang_up = false;
  // Then open a new one. The first of `sends` is its hello.
  std::optional<Dial> dial;
  std::vector<wire::LinkRequest> sends;
  std::vector<KeeperCommand> keeper_commands;
  // Jobs whose cancel is to be relayed to the peers.
  std::vector<std::string> relays;
  // Level-triggered: set for as long as the node should power itself off.
  std::optional<v1::FallbackPolicy::Action> power_off;
  std::vector<LogLine> log_lines;
  // Call TakeEffects again by then.
  BootTime wake_at = kNever;
};

struct State {
  Settings settings;
  Instant now;
  AwakeClock clock;

  wire::AgentRecord record;
  wire::Roster roster;
  Ledger<Part> parts;
  // The parts with anything left to do.
  std::set<std::string> active;
  // The parts whose report the head has yet to be sent.
  std::set<std::string> unreported;
  // By job. Each stays until its caller withdraws it.
  std::map<std::string, PendingJoin> joins;

  LeaseWatch lease;
  // Until then, a keeper may turn out to have a newer lease than the stored one.
  AwakeTime lease_settles_at;
  Link link;
  bool preempted = false;

  Journal journal;
  Effects effects;
};

}  // namespace allstop::agent
