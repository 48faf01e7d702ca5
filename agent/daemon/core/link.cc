#include "agent/daemon/core/link.h"

#include "agent/daemon/core/admissions.h"
#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/label_cancels.h"
#include "agent/daemon/core/orders.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/views.h"
#include "common/base/version.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

using Phase = Link::Phase;

constexpr absl::Duration kRedial = absl::Milliseconds(500);
constexpr absl::Duration kRedialAfterRefusal = absl::Seconds(2);
constexpr absl::Duration kPatientConnect = absl::Seconds(20);
// Somewhat more than it costs a head to refuse a call, and to admit an agent.
constexpr absl::Duration kRedialPerNode = absl::Microseconds(250);
constexpr absl::Duration kYieldPerNode = absl::Milliseconds(2);

// The head refuses a message of more than 64 MiB, and a node that cannot say hello loses its jobs.
constexpr size_t kHelloBytes = size_t{48} << 20;

absl::Duration Interval(const State& state) { return HeartbeatInterval(state.lease.policy()); }

// A head that is there but says nothing for this long is given up for a new stream.
absl::Duration SilenceLimit(const State& state) {
  absl::Duration limit = FromProto(state.lease.policy().lease()) / 3;
  // Another head may lead by now, and has to be found before its ack timeout.
  if (state.settings.has_standby_heads && state.link.phase == Phase::kUp)
    limit = 3 * Interval(state);
  return std::clamp(limit, absl::Seconds(1), kPatientConnect);
}

// A head that returns admits agents in the order in which they call. So an agent without a part
// lets those with one go first, and the idle ones spread out over the time that all would take.
absl::Duration TimeToYield(const State& state) {
  if (!state.active.empty() || !state.admissions.empty()) return absl::ZeroDuration();
  // The head may have a part for it that it has not heard of, and an armed node has a deadline.
  absl::Duration longest = std::min({state.link.node_count * kYieldPerNode,
                                     FromProto(state.lease.policy().ack_timeout()) / 3,
                                     FromProto(state.lease.policy().lease()) / 6});
  if (state.lease.lease() && state.lease.lease()->armed()) {
    longest = std::clamp((state.lease.deadline() - state.now.boot) / 4, {}, longest);
  }
  constexpr int kPlaces = 1024;
  return longest * (std::hash<std::string>()(state.settings.node) % kPlaces) / kPlaces;
}

wire::Heartbeat MakeHeartbeat(const State& state) {
  wire::Heartbeat heartbeat;
  *heartbeat.mutable_sent_at() = ToProto(state.now.boot);
  heartbeat.set_terms_version(state.link.terms_version);
  heartbeat.set_preempted(state.preempted);
  heartbeat.set_shutting_down(state.shutdown.has_value());
  heartbeat.set_store_error(MessageOf(state.journal.error()));
  *heartbeat.mutable_strays() = state.strays;
  return heartbeat;
}

void StartDial(State& state) {
  // The kernel gives up on an unanswered SYN after the network timeout, but never within a second.
  // To redial faster than that, a short lease has to hurry the whole handshake.
  const absl::Duration interval = Interval(state);
  const bool hurry = interval < absl::Seconds(1) && state.now.boot < state.lease.deadline();
  const absl::Duration limit = std::max(interval, absl::Milliseconds(250));
  state.effects.dial = Dial{hurry ? limit : kPatientConnect, limit};
  state.link.phase = Phase::kOpening;
  state.link.dialed_at = state.link.last_heard = state.now.boot;

  state.effects.sends.clear();
  wire::Hello& hello = *state.effects.sends.emplace_back().mutable_hello();
  *hello.mutable_version() = OwnVersion();
  hello.set_node(state.settings.node);
  hello.mutable_incarnation()->set_boot_id(state.settings.boot_id);
  hello.mutable_incarnation()->set_state_id(state.record->state_id());
  hello.mutable_incarnation()->set_cgroup_root(CgroupRoot(state));
  hello.set_store_id(state.record->store_id());
  hello.set_epoch(state.record->epoch());
  hello.set_address(state.settings.address);
  hello.set_roster_digest(state.roster->digest());
  hello.set_forwards(state.settings.forwards);
  *hello.mutable_heartbeat() = MakeHeartbeat(state);
  if (state.record->has_self_fence() &&
      state.record->self_fence().boot_id() != state.settings.boot_id) {
    *hello.mutable_self_fence() = state.record->self_fence();
  }
  size_t bytes = 0;
  for (auto& [id, part] : state.parts) {
    if (part.record->released()) continue;
    // A part that this node cannot check is reported only to a head that asks about it.
    if (!part.gone() && !part.may_have_started()) {
      hello.add_uncheckable_job_ids(id);
      state.unreported.erase(id);
      continue;
    }
    if (!part.may_have_started() && !state.journal.Settled(part.record.revision())) continue;
    bytes += part.report().ByteSizeLong();
    part.header_owed = bytes > kHelloBytes;
    if (part.header_owed) {
      state.unreported.insert(id);
      continue;
    }
    *hello.add_reports() = part.report();
    state.unreported.erase(id);
  }
}

