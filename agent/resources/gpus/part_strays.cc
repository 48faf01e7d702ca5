#include "agent/resources/gpus/part_strays.h"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <set>

#include "agent/resources/claims/process_walk.h"
#include "agent/resources/stray_ladder/stray_ladder.h"
#include "common/model/holders.h"
#include "common/model/policy.h"
#include "common/os/pid_counter.h"

namespace allstop::resources {
namespace {

// A keeper has the watcher look as its part starts. A line that this look finds was there before,
// although the look may begin a moment later.
constexpr uint64_t kFirstLookTicks = 10;

}  // namespace

void NoteEarlierPids(const GpuObserver& observer, wire::GpuWatch& watch) {
  const auto has_failed = [](const Gpu& gpu) { return !gpu.status.ok() && !gpu.only_by_mig; };
  if (watch.has_earlier() || std::ranges::any_of(observer.gpus(), has_failed)) return;
  wire::GpuWatch::Earlier& earlier = *watch.mutable_earlier();
  for (const Gpu& gpu : observer.gpus()) {
    for (const GpuUser& user : gpu.users) {
      if (user.arrival.ticks() > observer.start_ticks() + kFirstLookTicks) continue;
      earlier.add_pids(user.pid);
    }
  }
}

void PartStrays::Report() {
  const wire::StrayOrder& order = request_.strays();
  const std::set<pid_t> own(request_.pids().begin(), request_.pids().end());
  const std::vector<Stray> strays = FindStrays(observer_.gpus(), observer_.files(), jobs_, own);
  wire::StrayReport& report = *response_.mutable_strays();
  std::vector<const Stray*> endable;
  for (const Stray& stray : strays) {
    if (IsAllowedStray(order.allowed(), stray.facts.name())) continue;
    if (stray.standing == LiveJobs::Standing::kGuest && !IsSuspect(stray)) continue;
    wire::StrayReport::Stray& reported = *report.add_strays();
    v1::Holder& holder = *reported.mutable_holder() = stray.holder;
    holder.set_suspect(IsSuspect(stray));
    reported.set_dead(stray.dead);
    reported.set_endable(IsEndable(stray, holder));
    if (reported.endable() && !stray.dead) endable.push_back(&stray);
  }
  // A stray that comes after the last has gone, or after a break, gets a whole grace.
  const bool none_left = endable.empty() && !observer_.gpus().empty();
  if (!order.has_end() || none_left) return watch_.clear_stray_ladder();
  End(endable);
}

bool PartStrays::CameDuringPart(const Stray& stray) const {
  if (std::ranges::count(request_.strays().suspect_pids(), stray.holder.pid()) > 0) return true;
  const uint64_t start = observer_.start_ticks();
  const bool is_new = watch_.has_earlier() && !stray.heir &&
                      std::ranges::count(watch_.earlier().pids(), stray.listed_pid) == 0;
  const bool arrived = is_new || stray.arrival_ticks > start + kFirstLookTicks;
  if (stray.facts.start_ticks() != 0) return arrived || stray.facts.start_ticks() >= start;
  // In a PID namespace, every line of a driver that gives the host's pids looks dead. A neighbour's
  // cannot be told from the part's, so the verdict goes by which GPUs the part had open.
  if (stray.foreign) return false;
  return WasHandedOutSince(stray.holder.pid(), observer_.Origin()).value_or(false) ||
         (arrived && !InPidNamespace());
}

bool PartStrays::IsSuspect(const Stray& stray) {
  if (!CameDuringPart(stray)) return false;
  if (stray.facts.pid() == 0) return true;  // Nobody saw it alive, so it may have been anyone's.
  if (request_.strays().containers_handed_over() && !ContainerIn(stray.facts.cgroups()).empty()) {
    return false;
  }
  return jobs_.IsOwn(stray.facts) || suspects_.MayHaveStarted(stray.facts);
}

bool PartStrays::IsEndable(const Stray& stray, v1::Holder& holder) {
  // The memory of one that has been ended is waited for.
  if (stray.dead) return std::ranges::count(watch_.ended_pids(), holder.pid()) > 0;
  const std::string reason = ReasonToSpare(stray);
  if (!reason.empty() && request_.strays().has_end()) holder.set_remark("spared, since " + reason);
  return reason.empty();
}

// A job can name a Slurm or Ray job, a pod or a container as its own, and their processes do not
// show it.
std::string PartStrays::ReasonToSpare(const Stray& stray) {
  if (stray.standing == LiveJobs::Standing::kGuest) return "another job has started its server";
  if (stray.may_be_in_a_job()) return "it may be of a job whose keeper is not here";
  if (stray.facts.stuck()) return "it is stuck in the kernel, and its job cannot be told";
  if (IsAnotherSchedulers(stray.facts.cgroups()) || IsRayWorker(stray.facts.pid())) {
    return "another scheduler answers for it";
  }
  if (!stray.holder.container().empty() && !jobs_.IsOwn(stray.facts) && jobs_.HasUnforeseenJob()) {
    return "another job on this machine may have named its container";
  }
  if (stray.facts.start_ticks() == 0 || (kill(stray.facts.pid(), 0) != 0 && errno == EPERM)) {
    return "the agent's account may not signal it";
  }
  return "";
}

void PartStrays::End(const std::vector<const Stray*>& strays) {
  std::set<ProcessId> processes;
  for (const Stray* stray : strays) {
    processes.insert(stray->process());
    if (std::ranges::count(watch_.ended_pids(), stray->holder.pid()) > 0) continue;
    watch_.add_ended_pids(stray->holder.pid());
    response_.add_warnings("signalled the stray " + ShowHolder(stray->holder));
  }
  const StrayStep step = StepStrayLadder({processes.begin(), processes.end()},
                                         request_.strays().end(), *watch_.mutable_stray_ladder());
  response_.set_signalled_count(step.signalled_count);
  response_.set_killed_count(step.killed_count);
  if (!step.status.ok()) response_.add_warnings(MessageOf(step.status));
}

}  // namespace allstop::resources
