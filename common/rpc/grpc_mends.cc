#include "common/rpc/grpc_mends.h"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/base/find.h"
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

// gRPC parses the CA, the certificate and the key anew for each connection that it makes, which is
// most of what that costs. Returns a new reference, as `parse` would.
template <typename T>
T* ParseOnce(BIO* text, const std::function<T*()>& parse, int (*share)(T*), void (*release)(T*)) {
  constexpr size_t kMostKept = 64;
  struct Parsed {
    std::shared_ptr<T> object;
    size_t length;
  };
  static auto& mutex = *new std::mutex;
  static auto& kept = *new std::map<std::string, Parsed>;

  char* data = nullptr;
  const auto size = BIO_method_type(text) == BIO_TYPE_MEM ? BIO_get_mem_data(text, &data) : 0;
  if (size <= 0) return parse();
  std::string rest(data, size);
  const std::lock_guard lock(mutex);
  if (const Parsed* known = Find(kept, rest)) {
    BIO_read(text, rest.data(), static_cast<int>(known->length));
    share(known->object.get());
    return known->object.get();
  }
  T* const object = parse();
  if (object == nullptr) return nullptr;
  if (kept.size() == kMostKept) kept.clear();
  share(object);
  kept[rest] = {{object, release}, rest.size() - BIO_ctrl_pending(text)};
  return object;
}

X509* ReadUsualCertificate(BIO* text, X509** into, pem_password_cb* ask,
                           void* password) __asm__("__real_PEM_read_bio_X509_AUX");
X509* ReadKeptCertificate(BIO* text, X509** into, pem_password_cb* ask,
                          void* password) __asm__("__wrap_PEM_read_bio_X509_AUX");

X509* ReadKeptCertificate(BIO* text, X509** into, pem_password_cb* ask, void* password) {
  const auto parse = [&] { return ReadUsualCertificate(text, into, ask, password); };
  return into != nullptr ? parse() : ParseOnce<X509>(text, parse, X509_up_ref, X509_free);
}

EVP_PKEY* ReadUsualKey(BIO* text, EVP_PKEY** into, pem_password_cb* ask,
                       void* password) __asm__("__real_PEM_read_bio_PrivateKey");
EVP_PKEY* ReadKeptKey(BIO* text, EVP_PKEY** into, pem_password_cb* ask,
                      void* password) __asm__("__wrap_PEM_read_bio_PrivateKey");

EVP_PKEY* ReadKeptKey(BIO* text, EVP_PKEY** into, pem_password_cb* ask, void* password) {
  const auto parse = [&] { return ReadUsualKey(text, into, ask, password); };
  return into != nullptr ? parse()
                         : ParseOnce<EVP_PKEY>(text, parse, EVP_PKEY_up_ref, EVP_PKEY_free);
}

#endif

}  // namespace allstop::rpc
