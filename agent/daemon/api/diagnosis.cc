#include "agent/daemon/api/diagnosis.h"

#include "agent/daemon/core/views.h"
#include "common/model/finding.h"
#include "common/model/policy.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// Each node tries the next few of its set, so that a large set is covered without N x N
// connections.
constexpr size_t kPeersTried = 3;
constexpr absl::Duration kPeerTimeout = absl::Seconds(10);

using Findings = std::vector<v1::Finding>;

// Runs the keeper's program in a cgroup of its own, as a job would be, and kills that group.
absl::Status TryContainment(const Cgroup& probe) {
  RETURN_IF_ERROR(probe.Create());
  ASSIGN_OR_RETURN(const Child child,
                   Child::Spawn({.argv = {SiblingProgram("allstop-keeper"), "--version"},
                                 .cgroup = probe.path()}));
  const int exit_code = child.Wait();
  RETURN_IF_ERROR(child.StartError());
  if (exit_code != 0) return Refused("allstop-keeper --version exited with ", exit_code);
  return probe.KillAndWait(absl::Seconds(5));
}

v1::Finding CheckContainment(const Cgroup& root) {
  if (root.path().empty()) {
    return MakeWarning(
        "containment",
        "there are no cgroups, so a part whose subreaper is killed cannot be verified");
  }
  const Cgroup probe = root.Child("probe-" + RandomHex(4));
  const absl::Status verdict = TryContainment(probe);
  probe.Remove().IgnoreError();
  return MakeFinding("containment", verdict, "jobs can be started and killed in cgroups");
}

Findings CheckPowerOff(const PowerOffConfig& config, const wire::Lease& lease) {
  const v1::FallbackPolicy& policy = lease.policy();
  Findings findings;
  if (!PowersOff(policy)) return findings;
  const Argv& command = config.CommandFor(policy.action());
  if (config.provider) {
    const absl::Status verdict = config.provider->Check({lease.instance_id()}, policy.action())[0];
    findings.push_back(verdict.ok() || command.empty()
                           ? MakeFinding("power-off", verdict,
                                         "the node can power itself off through its provider")
                           : MakeWarning("power-off", "the node would have only its command: " +
                                                          MessageOf(verdict)));
  }
  if (!command.empty()) {
    findings.push_back(MakeFinding("power-off", FindProgram(command[0]).status(),
                                   "the node's power-off command exists"));
  }
  if (findings.empty()) {
    findings.push_back(MakeFinding(
        "power-off",
        Refused("the agent's config has no [power_off] for ", ActionName(policy.action()),
                ", so the node stays on if the head is lost; run `allstop join` there again"),
        ""));
  }
  return findings;
}

class Diagnosis : public std::enable_shared_from_this<Diagnosis> {
 public:
  explicit Diagnosis(Driver::Reply reply) : reply_(std::move(reply)) {}

  void Start(Driver& driver, Peers& peers, const WatchersHealth& watchers) {
    if (watchers.preemption) {
      Add(MakeFinding("preemption", *watchers.preemption, "the cloud's notices can be read"));
    }
    if (watchers.watchdog) {
      Add(MakeFinding("watchdog", *watchers.watchdog, "the node has a watchdog"));
    }
    const State& state = driver.state();
    Add(MakeFinding("store", state.journal.error(), "the agent's store takes writes"));
    InBackground(
        driver.loop(),
        [root = Cgroup(CgroupRoot(state)), config = driver.config().power_off,
         lease = state.lease.lease().value_or(wire::Lease())] {
          Findings findings = CheckPowerOff(config, lease);
          findings.push_back(CheckContainment(root));
          return findings;
        },
        [weak = weak_from_this()](const Findings& findings) {
          const std::shared_ptr<Diagnosis> self = weak.lock();
          if (!self) return;
          for (const v1::Finding& finding : findings) self->Add(finding);
          self->Done();
        });
    if (state.roster->withheld() && state.roster->hubs().empty()) {
      Add(MakeWarning("peers", "the set has no hub yet, so its agents cannot relay cancels"));
    }
    AskPeers(peers, *state.roster, state.settings.node);
  }

  void CheckGpus(HolderFinder& holders) {
    ++pending_;
    calls_.push_back(holders.Diagnose([this](const std::optional<v1::Finding>& finding) {
      if (finding) Add(*finding);
      Done();
    }));
  }

 private:
  void AskPeers(Peers& peers, const wire::Roster& roster, const std::string& own) {
    std::vector<std::string> names = peers.NamesIn(roster);
    std::rotate(names.begin(), std::find(names.begin(), names.end(), own), names.end());
    for (size_t i = 1; i < std::min(names.size(), kPeersTried + 1); ++i) {
      ++pending_;
      calls_.push_back(peers.Ask(
          names[i], {},
          [this, name = names[i]](const auto& answer) {
            v1::Finding finding = MakeFinding(
                "peers", Annotate(answer.status(), "a peer cannot relay a cancel to it"),
                "its peers can relay a cancel to it");
            finding.set_node(name);
            Add(finding);
            Done();
          },
          kPeerTimeout));
    }
  }

  void Add(const v1::Finding& finding) { *answer_.mutable_diagnosis()->add_findings() = finding; }

  void Done() {
    if (--pending_ > 0) return;
    const auto alive = shared_from_this();  // The reply ends the subscription that holds this.
    reply_(answer_);
  }

  Driver::Reply reply_;
  wire::Answer answer_;
  std::vector<Subscription> calls_;
  int pending_ = 1;
};

}  // namespace

Subscription Diagnose(Driver& driver, Peers& peers, HolderFinder& holders,
                      const WatchersHealth& watchers, const Driver::Reply& reply) {
  auto diagnosis = std::make_shared<Diagnosis>(reply);
  diagnosis->Start(driver, peers, watchers);
  diagnosis->CheckGpus(holders);
  return Owning(diagnosis);
}

}  // namespace allstop::agent
