#include "common/tls/identity.h"

#include "common/config/config.h"
#include "common/os/files.h"
#include "common/os/input_file.h"

namespace allstop {

TlsFiles TlsFiles::Read(const Config& file) {
  const Config table = file.Require("tls").Table("tls");
  return {table.Require("ca").Path("ca"), table.Require("cert").Path("cert"),
          table.Require("key").Path("key")};
}

absl::StatusOr<TlsMaterial> TlsFiles::Load() const {
  TlsMaterial material;
  ASSIGN_OR_RETURN(material.ca, ReadInputFile(ca));
  ASSIGN_OR_RETURN(material.certificate, ReadInputFile(certificate));
  ASSIGN_OR_RETURN(material.key, ReadInputFile(key));
  RETURN_IF_ERROR(Annotate(CheckMaterial(material), certificate));
  return material;
}

absl::StatusOr<TlsMaterial> TlsFiles::LoadAs(Role role, const std::string& name) const {
  ASSIGN_OR_RETURN(TlsMaterial material, Load());
  ASSIGN_OR_RETURN(const Identity identity, IdentityOf(material.certificate));
  if (identity.role == role && (name.empty() || identity.name == name)) return material;
  return Invalid(certificate, " is for the ", RoleName(identity.role), " ", identity.name,
                 ", not for the ", RoleName(role), name.empty() ? "" : " ", name);
}

absl::Status TlsFiles::Renew(const std::string& renewed, const std::string& authorities) const {
  TlsMaterial material{.ca = authorities, .certificate = renewed};
  ASSIGN_OR_RETURN(const std::string trusted, ReadInputFile(ca));
  if (authorities.empty()) material.ca = trusted;
  ASSIGN_OR_RETURN(material.key, ReadInputFile(key));
  RETURN_IF_ERROR(CheckMaterial(material));
  if (SplitCertificates(material.ca) != SplitCertificates(trusted)) {
    RETURN_IF_ERROR(ReplaceFile(ca, material.ca, 0644));
  }
  return ReplaceFile(certificate, renewed, 0644);
}

}  // namespace allstop
