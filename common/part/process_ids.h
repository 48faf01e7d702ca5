// Processes as keepers and agents tell each other of them.
#pragma once

#include <csignal>
#include <set>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"

namespace allstop {

inline ProcessId FromProto(const wire::ProcessId& id) { return {id.pid(), id.start_ticks()}; }

inline wire::ProcessId ToProto(const ProcessId& id) {
  wire::ProcessId stored;
  stored.set_pid(id.pid);
  stored.set_start_ticks(id.start_ticks);
  return stored;
}

}  // namespace allstop
