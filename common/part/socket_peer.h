// Who is at the other end of the agent's socket or of a keeper's job socket.
#pragma once

#include <sys/socket.h>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"

namespace allstop {

// The process that connected. A connection can outlast it, and its pid may then be anyone's, so
// what was read under that pid counts only if the process is still there afterwards.
struct Peer {
  // To be called right after the accept. Fails if the process has exited by then.
  static absl::StatusOr<Peer> Pin(const Fd& socket);

  absl::Status CheckIsThere() const;

  uid_t uid() const { return caller.account().uid(); }

  wire::Caller caller;
  // These two are empty for a process whose PID namespace cannot be seen from here.
  ProcessId process;
  Fd pidfd;
};

// Whether a process is in another PID or user namespace than this one, or may be.
bool IsConfined(pid_t pid);

}  // namespace allstop
