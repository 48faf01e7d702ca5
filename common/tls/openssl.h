// OpenSSL's objects. For the .cc files of this folder only.
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>

#include "common/base/status.h"

namespace allstop {

struct Free {
  void operator()(ASN1_STRING* p) const { ASN1_STRING_free(p); }
  void operator()(AUTHORITY_KEYID* p) const { AUTHORITY_KEYID_free(p); }
  void operator()(BIO* p) const { BIO_free(p); }
  void operator()(BIGNUM* p) const { BN_free(p); }
  void operator()(EVP_PKEY* p) const { EVP_PKEY_free(p); }
  void operator()(X509* p) const { X509_free(p); }
  void operator()(X509_EXTENSION* p) const { X509_EXTENSION_free(p); }
};
template <typename T>
using Owned = std::unique_ptr<T, Free>;

inline absl::Status OpenSslError(absl::string_view what) {
  const char* why = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return Invalid(what, why == nullptr ? "" : absl::StrCat(" (", why, ")"));
}

// What `write` puts into the BIO that it is given.
template <typename Write>
std::string Written(Write write) {
  const Owned<BIO> sink(BIO_new(BIO_s_mem()));
  ALLSTOP_CHECK(write(sink.get()) == 1);
  char* data = nullptr;
  const auto size = BIO_get_mem_data(sink.get(), &data);
  return {data, static_cast<size_t>(size)};
}

inline std::string PemOf(X509* certificate) {
  return Written([&](BIO* sink) { return PEM_write_bio_X509(sink, certificate); });
}

}  // namespace allstop
