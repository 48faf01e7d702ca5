#include "common/tls/certificates.h"

#include <arpa/inet.h>
#include <openssl/provider.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/os/system.h"
#include "common/tls/openssl.h"

namespace allstop {
namespace {

constexpr absl::Duration kAuthorityLifetime = absl::Hours(24 * 3650);
// Certificates without a time of issue in their comment are valid from this long before it.
constexpr absl::Duration kBackdating = absl::Hours(24);
constexpr absl::Duration kClockSkew = absl::Hours(24);
constexpr char kIssuedAt[] = "issued at ";
constexpr size_t kKeyIdLength = 32;
constexpr char kRootTitle[] = "may-be-root";

using Fields = std::vector<std::pair<int, std::string>>;

Owned<BIO> Reader(absl::string_view text) {
  return Owned<BIO>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

absl::StatusOr<Owned<X509>> ParseCertificate(absl::string_view pem, absl::string_view what) {
  Owned<X509> parsed(PEM_read_bio_X509(Reader(pem).get(), nullptr, NoPassword, nullptr));
  if (!parsed) return OpenSslError(absl::StrCat(what, " is not a PEM certificate"));
  return parsed;
}

// Most of the time to parse a certificate goes into decoding its key, which is left out where
// OpenSSL has no provider. The result is only for reading fields.
absl::StatusOr<Owned<X509>> ParseFields(absl::string_view pem) {
  static OSSL_LIB_CTX* const without_providers = [] {
    OSSL_LIB_CTX* context = OSSL_LIB_CTX_new();
    OSSL_PROVIDER_load(context, "null");
    return context;
  }();
  X509* into = X509_new_ex(without_providers, nullptr);
  const bool ok = PEM_read_bio_X509(Reader(pem).get(), &into, NoPassword, nullptr) != nullptr;
  Owned<X509> parsed(into);  // Some failures free it, and leave null.
  if (!ok) return OpenSslError("it is not a PEM certificate");
  ERR_clear_error();
  return parsed;
}

absl::StatusOr<Owned<EVP_PKEY>> ParseKey(absl::string_view pem) {
  Owned<EVP_PKEY> parsed(PEM_read_bio_PrivateKey(Reader(pem).get(), nullptr, NoPassword, nullptr));
  if (!parsed) return OpenSslError("the key is not an unencrypted PEM private key");
  return parsed;
}

absl::StatusOr<Owned<EVP_PKEY>> ParsePublicKey(absl::string_view pem) {
  Owned<EVP_PKEY> parsed(PEM_read_bio_PUBKEY(Reader(pem).get(), nullptr, NoPassword, nullptr));
  std::array<char, 32> curve{};
  if (!parsed || EVP_PKEY_get_group_name(parsed.get(), curve.data(), curve.size(), nullptr) != 1 ||
      std::string(curve.data()) != SN_X9_62_prime256v1) {
    return OpenSslError("the public key is not an ECDSA P-256 key in PEM");
  }
  return parsed;
}

std::string IdOfKey(EVP_PKEY* key) {
  if (key == nullptr) return "";
  return Sha256(Written([&](BIO* sink) { return i2d_PUBKEY_bio(sink, key); }))
      .substr(0, kKeyIdLength);
}

std::string IdOfKey(const X509_PUBKEY* key) {
  return Sha256(Written([&](BIO* sink) { return i2d_X509_PUBKEY_bio(sink, key); }))
      .substr(0, kKeyIdLength);
}

std::string IdOfAuthority(const ASN1_OCTET_STRING* key_identifier) {
  if (key_identifier == nullptr) return "";
  const absl::string_view bytes(reinterpret_cast<const char*>(key_identifier->data),
                                key_identifier->length);
  return absl::BytesToHexString(bytes.substr(0, 8));
}

std::string SubjectField(X509* certificate, int field) {
  std::array<char, 256> text{};
  X509_NAME_get_text_by_NID(X509_get_subject_name(certificate), field, text.data(), text.size());
  return text.data();
}

absl::Time TimeOf(const ASN1_TIME* time) {
  tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

absl::Time IssueTimeOf(X509* certificate) {
  const absl::Time start = TimeOf(X509_get0_notBefore(certificate));
  const bool backdated = TimeOf(X509_get0_notAfter(certificate)) - start > kBackdating;
  const absl::Time implied = backdated ? start + kBackdating : start;
  const Owned<ASN1_STRING> comment(static_cast<ASN1_STRING*>(
      X509_get_ext_d2i(certificate, NID_netscape_comment, nullptr, nullptr)));
  if (!comment) return implied;
  absl::string_view text(reinterpret_cast<const char*>(comment->data), comment->length);
  int64_t seconds = 0;
  if (!absl::ConsumePrefix(&text, kIssuedAt) || !absl::SimpleAtoi(text, &seconds)) return implied;
  // A head that does not know the comment keeps it when it renews the certificate.
  return std::max(absl::FromUnixSeconds(seconds), implied);
}

// Without an issuer, the certificate is to sign itself.
absl::StatusOr<Owned<X509>> Draft(const Fields& subject, const Fields& extensions, EVP_PKEY* key,
                                  X509* issuer) {
  Owned<X509> draft(X509_new());
  bool ok = draft && X509_set_version(draft.get(), X509_VERSION_3) == 1 &&
            X509_set_pubkey(draft.get(), key) == 1;
  for (const auto& [field, value] : subject) {
    ok = ok && X509_NAME_add_entry_by_NID(X509_get_subject_name(draft.get()), field, MBSTRING_UTF8,
                                          reinterpret_cast<const unsigned char*>(value.c_str()), -1,
                                          -1, 0) == 1;
  }
  if (issuer == nullptr) issuer = draft.get();
  ok = ok && X509_set_issuer_name(draft.get(), X509_get_subject_name(issuer)) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, draft.get(), nullptr, nullptr, 0);
  for (const auto& [kind, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        ok ? X509V3_EXT_conf_nid(nullptr, &context, kind, value.c_str()) : nullptr);
    ok = extension && X509_add_ext(draft.get(), extension.get(), -1) == 1;
  }
  if (!ok) return OpenSslError("cannot make a certificate for " + Quote(subject[1].second));
  return draft;
}

// Gives the certificate a new serial number, and a life that is counted from `issued`. It is valid
// for all time before that too: a start in the future, from a clock that is ahead, would lock out
// its holder, and a start in the past protects nothing.
absl::StatusOr<std::string> Sign(X509* certificate, EVP_PKEY* issuer_key, absl::Time issued,
                                 absl::Duration lifetime) {
  const Owned<BIGNUM> serial(BN_new());
  const time_t start = absl::ToTimeT(issued);
  const Owned<ASN1_STRING> comment(
      s2i_ASN1_IA5STRING(nullptr, nullptr, absl::StrCat(kIssuedAt, start).c_str()));
  const bool ok =
      serial && comment && BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
      BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
      ASN1_TIME_set(X509_getm_notBefore(certificate), 0) != nullptr &&
      ASN1_TIME_set(X509_getm_notAfter(certificate), start + absl::ToInt64Seconds(lifetime)) !=
          nullptr &&
      X509_add1_ext_i2d(certificate, NID_netscape_comment, comment.get(), 0, X509V3_ADD_REPLACE) ==
          1 &&
      X509_sign(certificate, issuer_key, EVP_sha256()) != 0;
  if (!ok) return OpenSslError("cannot sign a certificate");
  return PemOf(certificate);
}

absl::StatusOr<std::string> SignAs(const KeyPair& authority, X509* certificate, absl::Time issued,
                                   absl::Duration lifetime) {
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> key, ParseKey(authority.key));
  ASSIGN_OR_RETURN(const std::string pem, Sign(certificate, key.get(), issued, lifetime));
  const bool of_head =
      SubjectField(certificate, NID_organizationalUnitName) == RoleName(Role::kHead);
  return of_head ? pem + authority.certificate : pem;
}

bool IsIpAddress(const std::string& host) {
  in6_addr ignored{};
  return inet_pton(AF_INET, host.c_str(), &ignored) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &ignored) == 1;
}

absl::Status CheckIssued(X509* ca, X509* certificate) {
  if (X509_verify(certificate, X509_get0_pubkey(ca)) == 1) return absl::OkStatus();
  ERR_clear_error();
  return Invalid("the certificate was issued by another CA");
}

}  // namespace

