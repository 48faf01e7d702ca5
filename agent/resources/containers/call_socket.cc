#include "agent/resources/containers/call_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "agent/resources/containers/api_relay.h"
#include "agent/resources/shared/search_path.h"
#include "common/os/packet_socket.h"
#include "common/os/proc.h"
#include "common/part/engine_socket.h"

namespace allstop::resources {
namespace {

// It has no name in any directory, so no kill leaves one behind. Clients reach it through /proc,
// which lets in only this account and root.
struct NamelessSocket {
  Fd listener;
  Fd file;
};

absl::StatusOr<NamelessSocket> MakeNamelessSocket(const std::string& directory) {
  const std::string path = absl::StrCat(directory, "/.allstop-", RandomHex(8));
  ASSIGN_OR_RETURN(Fd listener, BindStream(path));
  absl::StatusOr<Fd> file = Open(path, O_PATH);
  chmod(path.c_str(), 0600);
  unlink(path.c_str());
  RETURN_IF_ERROR(file.status());
  if (listen(listener.get(), SOMAXCONN) != 0) return ErrnoError("listen");
  return NamelessSocket{std::move(listener), *std::move(file)};
}

// Whoever reads the call's output waits until no process has that open.
void KeepOnly(const std::array<int, 3>& kept) {
  for (const int fd : ListProc(getpid(), "fd").value_or(std::vector<int>())) {
    if (std::ranges::count(kept, fd) == 0) close(fd);
  }
  for (int fd = 0; fd >= 0 && fd < STDERR_FILENO;) fd = open("/dev/null", O_RDWR);
}

[[noreturn]] void Serve(const NamelessSocket& socket, const Fd& caller, const ShimCall& call,
                        const std::function<Engine()>& locate) {
  IgnoreAllSignals();
  setsid();
  KeepOnly({socket.listener.get(), socket.file.get(), caller.get()});
  HideShims();
  const Engine engine = locate();
  (void)signal(SIGCHLD, SIG_IGN);
  std::array<pollfd, 2> watched = {
      {{.fd = socket.listener.get(), .events = POLLIN}, {.fd = caller.get(), .events = POLLIN}}};
  while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) > 0 &&
         watched[1].revents == 0) {
    Fd connection = AcceptConnection(socket.listener);
    if (!connection.valid() || fork() != 0) continue;
    close(socket.listener.get());
    IgnoreAllSignals();
    RelayConnection(std::move(connection), call, engine);
    break;
  }
  std::_Exit(0);
}

}  // namespace

absl::StatusOr<std::string> OpenCallSocket(const ShimCall& call,
                                           const std::function<Engine()>& locate) {
  std::error_code ignored;
  if (std::filesystem::read_symlink("/proc/self", ignored) != absl::StrCat(getpid())) {
    return Refused("/proc does not show this PID namespace");
  }
  absl::StatusOr<NamelessSocket> socket = MakeNamelessSocket("/dev/shm");
  if (!socket.ok()) socket = MakeNamelessSocket("/tmp");
  RETURN_IF_ERROR(socket.status());
  ASSIGN_OR_RETURN(const Fd caller, OpenPidfd(getpid()));
  const pid_t server = fork();
  if (server < 0) return ErrnoError("fork");
  if (server == 0) Serve(*socket, caller, call, locate);
  return absl::StrCat("unix://", ProcPath(server, "fd/"), socket->file.get());
}

}  // namespace allstop::resources
