#include <unistd.h>

#include <algorithm>
#include <string>

#include "agent/resources/claims/process_walk.h"
#include "agent/resources/devices/holders.h"
#include "agent/resources/gpus/holders.h"
#include "agent/resources/gpus/node_strays.h"
#include "agent/resources/modes.h"
#include "common/base/printable.h"

namespace allstop::resources {

int ListHolders() {
  wire::HolderSearch search;
  if (!search.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  wire::HolderListing listing;
  listing.set_in_pid_namespace(InPidNamespace());
  const auto note = [&](const absl::Status& status) {
    const std::string error = Printable(status.message());
    if (!status.ok() && std::count(listing.errors().begin(), listing.errors().end(), error) == 0) {
      listing.add_errors(error);
    }
  };
  if (search.strays_only()) {
    note(ListStrays(search, listing));
  } else if (search.device_paths().empty()) {
    note(ListGpuHolders(search, listing));
  }
  for (const std::string& path : search.device_paths()) {
    note(ListFileHolders(path, search.parts(), listing));
  }
  return listing.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

}  // namespace allstop::resources
