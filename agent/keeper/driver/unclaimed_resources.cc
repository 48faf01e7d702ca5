#include "agent/keeper/driver/unclaimed_resources.h"

#include <unistd.h>

#include <string>

#include "agent/gpu_presence/presence.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/model/resources.h"
#include "common/os/pid_counter.h"
#include "common/os/process.h"

namespace allstop::agent {
namespace {

std::string MemoryOfThisMoment() {
  wire::UnclaimedMemory memory;
  auto& origin = *memory.mutable_origin();
  origin.set_ticks(IdOf(getpid()).value_or(ProcessId()).start_ticks);
  const PidCounter counter = ReadPidCounter().value_or(PidCounter());
  origin.set_last_pid(counter.last_pid);
  origin.set_forks(counter.forks);
  return memory.SerializeAsString();
}

}  // namespace

std::vector<wire::TrackedResource> UnclaimedResources(bool before_first_process) {
  std::vector<wire::TrackedResource> all;
  if (!MayHaveGpus()) return all;
  for (const ResourceKind& kind : ResourceKinds()) {
    if (!kind.unclaimed) continue;
    wire::TrackedResource& tracked = all.emplace_back();
    *tracked.mutable_resource() = ParseResource(kind.unclaimed->resource).value();
    if (before_first_process) tracked.set_memory(MemoryOfThisMoment());
  }
  return all;
}

}  // namespace allstop::agent
