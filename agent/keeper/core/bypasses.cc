#include "agent/keeper/core/bypasses.h"

#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/model/unfollowed.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kBetweenLooks = absl::Seconds(2);
// One that has ended just before the part does may have died of the same signal.
constexpr int kMissesOfAReturn = 2;

}  // namespace

void Bypasses::LookIfDue(BootTime now) {
  if (next_look_ != kNever && now < next_look_) return;
  if (next_look_ != kNever) {
    tasks_.emplace_back(ProcessTask{ProcessTask::Tree::kPart, ProcessTask::Action::kFindPastShims});
  }
  next_look_ = now + kBetweenLooks;
}

void Bypasses::OnReport(const ProcessTask& task, const ProcessReport& report) {
  const bool of_hooks = task.tree == ProcessTask::Tree::kLeftovers;
  const bool running = !of_hooks && task.action == ProcessTask::Action::kFindPastShims;
  for (auto& [id, misses] : misses_) misses += running ? 1 : 0;
  for (const auto& [program, launches] : report.past_shims) {
    if (!IsFollowed(*KindWithShim(program), setup_.no_follow())) continue;
    wire::TrackedResource tracked = UnfollowedWork(program, "past its shim");
    *tracked.mutable_account() = resources_.job().account();
    if (of_hooks)
      tracked.mutable_exec_context()->add_environment(absl::StrCat(kHookVariable, "=1"));
    for (const wire::Launch& launch : launches) {
      if (!running || !misses_.contains(launch.id())) *tracked.add_launches() = launch;
      misses_[launch.id()] = 0;
    }
    if (!tracked.launches().empty()) resources_.AddMet(tracked, /*if_it_starts_work=*/running);
  }
  // Its doubt stays, even if this very look has still found it running.
  for (const uint64_t id : report.cut_off) misses_.erase(id);
  std::erase_if(misses_, [&](const auto& launch) {
    if (launch.second >= kMissesOfAReturn) resources_.OnReturned(launch.first);
    return launch.second >= kMissesOfAReturn;
  });
}

}  // namespace allstop::agent
