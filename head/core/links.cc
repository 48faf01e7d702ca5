#include "head/core/links.h"

#include "common/base/printable.h"
#include "common/base/version.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "head/core/admissions.h"
#include "head/core/epochs.h"
#include "head/core/fences.h"
#include "head/core/health.h"
#include "head/core/messages.h"
#include "head/core/parts.h"
#include "head/core/power_watch.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

// Far below the backlog at which a stream is given up for dead, and little for a cancel to follow.
constexpr size_t kReleasesPerHeartbeat = 1000;
// An agent takes messages of up to 64 MiB, and one that cannot be welcomed loses all of its jobs.
constexpr size_t kWelcomeBytes = size_t{16} << 20;

void Hear(State& state, Node& node) {
  node.last_heard = state.now();
  node.last_heard_wall = state.wall;
}

bool SameLife(const wire::Incarnation& a, const wire::Incarnation& b) {
  return a.boot_id() == b.boot_id() && a.state_id() == b.state_id();
}

absl::Status CheckHello(const State& state, const Node& node, const wire::Hello& hello) {
  RETURN_IF_ERROR(CheckCompatible(hello.version(), "the agent of " + node.name()));
  if (hello.node() != node.name()) {
    return absl::PermissionDeniedError(absl::StrCat("the agent of ", Quote(hello.node()),
                                                    " has the certificate of ", node.name()));
  }
  if (hello.incarnation().boot_id().empty() || hello.incarnation().state_id().empty()) {
    return Invalid("the hello lacks a boot id or a state id");
  }
  if (!hello.store_id().empty() && hello.store_id() != state.record.store_id() &&
      !node.record.take_over()) {
    return Refused(node.name(), " follows a head with another store; restore that store, or put ",
                   "the node in a set and run `allstop node take-over ", node.name(), "`");
  }
  // A clone of the machine would pass for a reboot, and so for proof that the parts are gone.
  if (IsLive(state, node) && !SameLife(hello.incarnation(), node.record.incarnation())) {
    return Refused("another agent is already connected as ", node.name());
  }
  return absl::OkStatus();
}

void UpdateRecord(State& state, NodeSet& set, Node& node, const wire::Hello& hello) {
  const wire::NodeRecord before = node.record;
  const std::string& old_boot = before.incarnation().boot_id();
  if (old_boot != hello.incarnation().boot_id()) {
    if (before.has_fence() && !old_boot.empty())
      DropFence(state, node, "the node has booted again");
    // What is under way, and what the provider has said, is about the boot before.
    node.power = {.call_time = node.power.call_time, .check_error = node.power.check_error};
    // Whatever has outlasted the reboot, such as a container, goes through a whole new ladder.
    for (const std::string& id : node.open_jobs) {
      Job& job = state.jobs.at(id);
      Part& part = job.parts.at(node.name());
      if (part.ladder_deadline) TimeLadderFromNow(state, job, part);
      if (part.stop_time && before.seen_off()) part.stop_time = state.now();
    }
  }
  const bool other_state =
      before.has_incarnation() && before.incarnation().state_id() != hello.incarnation().state_id();
  if (hello.store_id().empty() || other_state) {
    node.newcomer = true;
    *node.record.mutable_first_welcome_time() = ToProto(state.wall);
  }
  if (before.address() != hello.address()) ++set.roster_version;
  *node.record.mutable_incarnation() = hello.incarnation();
  node.record.set_address(hello.address());
  node.record.set_power(v1::Node::ON);
  node.record.set_relaunched(false);
  node.record.set_unaccounted(false);
  node.record.set_seen_off(false);
  if (hello.store_id() == state.record.store_id()) node.record.set_take_over(false);
  if (!Same(before, node.record)) Save(state, node);
}

// Otherwise the agent would list itself as unsearched for ever.
void SettleUncheckable(State& state, Node& node) {
  std::erase_if(node.uncheckable, [&](const std::string& id) {
    const Job* job = Find(state.jobs, id);
    if (job == nullptr || !IsFinal(job->record.job().state())) return false;
    if (!job->parts.contains(node.name()) && !job->record.job().expired()) return true;
    HeldConfirmation held{state.journal.latest(), node.link};
    held.message.mutable_order()->set_job_id(id);
    held.message.mutable_order()->set_attestation("the head counts the job as gone");
    node.releases.push_back(std::move(held));
    return true;
  });
}

