#include "common/part/witness.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "allstop/internal/v1/caller.pb.h"
#include "common/os/packet_socket.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop {

void BeWitness(pid_t parent, int socket) {
  prctl(PR_SET_NAME, kSignalWitnessName);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  LetGoOfAllBut({socket});
  // The arguments lie one after another, where `pkill -f` would find them.
  const size_t room = ReadProc(getpid(), "cmdline").size();
  if (room > 0) std::strncpy(program_invocation_name, kSignalWitnessName, room - 1);
  const Fd news_socket(socket);
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : kWarningSignals) sigaddset(&taken, signal);
  // One that `allstop exec` ignores begins no ladder, and must not count for a later one.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT}) {
    if (IsIgnored(signal)) sigaddset(&taken, signal);
  }
  for (wire::ReaperNews news;;) {
    news.set_witnessed_signal(sigwaitinfo(&taken, nullptr));
    if (news.witnessed_signal() > 0) SendPacket(news_socket, news);
  }
}

std::optional<ProcessId> FindWitness(pid_t reaper, pid_t leader) {
  for (const pid_t child : ChildrenOf(reaper)) {
    const std::optional<ProcessStat> stat = child == leader ? std::nullopt : ReadProcessStat(child);
    if (stat && stat->name == kSignalWitnessName && stat->parent == reaper) {
      return ProcessId{child, stat->start_ticks};
    }
  }
  return std::nullopt;
}

}  // namespace allstop