void HangUp(State& state, bool refused, const std::string& why) {
  state.effects.log_lines.push_back({why});
  state.effects.hang_up = true;
  OnLinkDown(state, refused);
}

void SetLease(State& state, const wire::Lease& lease) {
  const bool was_armed = state.lease.lease() && state.lease.lease()->armed();
  const bool new_policy = !state.lease.lease() || !Same(lease.policy(), state.lease.policy());
  state.lease.Renew(lease);
  ForwardLease(state);
  // An idle node has no use for the stored lease, so it spares its disk the write.
  if (lease.armed() || was_armed || new_policy || !state.active.empty()) EditAgentRecord(state);
}

BootTime DeadlineOf(const State& state, const wire::Renewal& renewal, BootTime echo) {
  constexpr absl::Duration kWithoutEnd = absl::Hours(24 * 36500);
  if (KeepsJobsWithoutHead(renewal.policy())) return echo + kWithoutEnd;
  const absl::Duration span = FromProto(renewal.hold()) + LeaseWithSlack(renewal.policy());
  // When the head sends new terms unasked, it echoes an old heartbeat. A shorter lease that was
  // counted from there could have run out already, so such a renewal never brings the deadline
  // forward.
  const std::optional<wire::Lease>& current = state.lease.lease();
  if (!current || echo > FromProto(current->renewed_at())) return echo + span;
  if (KeepsJobsWithoutHead(current->policy())) return state.now.boot + span;
  return std::max(echo + span, state.lease.deadline());
}

void OnRenewal(State& state, const wire::Renewal& renewal) {
  const BootTime echo = std::min(FromProto(renewal.echo()), state.now.boot);
  wire::Lease lease;
  *lease.mutable_renewed_at() = ToProto(echo);
  *lease.mutable_deadline() = ToProto(DeadlineOf(state, renewal, echo));
  *lease.mutable_policy() = renewal.policy();
  lease.set_armed(renewal.armed());
  lease.set_instance_id(renewal.instance_id());
  SetLease(state, lease);
  state.ordered_fence = renewal.fence();
  state.link.node_count = renewal.node_count();
  if (state.record->has_self_fence()) EditAgentRecord(state).clear_self_fence();

  if (std::exchange(state.link.terms_version, renewal.terms_version()) != renewal.terms_version()) {
    state.link.HeartbeatSoon();
  }
  if (!renewal.has_roster() && renewal.node_set_count() == state.roster->node_set_count() &&
      renewal.head_holds_work() == state.roster->head_holds_work()) {
    return;
  }
  wire::Roster roster = renewal.has_roster() ? renewal.roster() : *state.roster;
  roster.set_node_set_count(renewal.node_set_count());
  roster.set_head_holds_work(renewal.head_holds_work());
  if (!Same(roster, *state.roster)) state.roster.Edit(state.journal) = std::move(roster);
}

void OnWelcome(State& state, const wire::Welcome& welcome) {
  if (const absl::Status status = CheckCompatible(welcome.version(), "the head"); !status.ok()) {
    return HangUp(state, /*refused=*/true, MessageOf(status));
  }
  const std::string& followed = state.record->store_id();
  const bool same_store = followed == welcome.store_id();
  if (!same_store && !followed.empty() && followed != welcome.replaces_store_id()) {
    return HangUp(state, /*refused=*/true, "refusing a head with another store");
  }
  if (same_store && welcome.epoch() < state.record->epoch()) {
    return HangUp(state, /*refused=*/true, "refusing a head with an earlier epoch");
  }
  state.effects.log_lines.push_back({"connected to the head"});
  state.link.phase = Phase::kUp;
  state.link.HeartbeatSoon();
  // This head may have a cancel that is still on its way, so it has to confirm each start anew.
  for (const std::string& id : state.active) {
    if (auto& pending = state.parts.at(id).pending) pending->ordered_at = state.now.boot;
  }
  for (auto& [id, pending] : state.admissions) pending.sent = false;
  OnRenewal(state, welcome.renewal());
  for (const wire::PartOrder& order : welcome.orders()) OnOrder(state, order);
  // This comes last, since the orders of a first welcome are handled at once only without a store
  // id.
  if (!same_store || welcome.epoch() > state.record->epoch()) {
    wire::AgentRecord& record = EditAgentRecord(state);
    if (record.store_id().empty() && welcome.has_first_welcome_time()) {
      *record.mutable_first_welcome_time() = welcome.first_welcome_time();
    }
    record.set_store_id(welcome.store_id());
    record.set_epoch(welcome.epoch());
  }
}

