// What the main functions of head and agent share.
#pragma once

#include <functional>
#include <string>

#include "common/base/status.h"
#include "common/os/event_loop.h"

namespace allstop {

// How long the receipts and logs of a finished job are kept.
inline constexpr absl::Duration kUsualRetention = absl::Hours(24 * 30);

struct DaemonFlags {
  std::string config_path;
  bool check_config = false;
  // For the agent alone: "stop", "terminate" or "reboot".
  std::string power_off;
  std::string instance_id;
  // For the head alone: files, for `allstop backup` and `allstop restore`.
  std::string backup;
  std::string restore;
  bool replace = false;
  // See head/api/enrollment_port.h.
  bool serve_enrollment = false;
};

struct DaemonInfo {
  const char* name;
  const char* summary;
  bool can_power_off = false;
  bool is_head = false;
};

// Parses the command line, calls `run`, and exits with 0, 1 for an error, or 2 for wrong usage.
[[noreturn]] void RunDaemon(int argc, char** argv, const DaemonInfo& info,
                            const std::function<absl::Status(EventLoop&, const DaemonFlags&)>& run);

// Sends lines such as "READY=1" to whoever started the daemon, through $NOTIFY_SOCKET.
void NotifySystemd(absl::string_view news);

// Protects the daemon from memory pressure, and says that it is ready. Then
// runs the loop until SIGTERM or SIGINT, runs `last`, and exits. Nothing is torn down: a
// daemon has to survive SIGKILL anyway, so stopping is the same thing with a log line.
[[noreturn]] void Serve(EventLoop& loop, const Task& last = nullptr);

}  // namespace allstop
