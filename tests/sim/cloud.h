#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/model/power.h"
#include "head/core/types/effects.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

class Head;

// The power provider. An instance id is the name of a machine.
class Cloud {
 public:
  // How far behind a stale answer can be. No machine boots faster, since the head has to take "off"
  // as proof.
  static constexpr absl::Duration kLongestLag = absl::Seconds(1);

  explicit Cloud(World& world) : world_(world) {}

  v1::Node::Power PowerOf(const Machine& machine, absl::Duration ago = {}) const;

  // Starts a machine that is stopped.
  void Launch(Machine& machine);
  void Reboot(Machine& machine, absl::Duration downtime);
  // The machine runs on for a moment. Its owner may start a stopped one again later.
  void PowerOff(Machine& machine, power::Action action);

  void Serve(Head& head, const head::PowerCall& call);

  Time failing_until;
  Time slow_until;
  Time stale_until;

 private:
  struct Phase {
    Time since;
    v1::Node::Power power;
    int launch;
  };

  Phase PhaseOf(const Machine& machine, absl::Duration ago = {}) const;
  void Enter(const Machine& machine, v1::Node::Power power, int launch);
  void BootAfter(absl::Duration delay, Machine& machine);
  absl::Duration Latency();
  absl::Status Health();
  absl::StatusOr<power::Instance> Describe(const Machine& machine);
  void Answer(Head& head, const head::PowerCall& call);

  World& world_;
  std::map<const Machine*, std::vector<Phase>> history_;
};

}  // namespace allstop::sim
