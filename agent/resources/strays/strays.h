// The holders of GPUs that belong to no job.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "agent/resources/claims/live_jobs.h"
#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/gpu.h"
#include "allstop/internal/v1/devices.pb.h"
#include "allstop/v1/resource.pb.h"

namespace allstop::resources {

// One process on one GPU.
struct Stray {
  ProcessId process() const { return {facts.pid(), facts.start_ticks()}; }
  bool may_be_in_a_job() const { return standing != LiveJobs::Standing::kNone; }

  // Without `node`.
  v1::Holder holder;
  // Of a dead one, as the watcher saw them, or empty. Of one that /proc hides, only the pid and
  // perhaps the account.
  wire::ProcessFacts facts;
  // The driver lists a pid that has no process here.
  bool dead = false;
  // It is not listed itself, but may be keeping the memory of a dead pid.
  bool heir = false;
  // The pid's number says nothing, since it is of another PID namespace.
  bool foreign = false;
  LiveJobs::Standing standing = LiveJobs::Standing::kNone;
  // As in GpuArrival.
  uint64_t arrival_ticks = 0;
  // As the driver has it. Zero for an heir.
  pid_t listed_pid = 0;
};

// For a listed pid that is dead, it adds the forked children that may be keeping its memory. An MPS
// server is no stray, since it serves whichever job comes next. Dead pids among `but` are left out.
std::vector<Stray> FindStrays(const std::vector<Gpu>& gpus, GpuFiles& files, LiveJobs& jobs,
                              const std::set<pid_t>& but = {});

}  // namespace allstop::resources
