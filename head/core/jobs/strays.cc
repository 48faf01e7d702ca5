#include "head/core/jobs/strays.h"

#include <algorithm>

#include "common/model/holders.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

bool IsHeldByStray(const v1::Part& part) {
  return part.outcome() == v1::Part::STUCK &&
         std::ranges::any_of(part.receipt().strays(), &v1::Holder::suspect) &&
         std::ranges::any_of(part.receipt().checks(), &v1::Check::stranger);
}

bool HasSuspect(const JobState& state, const Node& node, const Repeated<v1::Holder>& strays) {
  const auto* set = SetOf(state, node);
  return set != nullptr && set->policy().strays() != v1::FallbackPolicy::NAME &&
         std::ranges::any_of(strays, &v1::Holder::suspect);
}

}  // namespace

Repeated<v1::Holder> StraysOn(const JobState& state, const Node& node) {
  Repeated<v1::Holder> strays;
  const auto add = [&](const v1::Holder& holder) {
    const auto is_same = [&](const v1::Holder& known) {
      return known.pid() == holder.pid() && known.uuid() == holder.uuid();
    };
    if (strays.size() == kMostNamedStrays || std::ranges::any_of(strays, is_same)) return;
    (*strays.Add() = holder).set_node(node.name());
  };
  for (const std::string& id : node.open_jobs) {
    const v1::Part& part = PartOn(state, node, id).status();
    if (!IsHeldByStray(part)) continue;
    for (const v1::Holder& holder : part.receipt().strays()) {
      if (holder.suspect()) add(holder);
    }
  }
  if (IsLive(state, node)) std::ranges::for_each(node.heartbeat.strays(), add);
  return strays;
}

const std::string* FindJobHeldByStray(const JobState& state, const Node& node) {
  const auto held = std::ranges::find_if(node.open_jobs, [&](const std::string& id) {
    return IsHeldByStray(PartOn(state, node, id).status());
  });
  return held == node.open_jobs.end() ? nullptr : &*held;
}

bool HasLeftStray(const JobState& state, const Node& node, const v1::Part& part) {
  return part.outcome() == v1::Part::VERIFIED && HasSuspect(state, node, part.receipt().strays());
}

void NoteStraysLeft(Node& node, const v1::Receipt& receipt) {
  for (const v1::Holder& left : receipt.strays()) {
    if (left.suspect()) *node.heartbeat.add_strays() = left;
  }
}

bool HasSuspectLeft(const JobState& state, const Node& node) {
  return HasSuspect(state, node, node.heartbeat.strays());
}

}  // namespace allstop::head
