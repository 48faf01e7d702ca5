#include "agent/resources/node_check/surveyor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "agent/resources/claims/holder.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/blind_spots.h"
#include "agent/resources/gpu_sources/listing.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "common/base/printable.h"
#include "common/model/policy.h"

namespace allstop::resources {
namespace {

constexpr char kInAJob[] = "in a job of Allstop's";
constexpr char kServesOthers[] = "serves the GPU's users";

bool IsBelowARaylet(pid_t pid) {
  return std::ranges::any_of(LineageOf(pid), [](pid_t one) { return NameOf(one) == "raylet"; });
}

// An error as `owner` makes it a doubt.
void AddOther(v1::Holder holder, const absl::StatusOr<std::string>& owner, Survey& survey) {
  if (!owner.ok()) {
    survey.errors.push_back(absl::StrCat("pid ", holder.pid(), " holds ", holder.device(), ", but ",
                                         owner.status().message()));
  }
  holder.set_remark(owner.value_or("in doubt"));
  survey.others.push_back(std::move(holder));
}

// Adds the live holders that FindStrays has left out, and returns the pids of all live ones.
std::set<pid_t> AddLeftOut(const std::vector<Gpu>& gpus, const std::vector<Stray>& found,
                           GpuFiles& files, Survey& survey) {
  std::set<pid_t> listed;
  for (const Gpu& gpu : gpus) {
    for (const GpuUser& user : gpu.users) {
      const GpuFiles::Look* look = files.Behind(gpu, user);
      if (look == nullptr) continue;
      listed.insert(look->process.pid);
      const auto is_it = [&](const Stray& stray) {
        return stray.holder.pid() == look->process.pid;
      };
      if (std::ranges::any_of(found, is_it)) continue;
      v1::Holder holder = DescribeHolder(look->process.pid, {});
      holder.set_device(gpu.name());
      holder.set_uuid(Printable(gpu.uuid));
      if (user.bytes) holder.set_memory_bytes(*user.bytes);
      const bool serves = holder.process_name() == kMpsServerName;
      AddOther(std::move(holder), serves ? kServesOthers : kInAJob, survey);
    }
  }
  return listed;
}

// A GPU's id covers its MIG devices.
void KeepNamed(const Repeated<std::string>& ids, std::vector<Gpu>& gpus, Survey& survey) {
  if (ids.empty() || std::ranges::count(ids, "all") > 0) return;
  const auto names = [](const std::string& id, const Gpu& gpu) {
    return id == absl::StrCat(gpu.index) || id == gpu.uuid || id == gpu.gpu_uuid;
  };
  for (const std::string& id : ids) {
    if (std::ranges::any_of(gpus, [&](const Gpu& gpu) { return names(id, gpu); })) continue;
    survey.errors.push_back(absl::StrCat("the driver has no GPU ", Quote(id)));
  }
  std::erase_if(gpus, [&](const Gpu& gpu) {
    return std::ranges::none_of(ids, [&](const std::string& id) { return names(id, gpu); });
  });
}

}  // namespace

Survey Surveyor::Look() {
  absl::StatusOr<std::vector<Gpu>> gpus = ListGpus();
  Survey survey{.errors = BlindSpots(gpus)};
  if (!gpus.ok()) {
    if (!MeansNoDriver(gpus.status()) || !gpu_ids_.empty())
      survey.errors.push_back(MessageOf(gpus.status()));
    return survey;
  }
  KeepNamed(gpu_ids_, *gpus, survey);
  GpuFiles files;
  LiveJobs jobs;
  SlurmOwners slurm;
  std::vector<Stray> found = FindStrays(*gpus, files, jobs);
  const std::set<pid_t> listed = AddLeftOut(*gpus, found, files, survey);
  std::map<std::string, std::vector<Stray>> dead_by_uuid;
  for (Stray& stray : found) {
    const absl::StatusOr<std::string> owner =
        stray.dead ? OwnerOfExiting(stray, jobs, slurm) : OwnerOf(stray, jobs, slurm);
    if (!owner.ok() || !owner->empty()) {
      AddOther(stray.holder, owner, survey);
    } else {
      std::vector<Stray>& list = stray.dead ? dead_by_uuid[stray.holder.uuid()] : survey.strays;
      list.push_back(std::move(stray));
    }
  }
  for (const Gpu& gpu : *gpus) {
    if (const auto dead = dead_by_uuid.extract(Printable(gpu.uuid))) {
      SortDead(gpu, dead.mapped(), files.HeirsOf(gpu.minor_number, listed), survey);
    }
    if (gpu.status.ok()) {
      survey.answered.insert(Printable(gpu.uuid));
    } else {
      survey.errors.push_back(MessageOf(Annotate(gpu.status, gpu.name())));
      survey.unsettled |= gpu.source == Gpu::Source::kKernel;  // Processes may have been too quick.
    }
  }
  for (const Stray& stray : survey.strays) stray_pids_.insert(stray.holder.pid());
  return survey;
}

absl::StatusOr<std::string> Surveyor::OwnerOf(const Stray& stray, LiveJobs& jobs,
                                              SlurmOwners& slurm) {
  const std::string& name = stray.facts.name();
  const std::string& groups = stray.facts.cgroups();
  if (stray.facts.start_ticks() == 0) return Refused("/proc hides it from this account");
  if (IsAllowedStray(allowed_, name)) return "allowed";
  if (IsDisplayServer(stray.facts.pid())) return kServesOthers;
  if (IsPodCgroup(groups)) return "in a pod";
  auto known = slurm_owners_.find(stray.process());
  if (known == slurm_owners_.end()) {
    known = slurm_owners_.emplace(stray.process(), slurm.Of(stray.process())).first;
  }
  if (!known->second.ok() || !known->second->empty()) return known->second;
  // The path then lacks its start, which is what tells a pod or a job.
  if (absl::StrContains(groups, "0::/..")) return Refused("it is outside this cgroup namespace");
  if ((stray.may_be_in_a_job() || !stray.holder.container().empty()) && !MayInspectAll()) {
    return Refused("only root can tell whether it is in a job of Allstop's");
  }
  // A job can name a container or a Ray job as its own, and their processes do not show it.
  if ((!stray.holder.container().empty() && jobs.MayTrack(v1::Resource::kContainers)) ||
      (IsBelowARaylet(stray.facts.pid()) && jobs.MayTrack(v1::Resource::kRayJobs))) {
    return Refused("a running job of Allstop's may have named it as its own");
  }
  return "";
}

// A process with much memory takes seconds to exit, and has no descriptors left to show meanwhile.
absl::StatusOr<std::string> Surveyor::OwnerOfExiting(Stray stray, LiveJobs& jobs,
                                                     SlurmOwners& slurm) {
  const std::optional<ProcessStat> stat = ReadProcessStat(stray.holder.pid());
  if (!stat || !stat->exiting) return "";
  const std::optional<wire::ProcessFacts> facts = FactsOf({stray.holder.pid(), stat->start_ticks});
  if (!facts) return "";
  if (jobs.StandingOf(*facts) == LiveJobs::Standing::kInJob) return kInAJob;
  stray.facts = *facts;
  return OwnerOf(stray, jobs, slurm);
}

// The memory of a dead pid is freed late, or kept by forked children. The children that one process
// has left behind share its session, and keep one line.
void Surveyor::SortDead(const Gpu& gpu, std::vector<Stray> dead, const std::vector<pid_t>& heirs,
                        Survey& survey) {
  std::set<pid_t> sessions;
  bool has_stray_heir = false;
  for (const pid_t heir : heirs) {
    const std::optional<ProcessStat> stat = ReadProcessStat(heir);
    if (stat && stat->forked_without_exec && !IsSystemService(heir)) sessions.insert(stat->session);
    has_stray_heir |= std::ranges::any_of(survey.strays, [&](const Stray& stray) {
      return stray.holder.pid() == heir && stray.holder.device() == gpu.name();
    });
  }
  const bool all_kept = !has_stray_heir && sessions.size() >= dead.size();
  for (Stray& stray : dead) {
    if (stray_pids_.contains(stray.holder.pid()) || has_stray_heir ||
        (!all_kept && !InPidNamespace())) {
      survey.strays.push_back(std::move(stray));
    } else if (all_kept) {
      AddOther(stray.holder, "dead, and kept by a child that is no stray", survey);
    } else {
      AddOther(stray.holder, Refused("it is dead, or of another PID namespace"), survey);
      survey.unsettled = true;
    }
  }
}

}  // namespace allstop::resources
