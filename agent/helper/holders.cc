#include <algorithm>

#include "absl/strings/match.h"
#include "agent/helper/modes.h"
#include "agent/resources/gpu_census.h"
#include "agent/resources/nvml.h"
#include "agent/resources/open_files.h"
#include "agent/resources/suspects.h"
#include "common/base/printable.h"
#include "common/os/cgroup.h"
#include "common/os/descendants.h"
#include "common/os/users.h"

namespace allstop::helper {
namespace {

using Parts = Repeated<wire::HolderSearch::Part>;

constexpr char kInPidNamespace[] = "the agent cannot see beyond its PID namespace";

// A job may run another through `allstop exec`, and the inner one counts.
std::string JobAbove(pid_t pid, const Parts& parts) {
  std::set<pid_t> lineage;
  while (lineage.insert(pid).second) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (!stat) break;
    for (const auto& part : parts) {
      if (part.subreaper_pid() == pid && part.subreaper_start_ticks() == stat->start_ticks) {
        return part.job_id();
      }
    }
    pid = stat->parent;
  }
  return "";
}

std::string JobAround(pid_t pid, const Parts& parts) {
  const absl::StatusOr<Cgroup> group = Cgroup::Of(pid);
  const wire::HolderSearch::Part* innermost = &wire::HolderSearch::Part::default_instance();
  for (const auto& part : parts) {
    if (group.ok() && part.cgroup().size() > innermost->cgroup().size() &&
        absl::StartsWith(group->path() + "/", part.cgroup() + "/")) {
      innermost = &part;
    }
  }
  return innermost->job_id();
}

std::string JobInEnvironment(pid_t pid, const Parts& parts) {
  const std::string job = resources::JobInEnvironment(pid);
  const auto is_it = [&](const auto& part) { return part.job_id() == job; };
  return std::any_of(parts.begin(), parts.end(), is_it) ? job : "";
}

v1::Holder Describe(pid_t pid, const Parts& parts) {
  v1::Holder holder;
  holder.set_pid(pid);
  holder.set_process_name(resources::NameOf(pid));
  if (const auto owner = CredentialsOfProcess(pid)) holder.set_user(UserName(owner->uid));
  holder.set_container(resources::ContainerOf(pid));
  std::string job = JobAbove(pid, parts);
  if (job.empty()) job = JobAround(pid, parts);
  if (job.empty() && !holder.container().empty()) job = JobInEnvironment(pid, parts);
  holder.set_job_id(job);
  return holder;
}

absl::Status ListOfFile(const std::string& path, const Parts& parts, wire::HolderListing& listing) {
  ASSIGN_OR_RETURN(const wire::FileId file, resources::IdentifyFile(path));
  ASSIGN_OR_RETURN(const resources::FileHolders holders,
                   resources::FindHolders(file, [](pid_t /*pid*/) { return true; }));
  for (const ProcessId& process : holders.found) {
    v1::Holder& holder = *listing.add_holders() = Describe(process.pid, parts);
    holder.set_device(path);
  }
  if (!holders.hidden.empty() || ProcHidesProcesses()) {
    return Refused("the agent's account may not inspect every process");
  }
  if (listing.in_pid_namespace() && file.type() != 0) listing.add_blind_spots(kInPidNamespace);
  return resources::CheckComplete(holders);
}

// `gpus` is what NVIDIA's library gave.
void NoteBlindSpots(const absl::StatusOr<std::vector<resources::Gpu>>& gpus,
                    wire::HolderListing& listing) {
  const resources::GpuCensus census = resources::CountGpus();
  if (!census.others.empty()) {
    listing.add_blind_spots(absl::StrCat("the users of another maker's GPU (",
                                         Printable(census.others[0]),
                                         ") are not listed; give its device file with --device"));
  }
  if (census.nvidia == 0) return;
  if (resources::MeansNoDriver(gpus.status())) {
    listing.add_blind_spots("there are NVIDIA GPUs, but no driver to ask: " +
                            Printable(gpus.status().message()));
  }
  if (!gpus.ok()) return;
  const auto is_whole = [](const resources::Gpu& gpu) { return !gpu.is_mig(); };
  if (const auto listed = std::count_if(gpus->begin(), gpus->end(), is_whole);
      listed < census.nvidia) {
    listing.add_blind_spots(absl::StrCat("the driver shows the agent ", listed, " of ",
                                         Count(census.nvidia, "NVIDIA GPU")));
  }
  // The kernel's driver leaves out of its lists the processes that the asker cannot see.
  if (listing.in_pid_namespace()) listing.add_blind_spots(kInPidNamespace);
}

absl::Status ListOfGpus(const Parts& parts, wire::HolderListing& listing) {
  const absl::StatusOr<std::vector<resources::Gpu>> gpus = resources::ListGpus();
  NoteBlindSpots(gpus, listing);
  if (resources::MeansNoDriver(gpus.status())) return absl::OkStatus();
  listing.set_gpu_count(0);
  RETURN_IF_ERROR(gpus.status());
  const auto add = [&](const resources::Gpu& gpu, v1::Holder holder) {
    holder.set_device(gpu.name());
    holder.set_uuid(Printable(gpu.uuid));
    *listing.add_holders() = std::move(holder);
  };
  resources::GpuFiles files;
  std::set<pid_t> listed;
  std::map<int, const resources::Gpu*> with_orphans;
  for (const resources::Gpu& gpu : *gpus) {
    if (!gpu.is_mig()) listing.set_gpu_count(listing.gpu_count() + 1);
    if (!gpu.status.ok()) listing.add_errors(Printable(gpu.name() + ": " + MessageOf(gpu.status)));
    for (const resources::GpuUser& user : gpu.users) {
      v1::Holder holder;
      if (const resources::GpuFiles::Look* look = files.Behind(user.pid)) {
        listed.insert(look->process.pid);
        holder = Describe(look->process.pid, parts);
        if (user.mps_client) holder.set_remark("MPS client");
        if (holder.process_name() == resources::kMpsServerName) holder.set_remark("MPS server");
      } else {
        with_orphans.emplace(gpu.minor_number, &gpu);
        holder.set_pid(user.pid);
        holder.set_remark(listing.in_pid_namespace() ? "dead, or of another PID namespace"
                                                     : "dead");
      }
      if (user.bytes) holder.set_memory_bytes(*user.bytes);
      add(gpu, holder);
    }
  }
  // These are the ones to end, and nvidia-smi does not show them.
  for (const auto& [minor_number, gpu] : with_orphans) {
    for (const pid_t pid : files.HeirsOf(minor_number, listed)) {
      v1::Holder holder = Describe(pid, parts);
      holder.set_remark("has it open, and may keep another pid's memory");
      add(*gpu, holder);
    }
  }
  return absl::OkStatus();
}

}  // namespace

int Holders(const Argv& /*arguments*/) {
  wire::HolderSearch search;
  if (!search.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  wire::HolderListing listing;
  listing.set_in_pid_namespace(resources::InPidNamespace());
  const auto note = [&](const absl::Status& status) {
    const std::string error = Printable(status.message());
    if (!status.ok() && std::count(listing.errors().begin(), listing.errors().end(), error) == 0) {
      listing.add_errors(error);
    }
  };
  if (search.device_paths().empty()) note(ListOfGpus(search.parts(), listing));
  for (const std::string& path : search.device_paths()) {
    note(ListOfFile(path, search.parts(), listing));
  }
  return listing.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

}  // namespace allstop::helper
