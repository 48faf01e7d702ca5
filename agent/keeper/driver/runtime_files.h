// The files by which a job reaches its keeper: its sockets and the shims. They lie in a
// temporary directory, so they are guarded against whatever tidies up there. systemd-tmpfiles skips
// a directory that is locked, other tools go by a file's age, and what is removed anyway is made
// again.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/fd.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

struct RuntimeFiles {
  // See common/part/engine_socket.h.
  struct Engine {
    // Unset if the part has no engine socket.
    std::optional<Environment> origin;
    bool has_listener = false;
  };

  // Makes what is missing, and marks the rest as just used. It may block on a disk. A `spare`
  // directory that is given gets the shims too, if it can be had.
  static absl::StatusOr<RuntimeFiles> Make(const std::string& directory, const std::string& spare,
                                           const std::set<std::string>& shims, bool has_listener,
                                           const Engine& engine);

  // While these are open, they are locked, and a removal from one of them raises SIGIO.
  std::vector<Fd> directories;
  // Each is valid if its socket is new.
  Fd listener;
  Fd engine_listener;
  // A failure to make the engine socket does not keep the rest from being made.
  absl::Status engine_status;
  bool made_shims = false;
  bool has_spare = false;
};

}  // namespace allstop::agent
