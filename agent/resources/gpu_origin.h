#pragma once

#include <unistd.h>

#include <string>

#include "allstop/internal/v1/devices.pb.h"
#include "common/base/protos.h"
#include "common/os/pid_counter.h"
#include "common/os/process.h"

namespace allstop::resources {

// The first Holding.memory of a part's check of the GPUs, for a keeper whose part has no process
// yet. With it the check can tell memory that was leaked before the part, and the part's start does
// not have to wait for the driver.
inline std::string GpuWatchFromNow() {
  wire::GpuWatch watch;
  wire::GpuWatch::Origin& origin = *watch.mutable_origin();
  origin.set_ticks(IdOf(getpid()).value_or(ProcessId()).start_ticks);
  const PidCounter counter = ReadPidCounter().value_or(PidCounter());
  origin.set_last_pid(counter.last_pid);
  origin.set_forks(counter.forks);
  return watch.SerializeAsString();
}

}  // namespace allstop::resources
