#include "head/core/links.h"

#include "common/base/printable.h"
#include "common/base/version.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "head/core/jobs/deferred.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/lost_nodes.h"
#include "head/core/jobs/orders.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/epochs.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"
#include "head/core/shared/rosters.h"

namespace allstop::head {
namespace {

void Hear(State& state, Node& node) {
  node.last_heard = state.now();
  node.last_heard_wall = state.wall;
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
  if (!hello.store_id().empty() && hello.store_id() != state.record->store_id() &&
      !MayLeaveOtherStore(node)) {
    return Refused(node.name(), " follows a head with another store; restore that store, or put ",
                   "the node in a set and run `allstop node take-over ", node.name(), "`");
  }
  // A clone of the machine would pass for a reboot, and so for proof that the parts are gone.
  if (IsLive(state, node) && !SameLife(hello.incarnation(), node.record->incarnation())) {
    return Refused("another agent is already connected as ", node.name());
  }
  return absl::OkStatus();
}

void OnNewBoot(State& state, Node& node, const wire::Hello& hello) {
  if (const wire::SelfFence& fence = hello.self_fence(); hello.has_self_fence()) {
    AddEvent(state,
             {.kind = v1::Event::NODE_SELF_FENCED,
              .node_set = node.record->node_set(),
              .nodes = node.name(),
              .detail = absl::StrCat(
                  "its lease ran out at ",
                  absl::FormatTime("%F %T UTC", FromProto(fence.time()), absl::UTCTimeZone()),
                  ", so the fallback had it ", OwnActionName(fence.action()))});
  }
  state.power.OnNewBoot(node);
  // Whatever has outlasted the reboot, such as a container, goes through a whole new ladder.
  for (const std::string& id : node.open_jobs) {
    Job& job = state.jobs.at(id);
    Part& part = job.parts.at(node.name());
    if (part.ladder_deadline) TimeLadderFromNow(state, job, part);
    if (part.stop_time && WasSeenOff(node)) part.stop_time = state.now();
  }
}

void UpdateRecord(State& state, NodeSet& set, Node& node, const wire::Hello& hello) {
  if (node.record->incarnation().boot_id() != hello.incarnation().boot_id()) {
    OnNewBoot(state, node, hello);
  }
  // If the provider still says so, the instance id is another machine's.
  if (power::IsOff(node.record->power())) state.power.Question(node);
  NoteWelcomed(state, node, hello);
  if (node.record->address() != hello.address()) NoteNewAddress(state, set);
  wire::NodeRecord next = *node.record;
  *next.mutable_incarnation() = hello.incarnation();
  next.set_address(hello.address());
  next.set_forwards(hello.forwards());
  next.set_power(v1::Node::ON);
  next.set_relaunched(false);
  if (!hello.heartbeat().shutting_down()) next.clear_shutting_down();
  if (!Same(next, *node.record)) node.record.Edit(state.journal) = std::move(next);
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
  if (!verdict.ok()) {
    NoteRefused(state, node, hello);
    state.effects.closes.emplace_back(link, verdict);
    return;
  }
  NodeSet* set = SetOf(state, node);
  if (set == nullptr) {
    NoteDismissed(node, hello);
    return Dismiss(state, link, caller);
  }

  if (NoteNewcomerFirst(state, node, hello)) {
    state.held_hellos[link] = {node.record.revision(), hello};
    return;
  }
  CloseLink(state, node, absl::AbortedError("the agent has opened another stream"));
  UpdateRecord(state, *set, node, hello);
  node.link = link;
  state.links[link] = caller;
  node.release = hello.version().release();
  node.heartbeat = hello.heartbeat();
  node.roster_digest = hello.roster_digest();
  node.leftovers.clear();
  for (const std::string& id : hello.uncheckable_job_ids()) {
    // Until its job has been looked up.
    node.leftovers[id] = {.beyond_checking = true, .untracked = !node.open_jobs.contains(id)};
  }
  node.releases.clear();
  Hear(state, node);

  wire::Welcome welcome;
  *welcome.mutable_version() = OwnVersion();
  welcome.set_store_id(state.record->store_id());
  welcome.set_epoch(ShownEpoch(state));
  NoteFirstWelcomeIn(welcome, node);
  if (MayLeaveOtherStore(node)) welcome.set_replaces_store_id(hello.store_id());
  *welcome.mutable_renewal() = MakeRenewal(state, *set, node);
  SendWelcome(state, node, std::move(welcome));
  // This tells the agent that it has had every earlier start, so that a cancel by label that it has
  // kept meets no later one.
  *Send(state, link).mutable_renewal() = MakeRenewal(state, *set, node);
  state.inbox.OnHello(node, hello);
}

}  // namespace

void OnLinkMessage(State& state, LinkId link, const std::string& caller,
                   const wire::LinkRequest& message) {
  if (!state.links.contains(link)) {
    if (message.has_hello() && !state.held_hellos.contains(link))
      OnHello(state, link, caller, message.hello());
    return;
  }
  Node& node = state.nodes.at(caller);
  state.power.OnSignOfLife(node);
  Hear(state, node);
  if (message.has_heartbeat()) {
    node.refusal.clear();
    NoteShutdown(state, node, message.heartbeat().shutting_down());
    state.inbox.OnHeartbeat(node, message.heartbeat());
    SendReleases(state, node);
  } else if (message.has_report() || message.has_admission_request()) {
    state.inbox.OnMessage(node, message);
  }
}

void AnswerHeldHellos(State& state) {
  for (const auto& [link, held] : std::exchange(state.held_hellos, {})) {
    if (state.journal.Stored(held.revision)) {
      OnHello(state, link, held.hello.node(), held.hello);
    } else {
      state.held_hellos[link] = held;
    }
  }
}

void OnLinkClosed(State& state, LinkId link) {
  state.held_hellos.erase(link);
  const auto entry = state.links.extract(link);
  if (entry.empty()) return;
  Node& node = state.nodes.at(entry.mapped());
  node.link = 0;
  state.power.LookSoon(node);
}

}  // namespace allstop::head
