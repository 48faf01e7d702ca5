#include "agent/keeper/core/stray_rules.h"

#include <algorithm>
#include <string>

#include "allstop/internal/v1/devices.pb.h"
#include "common/model/holders.h"

namespace allstop::agent {
namespace {

using Policy = v1::FallbackPolicy;
using Order = wire::KeeperOrder;
using Stray = wire::StrayReport::Stray;

// Keeps only what says which strays may be the part's work. The environment may hold secrets.
wire::HelperRequest AsSecondLook(wire::HelperRequest request) {
  request.set_rung(wire::HelperRequest::SECOND_LOOK);
  request.mutable_strays()->clear_end();
  request.mutable_tracked()->clear_exec_context();
  request.mutable_tracked()->clear_memory();
  return request;
}

std::string WhatCameBefore(const std::string& memory) {
  wire::UnclaimedMemory before;
  before.ParseFromString(memory);
  before.DiscardUnknownFields();
  return before.SerializeAsString();
}

template <typename Test>
const Stray* FirstStray(const wire::StrayReport& report, Test test) {
  const auto found = std::ranges::find_if(report.strays(), test);
  return found == report.strays().end() ? nullptr : &*found;
}

}  // namespace

StrayRules::StrayRules(const wire::KeeperSetup& setup, wire::KeeperStatus& status)
    : setup_(setup), status_(status) {}

void StrayRules::OnOrder(const Order& order) {
  turn_ = order.turn();
  OnCause(order.cause());
}

void StrayRules::OnCause(const v1::Cause& cause) {
  cancelled_ = cancelled_ || AnswersForSuspects(cause);
}

void StrayRules::AddOrder(const Policy& policy, const v1::StopPolicy& stop,
                          wire::HelperRequest& request) {
  wire::StrayOrder& order = *request.mutable_strays();
  *order.mutable_allowed() = policy.allowed_strays();
  order.set_containers_handed_over(std::ranges::count(setup_.no_follow(), "containers") > 0);
  if (RuleOf(policy) == Policy::KILL && turn_ == Order::LAST) *order.mutable_end() = stop;
  for (const v1::Holder& named : status_.receipt().strays()) {
    if (named.suspect() && !setup_.rebooted()) order.add_suspect_pids(named.pid());
  }
  second_look_ = AsSecondLook(request);
  second_look_.set_start_ticks(status_.leader_start_ticks());
}

void StrayRules::Judge(BootTime now, const Policy& policy, wire::HelperResponse& answer) {
  if (!answer.has_strays()) return;
  status_.set_reached_strays(true);
  first_report_ = std::min(first_report_, now);

  const bool complete =
      answer.check().result() == v1::Check::GONE && answer.strays().doubt().empty();
  UpdateStrays(*status_.mutable_receipt()->mutable_strays(), HoldersIn(answer.strays()),
               [&](const v1::Holder& known) { return !complete && known.suspect(); });

  status_.set_passed_strays(false);
  // What is left of the part itself comes first.
  if (answer.check().result() != v1::Check::GONE) return;
  const bool had_time = now - first_report_ >= kTimeToFollow;
  if (const std::optional<v1::Check> check = Objection(answer.strays(), RuleOf(policy), had_time)) {
    *answer.mutable_check() = *check;
    answer.set_irrelevant(false);
  } else {
    status_.set_passed_strays(true);
    // A command that has failed ends its job, so no later cancel can find this part gone before it.
    if (!cancelled_ && status_.receipt().exit_code() == 0 && RuleOf(policy) != Policy::NAME) {
      second_look_.mutable_tracked()->set_memory(WhatCameBefore(answer.memory()));
      *status_.mutable_second_look() = second_look_;
    }
  }
}

Policy::Strays StrayRules::RuleOf(const Policy& policy) const {
  return setup_.standalone() ? Policy::NAME : policy.strays();
}

std::optional<v1::Check> StrayRules::Objection(const wire::StrayReport& report, Policy::Strays rule,
                                               bool had_time) const {
  const bool kills = rule == Policy::KILL;
  if (const Stray* stray = FirstStray(report, &Stray::endable); stray != nullptr && kills) {
    const std::string who = "the stray " + ShowHolder(stray->holder());
    if (turn_ == Order::LAST) return AboutAStray(v1::Check::ALIVE, who + " is being ended");
    const bool awaited = turn_ == Order::TURN_UNSPECIFIED;
    if (awaited) return AboutAStray(v1::Check::UNKNOWN, who + " awaits the node's last part");
  }
  // Such memory may be the part's own, whatever the policy, and may yet drain.
  const auto is_leak = [](const Stray& one) { return one.dead() && one.holder().suspect(); };
  if (const Stray* leak = FirstStray(report, is_leak)) {
    return AboutAStray(v1::Check::UNKNOWN, "the driver still lists " + ShowHolder(leak->holder()) +
                                               ", which came during the job; see `allstop who`");
  }
  const bool handed_over = HasHandedOver(status_.receipt()) && !cancelled_;
  if (rule == Policy::NAME || handed_over) return std::nullopt;
  const auto is_suspect = [](const Stray& one) { return one.holder().suspect(); };
  if (const Stray* suspect = FirstStray(report, is_suspect)) {
    v1::Check check = AboutAStray(v1::Check::UNKNOWN, DescribeSuspect(suspect->holder()));
    const bool will_be_ended = kills && suspect->endable() && turn_ == Order::OTHERS_ENDING;
    check.set_permanent(had_time && !will_be_ended);
    return check;
  }
  if (!report.doubt().empty()) return AboutAStray(v1::Check::UNKNOWN, report.doubt());
  return std::nullopt;
}

}  // namespace allstop::agent
