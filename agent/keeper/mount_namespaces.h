#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>

#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/os/fd.h"

namespace allstop::agent {

// Whether its check would find nothing, rather than fail, among other files than the job's. Podman
// has no daemon, and its storage is often in /tmp.
inline bool DependsOnMounts(const v1::Resource& resource) {
  return resource.has_hooks() || resource.containers().engine() == v1::Containers::PODMAN;
}

// Keeps the mount namespaces that such checks run in, since each would end with its last process.
// They go by their inodes, and 0 stands for the keeper's own.
class MountNamespaces {
 public:
  // Returns the one that the process is in. If that cannot be read, it counts as the keeper's own.
  uint64_t Pin(pid_t pid);

  // A descriptor for setns, or -1 for one that is not pinned.
  int Get(uint64_t inode) const;

  void KeepOnly(const std::set<uint64_t>& inodes);

 private:
  std::map<uint64_t, Fd> pinned_;
};

}  // namespace allstop::agent
