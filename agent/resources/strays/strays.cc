#include "agent/resources/strays/strays.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <optional>
#include <utility>

#include "agent/resources/claims/holder.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "common/base/printable.h"
#include "common/os/descendants.h"

namespace allstop::resources {
namespace {

class StrayFinder {
 public:
  StrayFinder(GpuFiles& files, LiveJobs& jobs) : files_(files), jobs_(jobs) {}

  void AddLine(const Gpu& gpu, const GpuUser& user, const std::set<pid_t>& but) {
    Stray stray{.arrival_ticks = user.arrival.ticks(), .listed_pid = user.pid};
    stray.holder.set_pid(user.pid);
    if (user.bytes) stray.holder.set_memory_bytes(*user.bytes);
    const GpuFiles::Look* look = files_.Behind(gpu, user);
    if (const auto facts = look == nullptr ? std::nullopt : FactsOf(look->process)) {
      listed_.insert(facts->pid());
      stray.facts = *facts;
      if (facts->name() == kMpsServerName) return;
    } else if (!user.foreign && IsHidden(user.pid)) {
      stray.facts.set_pid(user.pid);
      // Signal 0 is never sent. It only asks whether the process is this account's.
      if (kill(user.pid, 0) == 0) stray.facts.set_uid(getuid());
    } else {
      stray.facts = user.arrival.process();
      stray.dead = true;
      stray.foreign = user.foreign || (files_.Of(user.pid) != nullptr && InPidNamespace());
      if (!stray.foreign && but.contains(user.pid)) return;
      const bool surely_dead = stray.facts.pid() != 0 || !InPidNamespace();
      stray.holder.set_remark(surely_dead ? "dead" : "dead, or of another PID namespace");
    }
    const bool dead = stray.dead;
    const uint64_t born = stray.facts.start_ticks();
    if (!Add(gpu, std::move(stray)) || !dead) return;
    uint64_t& earliest = orphaned_.try_emplace(&gpu, born).first->second;
    earliest = std::min(earliest, born);
  }

  // Monitors have a GPU open without being listed too. But only a child that was forked and has run
  // no other program since can have the dead process's files.
  void AddHeirs() {
    std::set<std::pair<int, pid_t>> added;
    for (const auto& [gpu, earliest] : orphaned_) {
      for (const pid_t pid : files_.HeirsOf(gpu->minor_number, listed_)) {
        const std::optional<ProcessStat> stat = ReadProcessStat(pid);
        if (!stat || !stat->forked_without_exec || stat->start_ticks < earliest) continue;
        if (IsSystemService(pid)) continue;  // A daemon has forked too.
        const std::optional<wire::ProcessFacts> facts = FactsOf({pid, stat->start_ticks});
        if (!facts || !added.emplace(gpu->index, pid).second) continue;
        Stray heir{.facts = *facts, .heir = true};
        heir.holder.set_remark("has it open, and may keep another pid's memory");
        Add(*gpu, std::move(heir));
      }
    }
  }

  std::vector<Stray> Take() { return std::move(strays_); }

 private:
  // Returns false if a job answers for it.
  bool Add(const Gpu& gpu, Stray stray) {
    stray.standing = jobs_.StandingOf(stray.facts);
    if (stray.standing == LiveJobs::Standing::kInJob) return false;
    if (!stray.dead) stray.holder.MergeFrom(DescribeHolder(stray.facts.pid(), {}));
    stray.holder.set_process_name(stray.facts.name());
    stray.holder.set_device(gpu.name());
    stray.holder.set_uuid(Printable(gpu.uuid));
    strays_.push_back(std::move(stray));
    return true;
  }

  GpuFiles& files_;
  LiveJobs& jobs_;
  std::vector<Stray> strays_;
  std::set<pid_t> listed_;
  // The devices with dead strays, and when the oldest of those was born, as far as is known.
  std::map<const Gpu*, uint64_t> orphaned_;
};

}  // namespace

std::vector<Stray> FindStrays(const std::vector<Gpu>& gpus, GpuFiles& files, LiveJobs& jobs,
                              const std::set<pid_t>& but) {
  StrayFinder finder(files, jobs);
  for (const Gpu& gpu : gpus) {
    for (const GpuUser& user : gpu.users) finder.AddLine(gpu, user, but);
  }
  finder.AddHeirs();
  return finder.Take();
}

}  // namespace allstop::resources
