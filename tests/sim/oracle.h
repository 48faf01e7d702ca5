// Holds Allstop to its five promises. Claims come from the cores. What is true comes from the
// machines, the network and the cloud, and never from Allstop's status.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "head/core/state.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

class Head;

class Oracle {
 public:
  explicit Oracle(World& world);

  // What users do and are told.
  void OnSubmitted(const std::string& job);
  void OnCancelRequested(const CancelPlan& cancel);
  void OnCancelStoredByHead(const std::string& job);
  void OnCancelStoredByAgent(const Machine& machine, const std::string& job,
                             const v1::Cause& cause);
  void OnAnswer(const v1::Job& view, bool relayed);

  // What Allstop claims.
  void OnHeadStart(const Head& head);
  void OnHeadChange(const Head& head);
  // For a head that is still within its term, although another has been elected.
  void OnDeposedHeadChange(const Head& head);
  void OnReport(const Machine& machine, const wire::PartReport& report);

  // What Allstop does.
  // A keeper is started for the part, and later the part's command.
  void OnLaunch(const Machine& machine, const std::string& job);
  void OnStart(const Machine& machine, const std::string& job, bool keeper_told_to_stop);
  void OnRemoteStart(const Machine& machine, const std::string& job, bool keeper_told_to_stop);
  void OnSignal(const Machine& machine, const std::string& job, bool remote = false);
  void OnStraySignalled(const Machine& machine, const Stray& stray, const std::string& job);
  void OnPowerOffCall(const head::PowerCall& call);
  void OnOrderedPowerOff(const Machine& machine);
  void OnShutdown(const Machine& machine);
  void OnOwnPowerOff(const Machine& machine, v1::FallbackPolicy::Action action, const char* kind);

  // What happens to it.
  void OnRenewal(const Machine& machine, const wire::Renewal& renewal);
  void OnDismissal(const Machine& machine);
  void OnOwnExit(const Machine& machine, const std::string& job, int code);
  void OnNotAdmitted(const std::string& job);
  void OnKeeperDeath(const Machine& machine, const std::string& job, bool exit_status_saved);
  void OnAgentStart(const Machine& machine);
  void OnAgentDeath(const Machine& machine, bool all_stored);
  void OnNewIncarnation(const Machine& machine);
  void OnWipe(const Machine& machine);
  void OnHeadStoreLost();
  // Notes what is wrong with a node at this moment, for each job that it has a part of.
  void Observe(const Machine& machine);

  // The set's policy as it last reached the node.
  const v1::FallbackPolicy& PolicyOn(const Machine& machine) const;

  // Checks the deadlines, now and at every tick from now on.
  void Watch();

  // What is still to be done about the jobs that have a cause to end, or about everything.
  std::string Unsettled(bool everything) const;

  // For the end of a run.
  void CheckOldStraysAreEnded();
  void CountOutcomes();

 private:
  struct PartFacts {
    // The node is not among the job's own, and has a part only if an ssh gets there.
    bool through_ssh = false;
    bool known_to_head = false;
    // Only a lost store knew of it, and the head does not count its node among the set.
    bool out_of_sight = false;
    bool launched = false;
    bool started = false;
    bool called_gone_by_head = false;
    bool called_gone_by_peer = false;
    // Its agent has called it gone, and has then lost the record of that.
    bool reported_gone = false;
    bool promise_lost = false;
    bool exited = false;
    bool exit_status_lost = false;
    // The node has halted, lost its state or its lease, or is about to be powered off.
    bool lost = false;
    // Since when the head could hold the part against its node.
    Time troubled_at = kNever;
    // The trouble is of the kind that takes a whole set along.
    bool trouble_spreads = false;
  };

  struct JobFacts {
    const JobPlan* plan = nullptr;
    std::map<std::string, PartFacts> parts;
    bool submitted = false;
    bool cancel_requested = false;
    // A command has failed, or a fault has kept one from starting.
    bool failed = false;
    absl::Duration longest_grace;
    Time accepted_at = kNever;
    // The nodes whose agents have stored a user's cancel.
    std::set<std::string> cancel_holders;
    Time final_at = kNever;
  };

  struct NodeFacts {
    // The longest hold that has reached the node, and between whom it last did.
    struct Hold {
      Time end;
      const Daemon* head = nullptr;
      const Daemon* agent = nullptr;
    };

    Hold hold;
    // Of the renewal that came last: when its heartbeat left, and its policy.
    Time renewed_at;
    v1::FallbackPolicy policy;
    // The same, as far as the node is sure to remember.
    Time remembered_renewal;
    absl::Duration remembered_lease;
    // The latest that the node may take its lease to end.
    Time lease_end;
    // A head has told it since that it is in no set.
    bool dismissed = false;
    // No head has answered since the node halted or lost its state.
    bool stranger = false;
    // The action of its fence, if it has one.
    std::optional<v1::FallbackPolicy::Action> fence;
    bool fence_justified = false;
    // The boot that the head knew of when it decided on the fence.
    std::string fenced_boot;
    // The boot that is being shut down.
    std::string leaving_boot;
  };

  struct SetFacts {
    // As the admin has last given it to the store that the head has.
    v1::FallbackPolicy policy;
    // The most that any of its policies has allowed a part, beyond the grace, to get a verdict.
    absl::Duration longest_verdict;
  };

  // oracle.cc: honest and sticky.
  void NotePolicies(const head::State& state);
  void CheckGone(const std::string& job, const std::string& node, v1::Part::Outcome outcome,
                 bool job_is_final, const char* who);
  void CheckMayStart(const Machine& machine, const std::string& job);

  // oracle_containment.cc: contained.
  void ObservePart(const Machine& machine, JobFacts& job, PartFacts& part);
  bool HasCauseForFence(const head::State& state, const Machine& machine);
  void CheckFence(const head::State& state, const Machine& machine);
  bool CheckMayPowerOff(const Machine& machine, bool by_policy);
  bool IsHeld(const Machine& machine);
  bool HasCause(const JobFacts& job, const std::string& node, bool remote) const;

  // oracle_strays.cc
  void CheckNoStrayIsLeft(const Machine& machine, const std::string& job, bool job_is_final,
                          const char* who);

  // oracle_progress.cc: bounded and answered.
  void CheckBounded(const Machine& machine, const Process& process);
  void CheckVerdicts();
  bool MustEnd(const JobFacts& job) const;
  std::string UnsettledNode(const Machine& machine) const;

  World& world_;
  std::map<std::string, JobFacts> jobs_;
  std::map<std::string, NodeFacts> nodes_;
  std::map<std::string, SetFacts> sets_;
  bool head_store_lost_ = false;
  Time head_store_lost_at_ = -kNever;
};

}  // namespace allstop::sim
