// gRPC 1.51 stops listening for good after any error from accept (CVE-2023-4785), which a stranger
// can cause by opening connections until no descriptor is left. Where gRPC is linked statically,
// the linker sends its calls here, and it never sees such an error.
#ifdef ALLSTOP_WRAP_ACCEPT

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>

#include "common/os/fd.h"

namespace allstop::rpc {

int GrpcAccept(int listener, void* address, int nonblocking,
               int close_on_exec) __asm__("__real_" ALLSTOP_WRAP_ACCEPT);
int AcceptOrShed(int listener, void* address, int nonblocking,
                 int close_on_exec) __asm__("__wrap_" ALLSTOP_WRAP_ACCEPT);

// gRPC tries again at once after EINTR, and at the next connection after EAGAIN. A queue that is
// full takes no next connection, so it is emptied with a descriptor that is kept for that.
int AcceptOrShed(int listener, void* address, int nonblocking, int close_on_exec) {
  static std::mutex mutex;
  static auto& spare = *new Fd;
  const std::lock_guard lock(mutex);
  if (!spare.valid()) spare = Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
  const int connection = GrpcAccept(listener, address, nonblocking, close_on_exec);
  // EINVAL is for a listener that has been shut down.
  if (connection >= 0 || errno == EAGAIN || errno == EINVAL) return connection;
  spare.Close();
  const bool shed = Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)).valid();
  spare = Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
  errno = shed ? EINTR : EAGAIN;
  return -1;
}

}  // namespace allstop::rpc

#endif