std::string NodeServerName(absl::string_view node) {
  return absl::StrCat(node, ".node.allstop.internal");
}

absl::StatusOr<std::string> CreateKey() {
  const Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  if (!key) return OpenSslError("cannot make a key");
  return Written([&](BIO* sink) {
    return PEM_write_bio_PrivateKey(sink, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

absl::StatusOr<std::string> PublicKeyOf(absl::string_view key) {
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> parsed, ParseKey(key));
  return Written([&](BIO* sink) { return PEM_write_bio_PUBKEY(sink, parsed.get()); });
}

absl::StatusOr<std::string> KeyIdOf(absl::string_view public_key) {
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> parsed, ParsePublicKey(public_key));
  return IdOfKey(parsed.get());
}

absl::StatusOr<KeyPair> CreateAuthority() {
  KeyPair authority;
  ASSIGN_OR_RETURN(authority.key, CreateKey());
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> key, ParseKey(authority.key));
  ASSIGN_OR_RETURN(const Owned<X509> draft,
                   Draft({{NID_organizationalUnitName, "authority"},
                          {NID_commonName, "Allstop CA " + RandomHex(4)}},
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign,cRLSign"},
                          {NID_subject_key_identifier, "hash"}},
                         key.get(), nullptr));
  ASSIGN_OR_RETURN(authority.certificate,
                   Sign(draft.get(), key.get(), Now().wall, kAuthorityLifetime));
  return authority;
}

