// OpenSSL 3.0 takes longer to parse a certificate than to verify it, and with its defaults a server
// parses four for each caller. gRPC has no settings for that, so where it is linked statically, the
// linker sends its calls of SSL_CTX_new here.
#ifdef ALLSTOP_WRAP_SSL

#include <openssl/ssl.h>

namespace allstop::rpc {

SSL_CTX* NewUsualContext(const SSL_METHOD* method) __asm__("__real_SSL_CTX_new");
SSL_CTX* NewLeanContext(const SSL_METHOD* method) __asm__("__wrap_SSL_CTX_new");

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

}  // namespace allstop::rpc

#endif
