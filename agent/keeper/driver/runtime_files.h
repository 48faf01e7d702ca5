// The files by which a job reaches its keeper: the job socket and the shims. They lie in a
// temporary directory, so they are guarded against whatever tidies up there. systemd-tmpfiles skips
// a directory that is locked, other tools go by a file's age, and what is removed anyway is made
// again.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop::agent {

struct RuntimeFiles {
  // Makes what is missing, and marks the rest as just used. It may block on a disk. A `spare`
  // directory that is given gets the shims too, if it can be had.
  static absl::StatusOr<RuntimeFiles> Make(const std::string& directory, const std::string& spare,
                                           const std::set<std::string>& shims, bool has_listener);

  // While these are open, they are locked, and a removal from one of them raises SIGIO.
  std::vector<Fd> directories;
  // Valid if the socket is new.
  Fd listener;
  bool made_shims = false;
  bool has_spare = false;
};

}  // namespace allstop::agent