void SendReleases(State& state, Node& node) {
  size_t room = kReleasesPerHeartbeat;
  std::erase_if(node.releases, [&](const HeldConfirmation& held) {
    if (room == 0 || !state.journal.Stored(held.revision)) return false;
    --room;
    Send(state, held.link) = held.message;
    return true;
  });
}

// A welcome has to name every part that may have started in an earlier life of the agent. But
// commands and headers can follow it, since the agent starts nothing until a later renewal.
void SendWelcome(State& state, const Node& node, wire::Welcome welcome) {
  std::vector<wire::PartOrder> following;
  size_t bytes = 0;
  for (const std::string& id : node.open_jobs) {
    const Job& job = state.jobs.at(id);
    std::optional<wire::PartOrder> order = OrderFor(state, job, job.parts.at(node.name()));
    if (!order) continue;
    bytes += order->ByteSizeLong();
    if (bytes > kWelcomeBytes) {
      if (order->has_start() || order->has_job()) following.push_back(*order);
      if (order->has_start() && SameLife(order->incarnation(), node.record.incarnation())) continue;
      order->clear_start();
      order->clear_job();
      if (order->has_cancel()) order->mutable_cancel()->mutable_cause()->clear_reason();
    }
    *welcome.add_orders() = *std::move(order);
  }
  *Send(state, node.link).mutable_welcome() = std::move(welcome);
  for (wire::PartOrder& order : following)
    *Send(state, node.link).mutable_order() = std::move(order);
}

void OnHello(State& state, LinkId link, const std::string& caller, const wire::Hello& hello) {
  if (const absl::Status status = CheckNodeName(caller); !status.ok()) {
    state.effects.closes.emplace_back(link, status);
    return;
  }
  Node& node = NodeNamed(state, caller);
  absl::Status verdict = CheckHello(state, node, hello);
  if (verdict.ok()) verdict = CatchUpWith(state, hello);
  node.refusal = MessageOf(verdict);
  node.foreign = !verdict.ok() && node.link == 0 && !hello.store_id().empty() &&
                 hello.store_id() != state.record.store_id();
  if (!verdict.ok()) {
    state.effects.closes.emplace_back(link, verdict);
    return;
  }
  NodeSet* set = SetOf(state, node);
  if (set == nullptr) {
    node.foreign =
        std::any_of(hello.reports().begin(), hello.reports().end(),
                    [](const auto& report) { return report.outcome() != v1::Part::VERIFIED; });
    return Dismiss(state, link, caller);
  }

  CloseLink(state, node, absl::AbortedError("the agent has opened another stream"));
  UpdateRecord(state, *set, node, hello);
  node.link = link;
  state.links[link] = caller;
  node.release = hello.version().release();
  node.heartbeat = hello.heartbeat();
  node.roster_sent = -1;
  node.strays.clear();
  node.uncheckable = {hello.uncheckable_job_ids().begin(), hello.uncheckable_job_ids().end()};
  node.releases.clear();
  Hear(state, node);

  wire::Welcome welcome;
  *welcome.mutable_version() = OwnVersion();
  welcome.set_store_id(state.record.store_id());
  welcome.set_epoch(ShownEpoch(state));
  if (node.record.take_over()) welcome.set_replaces_store_id(hello.store_id());
  *welcome.mutable_renewal() = MakeRenewal(state, *set, node);
  SendWelcome(state, node, std::move(welcome));
  for (const wire::PartReport& report : hello.reports()) OnPartReport(state, node, report);
}

}  // namespace

void OnLinkMessage(State& state, LinkId link, const std::string& caller,
                   const wire::LinkRequest& message) {
  if (!state.links.contains(link)) {
    if (message.has_hello()) OnHello(state, link, caller, message.hello());
    return;
  }
  Node& node = state.nodes.at(caller);
  OnSignOfLife(state, node);
  Hear(state, node);
  if (message.has_heartbeat()) {
    node.heartbeat = message.heartbeat();
    node.refusal.clear();
    *Send(state, link).mutable_renewal() = MakeRenewal(state, *SetOf(state, node), node);
    SettleUncheckable(state, node);
    SendReleases(state, node);
  } else if (message.has_report()) {
    OnPartReport(state, node, message.report());
  } else if (message.has_admission_request()) {
    OnJoin(state, node, message.admission_request());
  }
}

void OnLinkClosed(State& state, LinkId link) {
  const auto entry = state.links.extract(link);
  if (entry.empty()) return;
  Node& node = state.nodes.at(entry.mapped());
  node.link = 0;
  LookSoon(state, node);
}

}  // namespace allstop::head
