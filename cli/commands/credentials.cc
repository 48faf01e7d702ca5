#include "cli/commands/credentials.h"

#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"

namespace allstop::cli {

absl::StatusOr<KeyPair> ReadKeyPair(const std::string& directory) {
  KeyPair pair;
  ASSIGN_OR_RETURN(pair.certificate, ReadInputFile(directory + "/cert.pem"));
  ASSIGN_OR_RETURN(pair.key, ReadInputFile(directory + "/key.pem"));
  RETURN_IF_ERROR(Annotate(ExpiryOf(pair.certificate).status(), directory + "/cert.pem"));
  return pair;
}

absl::Status WriteKeyPair(const std::string& directory, const KeyPair& pair) {
  RETURN_IF_ERROR(MakeDirectories(directory, 0700));
  RETURN_IF_ERROR(ReplaceFile(directory + "/key.pem", pair.key, 0600));
  return ReplaceFile(directory + "/cert.pem", pair.certificate, 0644);
}

absl::StatusOr<Authority> Authority::Open(const std::string& directory) {
  const std::string home = directory + "/ca";
  KeyPair keys;
  if (Exists(home + "/cert.pem") || Exists(home + "/key.pem")) {
    ASSIGN_OR_RETURN(keys, ReadKeyPair(home));
  } else {
    ASSIGN_OR_RETURN(keys, CreateAuthority());
    RETURN_IF_ERROR(WriteKeyPair(home, keys));
  }
  return Authority(std::move(keys));
}

absl::Status Authority::Equip(const std::string& directory, const Identity& identity,
                              const std::vector<std::string>& hosts) const {
  if (const auto old = ReadInputFile(directory + "/cert.pem"); !absl::IsNotFound(old.status())) {
    RETURN_IF_ERROR(old.status());
    ASSIGN_OR_RETURN(const Identity known, IdentityOf(*old));
    // One of a CA that is replacing this one is for the head to renew.
    if (!MayBeDue(known, Now().wall) ||
        known.authority_id != AuthorityIdsOf(keys_.certificate)[0]) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string renewed, ReissueCertificate(keys_, *old, kUsualLifetime));
    return ReplaceFile(directory + "/cert.pem", renewed, 0644);
  }
  KeyPair pair;
  ASSIGN_OR_RETURN(pair.key, CreateKey());
  ASSIGN_OR_RETURN(pair.certificate, IssueCertificate(keys_, identity, *PublicKeyOf(pair.key),
                                                      kUsualLifetime, hosts));
  RETURN_IF_ERROR(MakeDirectories(directory, 0755));
  RETURN_IF_ERROR(WriteIfMissing(directory + "/ca.pem", keys_.certificate));
  return WriteKeyPair(directory, pair);
}

std::string TlsTable(const std::string& prefix) {
  return absl::StrCat("\n[tls]\nca = \"", prefix, "ca.pem\"\ncert = \"", prefix,
                      "cert.pem\"\nkey = \"", prefix, "key.pem\"\n");
}

absl::Status WriteIfMissing(const std::string& path, const std::string& content, mode_t mode) {
  return Exists(path) ? absl::OkStatus() : ReplaceFile(path, content, mode);
}

}  // namespace allstop::cli
