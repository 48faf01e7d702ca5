#include "tests/sim/election.h"

#include "common/base/find.h"
#include "tests/sim/head.h"
#include "tests/sim/world.h"

namespace allstop::sim {

void Election::Run() {
  for (Head* head : {former_, world_.head}) {
    if (!IsRunning(head)) continue;
    const bool informed = CanReachEtcd(head->machine());
    const bool has_key = head == world_.head && world_.now() < lease_end_;
    if (!head->Leads() || (informed && !has_key)) {
      world_.Count("heads that stepped down");
      head->Kill();
    } else if (informed) {
      Renew();
    }
  }
  if (world_.now() >= lease_end_) Elect();
  world_.scheduler.After(AwakeClock::kTick, [this] { Run(); });
}

Head* Election::Pretender() const {
  return IsRunning(former_) && former_->Leads() ? former_ : nullptr;
}

bool Election::IsLongDeposed(const Head& head) const {
  return &head != world_.head && world_.now() >= succeeded_at_ + kLeaderLease;
}

void Election::KeepOut(const Machine& machine, Time until) {
  out_until_[&machine] = std::max(out_until_[&machine], until);
}

void Election::KeepAllOut(Time until) {
  for (const char* name : {kHeadMachine, kStandbyMachine}) KeepOut(world_.machines.at(name), until);
}

bool Election::CanReachEtcd(const Machine& machine) const {
  const Time* until = Find(out_until_, &machine);
  return until == nullptr || world_.now() >= *until;
}

void Election::Renew() {
  lease_end_ = world_.now() + kLeaderLease;
  world_.head->core().SetTermEnd(world_.head->machine().Now().boot + kLeaderLease * 0.9);
}

void Election::Elect() {
  world_.head_disk.only_writer = nullptr;
  if (world_.now() < world_.head_disk.failing_until) return;
  for (const char* name : {kStandbyMachine, kHeadMachine}) {
    Machine& machine = world_.machines.at(name);
    const auto is_here = [&](const Head* head) {
      return IsAlive(head) && &head->machine() == &machine;
    };
    if (is_here(world_.head) || is_here(former_) || !CanReachEtcd(machine)) continue;
    if (IsAlive(world_.head)) {
      former_ = world_.head;
      succeeded_at_ = world_.now();
      world_.Count(former_->Leads() ? "heads deposed within their term" : "heads deposed");
    }
    world_.head_machine = &machine;
    world_.head_disk.only_writer = world_.head = &world_.Start<Head>(machine);
    return Renew();
  }
}

}  // namespace allstop::sim
