#include "head/config/authority.h"

#include "absl/strings/str_replace.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/log.h"
#include "common/os/system.h"

namespace allstop::head {
namespace {

absl::StatusOr<KeyPair> PairAmong(const std::string& trusted, const std::string& key_path) {
  ASSIGN_OR_RETURN(const std::string key, ReadInputFile(key_path));
  for (const std::string& certificate : SplitCertificates(trusted)) {
    if (CheckMaterial({certificate, certificate, key}).ok()) return KeyPair{certificate, key};
  }
  return Annotate(CheckMaterial({trusted, trusted, key}), key_path);
}

}  // namespace

Authority::Authority(const Config& table)
    : key_path_(table.Require("key").Path("key")),
      token_directory_(DirectoryOf(key_path_) + "/tokens"),
      revocation_directory_(DirectoryOf(key_path_) + "/revoked"),
      listen_(table.HostPort("listen", "0.0.0.0:7422")),
      lifetime_(table.Duration("certificate_lifetime", kUsualLifetime)) {
  if (lifetime_ < absl::Seconds(5) || lifetime_ > absl::Hours(24 * 3650)) {
    table.Check("certificate_lifetime", Invalid("it must be from 5s to 3650d"));
  }
}

absl::Status Authority::Open(const TlsFiles& tls) {
  ASSIGN_OR_RETURN(const std::string trusted, ReadInputFile(tls.ca));
  ASSIGN_OR_RETURN(keys_, PairAmong(trusted, key_path_));
  const std::string next = DirectoryOf(key_path_) + "/next";
  if (!Exists(next + "/cert.pem")) return absl::OkStatus();
  const absl::StatusOr<KeyPair> pair = PairAmong(trusted, next + "/key.pem");
  if (!pair.ok()) {
    return Refused(pair.status().message(), "; run `allstop certificate replace-ca` here too");
  }
  if (pair->certificate != keys_.certificate) next_ = *pair;
  return absl::OkStatus();
}

absl::StatusOr<std::string> Authority::Reissue(const std::string& certificate) const {
  absl::StatusOr<std::string> renewed = ReissueCertificate(issuer(), certificate, lifetime_);
  if (renewed.ok() || next_.key.empty()) return renewed;
  RETURN_IF_ERROR(ReissueCertificate(keys_, certificate, lifetime_).status());
  return MoveCertificate(next_, certificate, lifetime_);
}

void Authority::RenewIfDue(const TlsFiles& tls, absl::Time passed) const {
  const auto renew = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::string old, ReadInputFile(tls.certificate));
    ASSIGN_OR_RETURN(const Identity identity, IdentityOf(old));
    const bool due = passed >= identity.renew_at() || identity.lifetime > lifetime_ ||
                     Now().wall >= identity.expiry - identity.lifetime / 5 || !tls.Load().ok();
    if (!due) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string renewed, ReissueCertificate(keys_, old, lifetime_));
    return tls.Renew(renewed);
  };
  if (const absl::Status status = renew(); !status.ok()) {
    LogError("cannot renew the head's certificate: ", status.message());
  }
}

std::vector<std::string> Authority::ListTokens() const {
  return ListDirectory(token_directory_).value_or(std::vector<std::string>());
}

std::vector<wire::TokenRecord> Authority::ReadTokens() const {
  std::vector<wire::TokenRecord> records;
  for (const std::string& name : ListTokens()) {
    const std::string path = absl::StrCat(token_directory_, "/", name);
    wire::TokenRecord record;
    if (!record.ParseFromString(ReadInputFile(path).value_or("")) || record.token().id() != name) {
      LogWarning(path, " is not a token");
    } else {
      records.push_back(std::move(record));
    }
  }
  return records;
}

absl::Status Authority::RemoveToken(const std::string& id) const {
  const std::string path = absl::StrCat(token_directory_, "/", id);
  if (!Exists(path)) return absl::OkStatus();
  const auto remove = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Fd directory, allstop::Open(token_directory_, O_RDONLY | O_DIRECTORY));
    const bool removed = unlink(path.c_str()) == 0 || errno == ENOENT;
    return removed && fsync(directory.get()) == 0 ? absl::OkStatus() : ErrnoError("remove " + path);
  };
  absl::Status status = remove();
  if (!status.ok()) LogError(status.message());
  return status;
}

absl::Status Authority::SaveRevocations(const wire::KeyRecord& keys) const {
  RETURN_IF_ERROR(MakeDirectories(revocation_directory_));
  const std::string name = absl::StrReplaceAll(keys.holder(), {{"/", "-"}});
  return ReplaceFile(absl::StrCat(revocation_directory_, "/", name), keys.SerializeAsString());
}

std::vector<wire::KeyRecord> Authority::ReadRevocations() const {
  std::vector<wire::KeyRecord> records;
  for (const auto& name :
       ListDirectory(revocation_directory_).value_or(std::vector<std::string>())) {
    const std::string path = absl::StrCat(revocation_directory_, "/", name);
    wire::KeyRecord keys;
    if (keys.ParseFromString(ReadInputFile(path).value_or("")) && !keys.holder().empty()) {
      records.push_back(std::move(keys));
    } else {
      LogWarning(path, " is not a record of revoked keys");
    }
  }
  return records;
}

}  // namespace allstop::head