absl::StatusOr<std::string> IssueCertificate(const KeyPair& authority, const Identity& identity,
                                             absl::string_view public_key, absl::Duration lifetime,
                                             const std::vector<std::string>& hosts) {
  ASSIGN_OR_RETURN(const Owned<X509> issuer, ParseCertificate(authority.certificate, "the CA"));
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> key, ParsePublicKey(public_key));

  std::vector<std::string> names = hosts;
  if (identity.role == Role::kHead) names.emplace_back(kHeadServerName);
  if (identity.role == Role::kNode) {
    names.insert(names.end(), {NodeServerName(identity.name), kAnyAgentServerName});
  }
  for (std::string& name : names) name.insert(0, IsIpAddress(name) ? "IP:" : "DNS:");

  Fields subject = {{NID_organizationalUnitName, RoleName(identity.role)},
                    {NID_commonName, identity.name}};
  if (identity.allow_root) subject.emplace_back(NID_title, kRootTitle);
  Fields extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                       {NID_key_usage, "critical,digitalSignature"},
                       {NID_ext_key_usage, names.empty() ? "clientAuth" : "clientAuth,serverAuth"},
                       {NID_authority_key_identifier, "keyid"}};
  if (!names.empty()) extensions.emplace_back(NID_subject_alt_name, absl::StrJoin(names, ","));
  ASSIGN_OR_RETURN(const Owned<X509> draft, Draft(subject, extensions, key.get(), issuer.get()));
  return SignAs(authority, draft.get(), Now().wall, lifetime);
}

absl::StatusOr<std::string> ReissueCertificate(const KeyPair& authority,
                                               absl::string_view certificate,
                                               absl::Duration lifetime) {
  ASSIGN_OR_RETURN(const Owned<X509> issuer, ParseCertificate(authority.certificate, "the CA"));
  ASSIGN_OR_RETURN(const Owned<X509> old, ParseCertificate(certificate, "it"));
  RETURN_IF_ERROR(CheckIssued(issuer.get(), old.get()));
  return MoveCertificate(authority, certificate, lifetime);
}

absl::StatusOr<std::string> MoveCertificate(const KeyPair& authority, absl::string_view certificate,
                                            absl::Duration lifetime) {
  ASSIGN_OR_RETURN(const Owned<X509> issuer, ParseCertificate(authority.certificate, "the CA"));
  ASSIGN_OR_RETURN(const Owned<X509> old, ParseCertificate(certificate, "it"));
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer.get(), old.get(), nullptr, nullptr, 0);
  const Owned<X509_EXTENSION> earlier(
      X509_delete_ext(old.get(), X509_get_ext_by_NID(old.get(), NID_authority_key_identifier, -1)));
  const Owned<X509_EXTENSION> identifier(
      X509V3_EXT_conf_nid(nullptr, &context, NID_authority_key_identifier, "keyid"));
  if (!identifier || X509_add_ext(old.get(), identifier.get(), -1) != 1 ||
      X509_set_issuer_name(old.get(), X509_get_subject_name(issuer.get())) != 1) {
    return OpenSslError("cannot name the certificate's CA");
  }
  // A clock that is behind must not trade a good certificate for one that has expired.
  return SignAs(authority, old.get(), std::max(Now().wall, IssueTimeOf(old.get())), lifetime);
}

