#include "common/store/etcd_settings.h"

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/names.h"
#include "common/os/input_file.h"

namespace allstop::etcd {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == 127;
  return host == "localhost" || host == "[::1]";
}

absl::StatusOr<std::string> ParseEndpoint(const std::string& url, bool secure) {
  absl::string_view rest = absl::StripSuffix(url, "/");
  if (!absl::ConsumePrefix(&rest, secure ? "https://" : "http://")) {
    return Invalid(Quote(url), " is not like https://host:2379; all need the same scheme");
  }
  ASSIGN_OR_RETURN(const Address address, Address::Parse(rest));
  if (!secure && !IsLoopback(address.host)) {
    return Invalid(Quote(url), " needs https: whoever can write to the store can run any command");
  }
  return address.ToString();
}

// gRPC takes an empty CA to mean the system's.
absl::StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return "";
  ASSIGN_OR_RETURN(std::string text, ReadInputFile(path));
  if (!absl::StrContains(text, "-----BEGIN ")) return Invalid(path, " is not a PEM file");
  return text;
}

}  // namespace

Settings Settings::Read(const Config& table) {
  Settings settings;
  const std::vector<std::string> urls = table.Require("endpoints").Strings("endpoints");
  if (table.Has("endpoints") && urls.empty()) {
    table.Check("endpoints", Invalid("the list is empty"));
  }
  const bool secure = !urls.empty() && absl::StartsWith(urls[0], "https://");
  for (const std::string& url : urls) {
    const absl::StatusOr<std::string> endpoint = ParseEndpoint(url, secure);
    table.Check("endpoints", endpoint.status());
    if (endpoint.ok()) settings.endpoints.push_back(*endpoint);
  }

  const TlsFiles files{table.Path("ca"), table.Path("cert"), table.Path("key")};
  if (!files.certificate.empty()) table.Require("key");
  if (!files.key.empty()) table.Require("cert");
  if (secure) {
    table.Require("ca");
    settings.tls = files;
  } else if (!urls.empty() && !(files.ca + files.certificate).empty()) {
    table.Check("endpoints", Invalid("certificates are given, so these have to be https"));
  }

  settings.prefix = table.String("prefix", settings.prefix);
  if (!settings.prefix.ends_with('/')) settings.prefix += '/';
  const absl::Duration lease = table.Duration("leader_lease", settings.leader_lease);
  if (lease < absl::Seconds(2) || lease > absl::Minutes(10) ||
      lease != absl::Floor(lease, absl::Seconds(1))) {
    table.Check("leader_lease", Invalid("it must be whole seconds, from 2s to 10m"));
  }
  settings.leader_lease = lease;
  return settings;
}

absl::StatusOr<TlsMaterial> Settings::LoadTls() const {
  TlsMaterial material;
  if (!tls) return material;
  ASSIGN_OR_RETURN(material.ca, ReadPem(tls->ca));
  ASSIGN_OR_RETURN(material.certificate, ReadPem(tls->certificate));
  ASSIGN_OR_RETURN(material.key, ReadPem(tls->key));
  return material;
}

}  // namespace allstop::etcd
