#include "tests/sim/ssh.h"

#include <functional>

#include "agent/daemon/core/views.h"
#include "tests/sim/agent.h"
#include "tests/sim/keeper.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

// As in cli/ssh.
constexpr absl::Duration kPatience = absl::Seconds(5);
constexpr absl::Duration kAskAgain = absl::Milliseconds(50);

// One call of ssh. Where the real one would turn to a standalone part, it gives up.
struct SshCall {
  void Open() const {
    if (!caller.runs() || world.network.IsCut(near, far())) return;
    FindPart(world.now() + kPatience, [*this] { TellKeeper(); });
  }

  void TellKeeper() const {
    if (!caller.runs() || !IsAlive(directory->keeper)) return;
    wire::Attachment attachment;
    attachment.set_ssh_node(plan().to);
    attachment.set_unless_ending(true);
    directory->keeper->Attach(attachment, [*this](const absl::Status& answer) {
      if (!answer.ok() || !caller.runs()) return;
      // From here on the command is under way, whatever becomes of its caller.
      world.scheduler.After(plan().login_time, [*this] { Run(world.now() + kPatience); });
    });
  }

  void Run(Time give_up) const {
    const auto join = [*this, give_up] {
      const std::shared_ptr<PartDirectory>* there = Find(far().directories, caller.job);
      if (there == nullptr || !IsAlive((*there)->keeper)) return;
      (*there)->keeper->Join(index, [*this, give_up] {
        if (world.now() < give_up)
          world.scheduler.After(kAskAgain, [*this, give_up] { Run(give_up); });
      });
    };
    IsAlive(far().agent) ? FindPart(give_up, join) : join();
  }

  // As agent/daemon/api/exec_server.cc does.
  void FindPart(Time give_up, const Task& then) const {
    Agent* agent = far().agent;
    if (!IsAlive(agent)) return;
    const auto done = [*this, give_up, then](const absl::Status& status) {
      if (status.ok()) return world.scheduler.After(absl::Milliseconds(1), then);
      if (!absl::IsAborted(status) || world.now() >= give_up) return;
      world.scheduler.After(kAskAgain, [*this, give_up, then] { FindPart(give_up, then); });
    };
    agent->Post([*this, agent, done] {
      if (const auto place = PlaceForRemoteCommand(agent->state(), caller.job)) return done(*place);
      if (agent->IsAskedFor(caller.job)) return done(absl::AbortedError("it is asking already"));
      agent::PendingAdmission admission;
      admission.request.set_job_id(caller.job);
      admission.request.set_admission_id(world.NewId("ssh"));
      admission.request.set_through_ssh(true);
      admission.request.set_by_agents_account(true);
      admission.request.mutable_command()->set_user(kUser);
      admission.setup.mutable_caller()->mutable_account();
      agent->Admit(admission, done);
    });
  }

  const SshPlan& plan() const { return world.JobNamed(caller.job).ssh[index]; }
  Machine& far() const { return world.machines.at(plan().to); }

  World& world;
  Machine& near;
  const Process& caller;
  std::shared_ptr<PartDirectory> directory;
  int index;
};

}  // namespace

void CallSsh(World& world, Machine& machine, const Process& caller, int ssh,
             const std::shared_ptr<PartDirectory>& directory) {
  const std::vector<SshPlan>& plans = world.JobNamed(caller.job).ssh;
  for (int i = 0; i < std::ssize(plans); ++i) {
    if (plans[i].caller != ssh || plans[i].from != machine.name) continue;
    world.scheduler.After(plans[i].after,
                          [call = SshCall{world, machine, caller, directory, i}] { call.Open(); });
  }
}

}  // namespace allstop::sim
