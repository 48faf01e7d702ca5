#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <set>

#include "common/os/fd.h"

namespace allstop::agent {

// Keeps the mount namespaces that helpers run in, since each would end with its last process.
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
