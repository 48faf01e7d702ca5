#include "cli/exec/start_reaper.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "cli/exec/short_lived_child.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"
#include "common/part/reaper.h"

namespace allstop::cli {

wire::Greeting MakeGreeting(const Environment& environment) {
  wire::Greeting greeting;
  *greeting.mutable_exec_context() = MakeExecContext(environment, AbsolutePath("."));
  for (const std::string& shim : ShimsFor(environment)) greeting.add_shims(shim);
  return greeting;
}

absl::StatusOr<Fd> StartReaper(const ReaperOptions& options, const JobControl& control) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram(SiblingProgram("allstop-keeper")));
  std::string words = options.program + '\0';
  for (const std::string& word : options.argv) words.append(word).push_back('\0');
  ASSIGN_OR_RETURN(const Fd argv, MemoryFile(words));
  ASSIGN_OR_RETURN(auto sockets, PacketSocketPair());
  const Fd& theirs = sockets.second;
  RETURN_IF_ERROR(InShortLivedChild([&] {
    const pid_t reaper = fork();
    if (reaper != 0) return reaper < 0 ? ErrnoError("fork") : absl::OkStatus();
    // The command can keep a controlling terminal only within the caller's session.
    control.has_terminal() ? setpgid(0, 0) : setsid();
    for (const auto& variable : options.environment) {
      setenv(variable.first.c_str(), variable.second.c_str(), /*replace=*/1);
    }
    fcntl(theirs.get(), F_SETFD, 0);
    fcntl(argv.get(), F_SETFD, 0);
    sigprocmask(SIG_SETMASK, &options.mask, nullptr);
    execl(program.c_str(), kReaperName, kReaperOption, options.runtime_directory.c_str(),
          absl::StrCat(theirs.get()).c_str(), absl::StrCat(argv.get()).c_str(),
          control.starts_in_foreground() ? kInForeground : "background",
          options.remote ? kRemote : "own", nullptr);
    _exit(1);
  }));
  return std::move(sockets.first);
}

}  // namespace allstop::cli
