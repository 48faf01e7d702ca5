#include "tests/sim/relay.h"

#include <memory>
#include <set>

#include "agent/daemon/core/relayed_job.h"
#include "agent/daemon/core/views.h"
#include "common/model/outcome.h"
#include "tests/sim/agent.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

constexpr absl::Duration kRound = absl::Milliseconds(250);
constexpr int kRounds = 6;

class Relay : public std::enable_shared_from_this<Relay> {
 public:
  Relay(World& world, Agent& origin, std::string job, wire::Cancel cancel)
      : world_(world), origin_(origin), job_(std::move(job)), cancel_(std::move(cancel)) {}

  void AskAll(int rounds_left) {
    const agent::State& state = origin_.state();
    const agent::Part* own = Find(state.parts, job_);
    const bool knows_nodes = own != nullptr && own->report().has_job() &&
                             agent::SetNodesFor(own->report(), *state.roster).empty();
    for (const std::string& node : origin_.machine().set->nodes) {
      const bool itself = node == state.settings.node;
      const bool named =
          world_.JobNamed(job_).programs.contains(node) || known_.ssh_nodes.contains(node);
      if (!itself && knows_nodes && !named) continue;
      silent_.insert(node);
      const std::string* address = Find(state.roster->addresses(), node);
      if (itself || (address != nullptr && !address->empty())) Ask(world_.machines.at(node));
    }
    origin_.Post([self = shared_from_this(), rounds_left] { self->Review(rounds_left); }, kRound);
  }

 private:
  void Ask(const Machine& machine) {
    if (!IsAlive(machine.agent) || world_.network.IsCut(origin_.machine(), machine)) return;
    machine.agent->Post([self = shared_from_this(), peer = machine.agent] { self->Serve(*peer); },
                        world_.random.Millis(0, 4));
  }

  void Serve(Agent& peer) {
    const agent::State& state = peer.state();
    if (&peer != &origin_ && !state.roster->addresses().contains(origin_.machine().name)) return;
    peer.core().Pin(job_);
    peer.core().CancelWithoutHead(job_, cancel_);
    peer.WhenLookedUp(job_, [self = shared_from_this(), &peer] {
      peer.WhenSettled(
          [self, &peer, looked_up = peer.state().parts.contains(self->job_)](bool stored) {
            self->Reply(peer, looked_up && stored);
            peer.core().Unpin(self->job_);
          });
    });
  }

  void Reply(Agent& peer, bool stored) {
    const Machine& machine = peer.machine();
    std::optional<wire::PartReport> report;
    const agent::State& state = peer.state();
    if (const agent::Part* part = Find(state.parts, job_)) report = ReportWithoutHead(state, *part);
    const std::string set_nodes = report ? agent::SetNodesFor(*report, *state.roster) : "";
    if (report) {
      world_.TraceMessage(origin_.machine().name, machine.name, *report);
      world_.oracle.OnReport(machine, *report);
      if (stored) world_.oracle.OnCancelStoredByAgent(machine, job_, cancel_.cause());
    }
    if (world_.network.IsCut(machine, origin_.machine())) return;
    origin_.Post(
        [self = shared_from_this(), &machine, report, set_nodes] {
          self->silent_.erase(machine.name);
          if (report) self->known_.Add(machine.name, *report);
          self->known_.AddCandidates(set_nodes);
        },
        world_.random.Millis(0, 4));
  }

  void Review(int rounds_left) {
    if (known_.header() != nullptr) {
      const agent::State& state = origin_.state();
      const v1::Job view = known_.View(job_, silent_, *state.roster, state.now.wall);
      world_.oracle.OnAnswer(view, /*relayed=*/true);
      if (IsFinal(view.state())) return world_.Count("jobs seen to end without the head");
    }
    if (rounds_left > 1) AskAll(rounds_left - 1);
  }

  World& world_;
  Agent& origin_;
  const std::string job_;
  const wire::Cancel cancel_;
  agent::RelayedJob known_;
  std::set<std::string> silent_;
};

}  // namespace

void RelayCancel(World& world, Agent& origin, const std::string& job, const wire::Cancel& cancel) {
  std::make_shared<Relay>(world, origin, job, cancel)->AskAll(kRounds);
}

}  // namespace allstop::sim
