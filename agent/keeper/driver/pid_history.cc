#include "agent/keeper/driver/pid_history.h"

#include <utility>

#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kSampleLife = absl::Minutes(10);
constexpr size_t kMostPids = 1 << 16;

}  // namespace

void PidHistory::Sample() {
  const BootTime now = BootNow();
  if (now < next_sample_) return;
  std::erase_if(last_seen_, [&](const auto& seen) { return now - seen.second > kSampleLife; });
  for (const pid_t pid : processes_.Pids()) {
    if (last_seen_.size() < kMostPids / 2) last_seen_[pid] = now;
  }
  next_sample_ = now + (BootNow() - now) * 20;  // A twentieth of a core at most.
}

void PidHistory::Add(const wire::HelperResponse& answer) {
  if (pids_.size() < kMostPids) pids_.insert(answer.pids().begin(), answer.pids().end());
}

void PidHistory::AddTo(wire::HelperRequest& request) {
  // A sampled pid that is in use is either still in the tree, or has gone to another process.
  for (const auto& [pid, when] : std::exchange(last_seen_, {})) {
    if (!IdOf(pid)) pids_.insert(pid);
  }
  if (!request.settled() && pids_.size() < kMostPids) {
    for (const pid_t pid : processes_.Pids()) pids_.insert(pid);
  }
  const ProcessId& leader = processes_.tree.leader();
  if (leader.pid != 0 && IdOf(leader.pid).value_or(leader) == leader) pids_.insert(leader.pid);
  for (const ProcessId& handed_over : processes_.exempt.roots()) {
    pids_.erase(handed_over.pid);
    request.add_handed_over_pids(handed_over.pid);
  }
  request.mutable_pids()->Add(pids_.begin(), pids_.end());
}

}  // namespace allstop::agent
