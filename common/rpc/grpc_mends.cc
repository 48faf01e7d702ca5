#include "common/rpc/grpc_mends.h"

#include <fcntl.h>
#include <openssl/ssl.h>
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

// gRPC 1.51 stops listening for good after an error from accept (CVE-2023-4785), which a
// stranger can cause by opening connections until no descriptor is left. It tries again at once
// after EINTR, and at the next connection after EAGAIN. A queue that is full takes no next
// connection, so it is emptied with the spare descriptor.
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

SSL_CTX* NewUsualContext(const SSL_METHOD* method) __asm__("__real_SSL_CTX_new");
SSL_CTX* NewLeanContext(const SSL_METHOD* method) __asm__("__wrap_SSL_CTX_new");

// OpenSSL 3.0 takes longer to parse a certificate than to verify it, and with its defaults a server
// parses four for each caller.
SSL_CTX* NewLeanContext(const SSL_METHOD* method) {
  SSL_CTX* context = NewUsualContext(method);
  if (context == nullptr) return nullptr;
  // Each of the two tickets is a copy of the caller's certificate. No client of ours resumes a
  // session, and none could after a restart, which is when handshakes are many.
  SSL_CTX_set_num_tickets(context, 0);
  // Only what is in the certificate's file is sent. The peer has the CA already.
  SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
  return context;
}

#endif

}  // namespace allstop::rpc
