// What a keeper and those who start or call it agree on, beside the protos.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace allstop {

inline constexpr char kUsualAgentSocket[] = "/run/allstop/agent.sock";

// A keeper inherits these after its standard streams: a connection to the agent, and the part's
// directory with an flock on it. The lock is what keeps a part from ever having two keepers.
inline constexpr int kAgentSocketFd = 3;
inline constexpr int kDirectoryLockFd = 4;

// A helper inherits its keeper's /dev/shm and /var/tmp, since it may run among the job's mounts.
inline constexpr int kDevShmFd = 3;
inline constexpr int kVarTmpFd = 4;

// In the part's directory.
inline std::string KeeperSocketPath(const std::string& directory) {
  return directory + "/keeper.sock";
}
inline std::string KeeperStatusPath(const std::string& directory) { return directory + "/status"; }
inline std::string TrackedResourcesPath(const std::string& directory) {
  return directory + "/holdings";
}

// In its runtime directory.
inline std::string JobSocketPath(const std::string& directory) { return directory + "/door.sock"; }
inline std::string ShimDirectory(const std::string& directory) { return directory + "/shims"; }
inline std::string BashEnvPath(const std::string& directory) { return directory + "/bash-env"; }
// Under this name there, allstop-helper prints the PATH for a login shell.
inline constexpr char kLoginPathProgram[] = "login-path";

// Starts the name of the group that a part of `exec` or `adopt` gets below its caller's. The groups
// of `run` have no dot at this place, whatever the job's id is.
inline constexpr absl::string_view kAdmittedCgroupPrefix = "allstop.part-";

// The group of what a part's hooks start, beside the part's own. No job id has a plus.
inline std::string HooksCgroupOf(const std::string& part_cgroup) { return part_cgroup + "+hooks"; }

// The group of a command that has come over ssh, below that of its login.
inline std::string RemoteCgroupPrefix(const std::string& tag) {
  return std::string(kAdmittedCgroupPrefix) + tag + "+ssh-";
}
inline std::string RemoteCgroupName(const std::string& tag, int reaper_pid) {
  return RemoteCgroupPrefix(tag) + std::to_string(reaper_pid);
}

// Marks what a part makes in other systems. No two parts have the same, and it has only the
// characters of a job id.
inline std::string TagOf(const std::string& runtime_directory) {
  return runtime_directory.substr(runtime_directory.rfind('/') + 1);
}

// Starts the tag of a standalone part.
inline constexpr char kStandaloneTagPrefix[] = "allstop-";

// A runtime directory in /tmp has a second set of shims in here, which outlasts
// `rm -rf /tmp/* /var/tmp/*`.
inline constexpr char kSparePrefix[] = "/var/tmp/.";

inline std::string SpareOf(const std::string& runtime_directory) {
  return kSparePrefix + TagOf(runtime_directory);
}

}  // namespace allstop
