#include "cli/commands/etcd_options.h"

#include "absl/strings/str_split.h"
#include "common/config/config.h"
#include "common/os/files.h"
#include "common/store/etcd_settings.h"

namespace allstop::cli {

absl::StatusOr<std::string> EtcdOptions::Table(size_t heads, const std::string& prefix) const {
  if (urls.empty()) {
    if (heads > 1) return Invalid("several heads need --etcd, for the store that they share");
    if (!(ca + certificate + key).empty()) return Invalid("certificates for etcd need --etcd");
    return "";
  }
  if (urls.starts_with("https") && ca.empty()) return Invalid("an https URL needs --etcd-ca");
  if (certificate.empty() != key.empty()) return Invalid("--etcd-cert and --etcd-key go together");
  std::string table = absl::StrCat("\n[etcd]\nendpoints = ", TomlStrings(absl::StrSplit(urls, ',')),
                                   "\nprefix = ", TomlString(prefix), "\n");
  for (const auto& [name, path] : {std::pair("ca", ca), {"cert", certificate}, {"key", key}}) {
    if (!path.empty()) absl::StrAppend(&table, name, " = ", TomlString(AbsolutePath(path)), "\n");
  }

  ASSIGN_OR_RETURN(const Config file, Config::Parse(table, "--etcd"));
  const etcd::Settings settings = etcd::Settings::Read(file.Table("etcd"));
  if (const absl::Status status = file.Finish(); !status.ok()) {
    // The line and the key mean nothing to someone who has given a flag.
    const std::vector<std::string> pieces =
        absl::StrSplit(status.message(), absl::MaxSplits(": ", 2));
    return Invalid("--etcd: ", pieces.back());
  }
  RETURN_IF_ERROR(settings.LoadTls().status());
  return table;
}

}  // namespace allstop::cli