std::vector<std::string> SplitCertificates(absl::string_view certificates) {
  const Owned<BIO> reader = Reader(certificates);
  std::vector<std::string> each;
  while (const Owned<X509> one{PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)}) {
    each.push_back(PemOf(one.get()));
  }
  ERR_clear_error();
  return each;
}

std::vector<std::string> AuthorityIdsOf(absl::string_view authorities) {
  std::vector<std::string> ids = SplitCertificates(authorities);
  for (std::string& id : ids) {
    id = IdOfAuthority(X509_get0_subject_key_id(ParseCertificate(id, "it").value().get()));
  }
  return ids;
}

absl::StatusOr<Identity> IdentityOf(absl::string_view certificate) {
  ASSIGN_OR_RETURN(const Owned<X509> parsed, ParseFields(certificate));
  const Owned<AUTHORITY_KEYID> issuer(static_cast<AUTHORITY_KEYID*>(
      X509_get_ext_d2i(parsed.get(), NID_authority_key_identifier, nullptr, nullptr)));
  const std::string unit = SubjectField(parsed.get(), NID_organizationalUnitName);
  const std::optional<Role> role = ParseRole(unit);
  if (!role) return Invalid("the certificate has the unknown role ", Quote(unit));
  const absl::Time expiry = TimeOf(X509_get0_notAfter(parsed.get()));
  return Identity{.role = *role,
                  .name = Printable(SubjectField(parsed.get(), NID_commonName)),
                  .allow_root = SubjectField(parsed.get(), NID_title) == kRootTitle,
                  .key_id = IdOfKey(X509_get_X509_PUBKEY(parsed.get())),
                  .authority_id = IdOfAuthority(issuer ? issuer->keyid : nullptr),
                  .expiry = expiry,
                  .lifetime = expiry - IssueTimeOf(parsed.get())};
}

absl::StatusOr<absl::Time> ExpiryOf(absl::string_view certificate) {
  ASSIGN_OR_RETURN(const Owned<X509> parsed, ParseCertificate(certificate, "it"));
  return TimeOf(X509_get0_notAfter(parsed.get()));
}

bool MayBeDue(const Identity& identity, absl::Time now) {
  return now >= identity.renew_at() || now < identity.expiry - identity.lifetime - kClockSkew;
}

absl::Status CheckMaterial(const TlsMaterial& material) {
  ASSIGN_OR_RETURN(const Owned<X509> ca, ParseCertificate(material.ca, "its CA"));
  ASSIGN_OR_RETURN(const Owned<X509> certificate, ParseCertificate(material.certificate, "it"));
  ASSIGN_OR_RETURN(const Owned<EVP_PKEY> key, ParseKey(material.key));
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return OpenSslError("the key belongs to another certificate");
  }
  if (const absl::Status status = CheckIssued(ca.get(), certificate.get()); !status.ok()) {
    const auto has_issued = [&](const std::string& other) {
      return CheckIssued(ParseCertificate(other, "it").value().get(), certificate.get()).ok();
    };
    if (std::ranges::none_of(SplitCertificates(material.ca), has_issued)) return status;
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    return Invalid(
        "the certificate has expired, if this machine's clock is right; a new token gives another");
  }
  if (X509_cmp_current_time(X509_get0_notBefore(certificate.get())) > 0) {
    return Invalid("the certificate is not valid yet; check this machine's clock");
  }
  return absl::OkStatus();
}

std::string PinOf(absl::string_view certificate) {
  const absl::StatusOr<Owned<X509>> parsed = ParseCertificate(certificate, "it");
  if (!parsed.ok()) return "";
  return Sha256(Written([&](BIO* sink) { return i2d_X509_bio(sink, parsed->get()); }));
}

std::string Sha256(absl::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

}  // namespace allstop
