// What parts have left on the machine, as an agent finds it when it starts.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"

namespace allstop::agent {

// What a part's directories say. Their being there shows that a keeper may have started it.
struct PartTrace {
  // A part that is gone has had its ladder. So if the job's record says gone, that is an earlier
  // generation's, and this one's has been lost.
  bool IsRunningGeneration() const {
    return has_keeper && status.only_remote_commands() && !status.has_kill_at() &&
           status.outcome() != v1::Part::VERIFIED;
  }

  // Empty if there is none that can be read.
  wire::KeeperStatus status;
  bool has_keeper = false;
  // If not, it is of the status's boot, which may not be known.
  bool of_this_boot = false;
  // The keeper has, or may have, noted resources that outlast a reboot.
  bool has_resources = false;
};

// Parts that are in the store's history must be left out, or they would pass for lost ones.
struct Traces {
  // By job. Parts that have a record and no resources may be left out.
  std::map<std::string, PartTrace> directories;
  // The jobs that have a group in CgroupRoot.
  std::vector<std::string> cgroups;
};

}  // namespace allstop::agent
