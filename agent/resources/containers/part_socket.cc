#include "agent/resources/containers/part_socket.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/str_split.h"
#include "agent/resources/containers/api_relay.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/search_path.h"
#include "common/model/resources.h"
#include "common/os/packet_socket.h"
#include "common/os/proc.h"
#include "common/part/enclosing_parts.h"
#include "common/part/engine_socket.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

// DOCKER_HOST overrides a context, so the relay has to go where the client would have gone. What a
// hook starts is told from the job's by a variable too.
void TakeVariablesOf(pid_t client) {
  const std::string variables = ReadProc(client, "environ");
  for (const absl::string_view variable : absl::StrSplit(variables, '\0')) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(variable, absl::MaxSplits('=', 1));
    if (In(halves.first, "ALLSTOP_HOOK DOCKER_CONFIG DOCKER_CONTEXT HOME SSH_AUTH_SOCK")) {
      setenv(halves.first.c_str(), halves.second.c_str(), 1);
    }
  }
  // They may hold relative paths.
  (void)!chdir(ProcPath(client, "cwd").c_str());
}

// A container may have been given the runtime directories, and must not get the engine with them.
bool SeesSocket(pid_t client, const std::string& socket) {
  // No two namespaces share the id of a mount, and anyone may read those.
  const auto first_mount = [](pid_t pid) {
    const std::string mounts = ReadProc(pid, "mountinfo");
    return mounts.substr(0, mounts.find(' '));
  };
  const std::string theirs = first_mount(client);
  if (!theirs.empty() && theirs == first_mount(getpid())) return true;
  const Fd root = Open(ProcPath(client, "root"), O_PATH | O_DIRECTORY).value_or(Fd());
  const open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  const Fd file(
      static_cast<int>(syscall(SYS_openat2, root.get(), socket.c_str(), &how, sizeof how)));
  struct stat there {};
  struct stat here {};
  return fstat(file.get(), &there) == 0 && stat(socket.c_str(), &here) == 0 &&
         there.st_dev == here.st_dev && there.st_ino == here.st_ino;
}

std::vector<ShimCall::Part> PartsThatFollow(const std::string& runtime_directory) {
  std::vector<ShimCall::Part> parts = {{runtime_directory}};
  for (const std::string& outer :
       EnclosingParts(runtime_directory, GetEnv(kRuntimeDirectoriesVariable))) {
    const absl::StatusOr<wire::JobSocketResponse> answer = AskKeeper(outer, {});
    if (!answer.ok() || IsFollowed(*KindWithShim("docker"), answer->no_follow())) {
      parts.push_back({outer});
    }
  }
  return parts;
}

}  // namespace

int RelayForPart(const std::string& runtime_directory, bool confined) {
  IgnoreAllSignals();
  Fd connection(STDIN_FILENO);
  const pid_t client = PeerOf(connection).value_or(ucred{}).pid;
  const ShimCall call{.name = "docker", .parts = PartsThatFollow(runtime_directory)};
  // Without its origin, the socket leads to no known engine.
  if (!ReadOrigin(EngineSocketPath(runtime_directory))) return 1;
  HideShims();
  // The keeper passes on the job's environment only for a client with the job's own account.
  const bool is_job = !GetEnv("PATH").empty();
  if (is_job && !confined) TakeVariablesOf(client);
  // Libraries know nothing of contexts.
  if (CliBehind(client, /*with_sudo=*/false).pid == 0 && Exists(kUsualDockerSocket)) {
    setenv("DOCKER_CONTEXT", "default", 1);
  }
  const Engine engine = EngineOfOtherClients({});
  // Reaching any other engine takes keys, and the job has chosen where they would be shown.
  if (!is_job && engine.address.socket.empty()) return 1;
  if (confined && !SeesSocket(client, engine.address.socket)) return 1;
  RelayConnection(std::move(connection), call, engine);
  return 0;
}

}  // namespace allstop::resources
