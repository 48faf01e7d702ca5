// All that the head knows. Outside head/core, only Core::inspect gives it out, and only to read.
#pragma once

#include <map>

#include "allstop/internal/v1/link.pb.h"
#include "head/core/access/keys.h"
#include "head/core/access/tokens.h"
#include "head/core/fencing/fallback.h"
#include "head/core/fencing/power_watch.h"
#include "head/core/history/history.h"
#include "head/core/history/inbox.h"
#include "head/core/jobs/state.h"
#include "head/core/kubernetes/ladders.h"

namespace allstop::head {

// A hello whose answer waits for a write.
struct HeldHello {
  Revision revision = 0;
  wire::Hello hello;
};

// The parts refer to the state that they are members of, so it stays where it was made.
struct State : JobState {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  History history{*this};
  Inbox inbox{*this, history};
  Tokens tokens{*this};
  Keys keys{*this};
  PowerWatch power{*this};
  Fallback fallback{*this, power};
  KubernetesLadders kubernetes{*this};
  std::map<LinkId, HeldHello> held_hellos;
};

}  // namespace allstop::head
