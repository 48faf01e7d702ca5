// What a provider can say of a machine, and what follows from it.
#pragma once

#include <string>

#include "allstop/v1/node.pb.h"

namespace allstop::power {

// STOP, TERMINATE or REBOOT.
using Action = v1::FallbackPolicy::Action;

struct Instance {
  // Never unspecified: not knowing is an error.
  v1::Node::Power power;
  // Changes each time the machine is launched. Empty if the provider cannot tell.
  std::string launch_id;
  // It is STOPPED, but is held and billed until the provider is asked to power it off.
  bool still_billed = false;
  // `launch_id` changes only if the machine is made anew, and not when it is stopped and started.
  bool restart_keeps_id = false;
};

inline bool IsOff(v1::Node::Power power) {
  return power == v1::Node::STOPPED || power == v1::Node::TERMINATED;
}

// Whether an instance needs no more asking. `requested` says that the provider has taken a request
// for `action`: some providers cannot tell terminated from stopped. A machine that is found off is
// not turned on for the sake of a reboot.
inline bool FenceIsDone(const Instance& instance, Action action, bool requested) {
  if (instance.power != v1::Node::STOPPED) return instance.power == v1::Node::TERMINATED;
  if (action == v1::FallbackPolicy::REBOOT) return true;
  return !instance.still_billed && (action == v1::FallbackPolicy::STOP || requested);
}

}  // namespace allstop::power
