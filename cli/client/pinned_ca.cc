#include "cli/client/pinned_ca.h"

#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "absl/strings/strip.h"
#include "common/os/fd.h"
#include "common/tls/certificates.h"
#include "common/tls/openssl.h"

namespace allstop {
namespace {

constexpr timeval kStepTimeout{.tv_sec = 5};

absl::StatusOr<Fd> Connect(const Address& server) {
  const std::string host(absl::StripSuffix(absl::StripPrefix(server.host, "["), "]"));
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error =
          getaddrinfo(host.c_str(), absl::StrCat(server.port).c_str(), &hints, &first);
      error != 0) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  int error = 0;
  for (const addrinfo* one = first; one != nullptr; one = one->ai_next) {
    Fd socket(::socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
      setsockopt(socket.get(), SOL_SOCKET, option, &kStepTimeout, sizeof kStepTimeout);
    }
    if (connect(socket.get(), one->ai_addr, one->ai_addrlen) == 0) return socket;
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  return absl::UnavailableError(absl::ErrnoToStatus(error, "connect").message());
}

}  // namespace

absl::StatusOr<std::string> FetchPinnedCa(const Address& server, const std::string& pin) {
  ASSIGN_OR_RETURN(const Fd socket, Connect(server));
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free);
  const std::unique_ptr<SSL, void (*)(SSL*)> session(SSL_new(context.get()), SSL_free);
  if (!session || SSL_set_fd(session.get(), socket.get()) != 1 ||
      SSL_set_alpn_protos(session.get(), reinterpret_cast<const unsigned char*>("\x02h2"), 3) !=
          0 ||
      SSL_connect(session.get()) != 1) {
    return absl::UnavailableError(OpenSslError("the TLS handshake failed").message());
  }
  const STACK_OF(X509)* chain = SSL_get_peer_cert_chain(session.get());
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    std::string pem = PemOf(sk_X509_value(chain, i));
    if (PinOf(pem) == pin) return pem;
  }
  return Refused(
      "the server is not the head that made this token, or its CA has been replaced since; ",
      "the token was not sent");
}

}  // namespace allstop