void OnDismissal(State& state, const wire::Dismissal& dismissal) {
  if (dismissal.store_id() != state.record->store_id()) return;
  if (dismissal.epoch() < state.record->epoch()) return;
  state.ordered_fence = v1::FallbackPolicy::ACTION_UNSPECIFIED;
  if (!state.roster->node_set().empty()) state.roster.Edit(state.journal).Clear();
  const std::optional<wire::Lease>& current = state.lease.lease();
  if (!current || !current->armed()) return;
  wire::Lease disarmed = *current;
  disarmed.set_armed(false);
  SetLease(state, disarmed);
}

void SendReports(State& state) {
  std::erase_if(state.unreported, [&](const std::string& id) {
    Part& part = state.parts.at(id);
    if (!part.gone() && state.now.boot < part.quiet_until) return false;
    // "It will never start" is a promise, and only its record keeps it.
    const bool is_promise = part.gone() && !part.may_have_started();
    if (is_promise && !state.journal.Settled(part.record.revision())) return false;
    wire::PartReport& report = *state.effects.sends.emplace_back().mutable_report() = part.report();
    if (!std::exchange(part.header_owed, false)) report.clear_job();
    return true;
  });
}

}  // namespace

void OnHeadMessage(State& state, const wire::LinkResponse& message) {
  if (state.link.phase == Phase::kDown) return;
  state.link.last_heard = state.now.boot;
  if (message.has_dismissal()) return OnDismissal(state, message.dismissal());
  if (state.link.phase == Phase::kOpening) {
    if (message.has_welcome()) OnWelcome(state, message.welcome());
  } else if (message.has_renewal()) {
    OnRenewal(state, message.renewal());
    ForgetLabelCancels(state, FromProto(message.renewal().echo()));
  } else if (message.has_order()) {
    OnOrder(state, message.order());
  } else if (message.has_release()) {
    OnRelease(state, message.release());
  } else if (message.has_off_node_noted()) {
    OnOffNodeNoted(state, message.off_node_noted().job_id());
  } else if (message.has_admission_refusal()) {
    OnAdmissionRefusal(state, message.admission_refusal());
  }
}

void OnLinkDown(State& state, bool refused) {
  state.link.phase = Phase::kDown;
  DropDeferredStarts(state);
  const absl::Duration pause =
      std::max(refused ? kRedialAfterRefusal : kRedial, state.link.node_count * kRedialPerNode);
  state.link.next_dial = state.link.dialed_at + std::min(Interval(state), pause);
  state.link.next_dial = std::max(state.link.next_dial, state.now.boot);
}

BootTime MaintainLink(State& state) {
  Link& link = state.link;
  const BootTime now = state.now.boot;
  if (link.phase != Phase::kDown && now - link.last_heard >= SilenceLimit(state)) {
    state.effects.hang_up = true;
    if (link.phase == Phase::kUp) state.effects.log_lines.push_back({"the head has gone quiet"});
    OnLinkDown(state, /*refused=*/false);
  }
  if (link.phase == Phase::kDown) {
    if (const BootTime due = link.next_dial + TimeToYield(state); now < due) return due;
    StartDial(state);
  }
  const BootTime give_up_at = link.last_heard + SilenceLimit(state);
  if (link.phase != Phase::kUp) return give_up_at;

  SendReports(state);
  SendAdmissions(state);
  if (now >= link.next_heartbeat) {
    *state.effects.sends.emplace_back().mutable_heartbeat() = MakeHeartbeat(state);
    link.next_heartbeat = now + Interval(state);
  }
  return std::min(link.next_heartbeat, give_up_at);
}

}  // namespace allstop::agent
