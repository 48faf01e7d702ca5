#include "common/rpc/accept_errors.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <mutex>

#include "common/os/fd.h"

namespace allstop::rpc {
namespace {

struct Spare {
  std::mutex mutex;
  Fd fd;

  void Reserve() {
    if (!fd.valid()) fd = Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
  }
};

Spare& TheSpare() {
  static auto& spare = *new Spare;
  return spare;
}

}  // namespace

void ReserveDescriptorForAccept() {
  const std::lock_guard lock(TheSpare().mutex);
  TheSpare().Reserve();
}

#ifdef ALLSTOP_WRAP_ACCEPT

int GrpcAccept(int listener, void* address, int nonblocking,
               int close_on_exec) __asm__("__real_" ALLSTOP_WRAP_ACCEPT);
int AcceptOrShed(int listener, void* address, int nonblocking,
                 int close_on_exec) __asm__("__wrap_" ALLSTOP_WRAP_ACCEPT);

// gRPC tries again at once after EINTR, and at the next connection after EAGAIN. A queue that is
// full takes no next connection, so it is emptied with the spare descriptor.
int AcceptOrShed(int listener, void* address, int nonblocking, int close_on_exec) {
  Spare& spare = TheSpare();
  const std::lock_guard lock(spare.mutex);
  // Another thread may have taken its place the last time.
  spare.Reserve();
  const int connection = GrpcAccept(listener, address, nonblocking, close_on_exec);
  // EINVAL is for a listener that has been shut down.
  if (connection >= 0 || errno == EAGAIN || errno == EINVAL) return connection;
  spare.fd.Close();
  const bool shed = Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)).valid();
  spare.Reserve();
  errno = shed ? EINTR : EAGAIN;
  return -1;
}

#endif

}  // namespace allstop::rpc
