#include "agent/resources/devices/holders.h"

#include "agent/resources/claims/open_files.h"
#include "common/os/descendants.h"

namespace allstop::resources {

absl::Status ListFileHolders(const std::string& path, const SearchedParts& parts,
                             wire::HolderListing& listing) {
  ASSIGN_OR_RETURN(const wire::FileId file, IdentifyFile(path));
  ASSIGN_OR_RETURN(const FileHolders holders,
                   FindHolders(file, [](pid_t /*pid*/) { return true; }));
  for (const ProcessId& process : holders.found) {
    v1::Holder& holder = *listing.add_holders() = DescribeHolder(process.pid, parts);
    holder.set_device(path);
  }
  if (!holders.hidden.empty() || ProcHidesProcesses()) {
    return Refused("the agent's account may not inspect every process");
  }
  if (listing.in_pid_namespace() && file.type() != 0) listing.add_blind_spots(kInPidNamespace);
  return CheckComplete(holders);
}

}  // namespace allstop::resources
