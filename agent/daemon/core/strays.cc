#include "agent/daemon/core/strays.h"

#include <algorithm>
#include <utility>

#include "common/model/holders.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

// A part can be past its GPUs and yet stay for long, such as for work that cannot be followed.
bool IsPastStrays(const Part& part) {
  return part.gone() || (part.keeper && part.keeper->passed_strays);
}

}  // namespace

// A part is the last once all others have nothing left to do but wait for the strays, so that no
// other part's work can be taken for one. If two parts could each leave the strays to the other,
// neither would end them. So a part may leave them only once it has itself got that far.
wire::KeeperOrder::Turn TurnOf(const State& state, const Part& part) {
  using Order = wire::KeeperOrder;
  if (state.lease.policy().strays() != v1::FallbackPolicy::KILL || IsPastStrays(part)) {
    return Order::TURN_UNSPECIFIED;
  }
  const auto unless_busy = [&](Order::Turn turn) {
    return part.keeper->reached_strays ? turn : Order::TURN_UNSPECIFIED;
  };
  // The process that is about to be adopted still looks like a stray.
  for (const auto& [id, admission] : state.admissions) {
    if (!state.parts.contains(id)) return unless_busy(Order::OTHERS_STAY);
  }
  bool others_ending = false;
  bool taken = false;
  for (const std::string& id : state.active) {
    const Part& other = state.parts.at(id);
    if (&other == &part || IsPastStrays(other)) continue;
    if (other.keeper && other.keeper->reached_strays) {
      taken = taken || other.keeper->turn == Order::LAST;
    } else if (other.report().outcome() == v1::Part::PENDING && part.keeper->reached_strays) {
      others_ending = true;
    } else {
      return unless_busy(Order::OTHERS_STAY);
    }
  }
  if (others_ending) return Order::OTHERS_ENDING;
  // Two keepers would each send the polite signal.
  return taken ? Order::TURN_UNSPECIFIED : Order::LAST;
}

void NoteSuspectsLeft(State& state, const Part& part) {
  for (const v1::Holder& left : part.report().receipt().strays()) {
    if (!left.suspect()) continue;
    NameSuspect(state.strays, left);
    state.link.HeartbeatSoon();
  }
}

void OnStrays(State& state, const wire::HolderListing& listing) {
  const Repeated<v1::Holder> before = state.strays;
  Repeated<v1::Holder> found;
  for (const v1::Holder& holder : listing.holders()) {
    if (IsAllowedStray(state.lease.policy().allowed_strays(), holder.process_name())) continue;
    const auto was_suspect = [&](const v1::Holder& known) {
      return known.suspect() && known.pid() == holder.pid();
    };
    (*found.Add() = holder).set_suspect(std::ranges::any_of(before, was_suspect));
  }
  UpdateStrays(state.strays, std::move(found), [&](const v1::Holder& known) {
    return std::ranges::count(listing.failed_devices(), known.device()) > 0;
  });
  if (!std::ranges::equal(before, state.strays, {}, &v1::Holder::pid, &v1::Holder::pid)) {
    state.link.HeartbeatSoon();
  }
}

}  // namespace allstop::agent
