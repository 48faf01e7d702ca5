#include "cli/client/client_config.h"

#include <unistd.h>

#include <cerrno>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr char kSystemDirectory[] = "/etc/allstop";

std::string UserDirectory(const char* variable, const char* below_home) {
  const std::string base = GetEnv(variable);
  if (!base.empty()) return base + "/allstop";
  return GetEnv("HOME").empty() ? "" : absl::StrCat(GetEnv("HOME"), "/", below_home, "/allstop");
}

absl::StatusOr<std::string> Locate(const std::string& given) {
  if (!given.empty()) return given;
  if (std::string path = GetEnv("ALLSTOP_CONFIG"); !path.empty()) return path;
  for (const std::string& directory : {UserConfigDirectory(), std::string(kSystemDirectory)}) {
    if (!directory.empty() && Exists(directory + "/client.toml")) return directory + "/client.toml";
  }
  return Refused(
      "no config file; run `allstop login`, or set ALLSTOP_CONFIG to the client.toml that ",
      "`allstop local up` or `allstop init` wrote");
}

v1::NodeSet ReadNodeSet(const Config& table, const power::Providers& providers) {
  v1::NodeSet set;
  set.set_provider(table.Require("provider").String("provider"));
  if (table.Has("provider") && !providers.contains(set.provider())) {
    table.Check("provider", Invalid("the file has no [providers.", Printable(set.provider()), "]"));
  }
  const auto members = ParseMembers(table.Require("nodes").Strings("nodes"));
  table.Check("nodes", members.status());
  if (members.ok()) *set.mutable_members() = *members;
  const std::string action = table.Choice("fallback", {"kill-jobs", "stop", "terminate", "reboot"});
  if (action == "stop") set.mutable_policy()->set_action(v1::FallbackPolicy::STOP);
  if (action == "terminate") set.mutable_policy()->set_action(v1::FallbackPolicy::TERMINATE);
  return set;
}

}  // namespace

std::string UserConfigDirectory() { return UserDirectory("XDG_CONFIG_HOME", ".config"); }

bool ClientConfig::IsAvailable(const std::string& path) {
  const absl::StatusOr<std::string> located = Locate(path);
  if (!located.ok()) return false;
  if (!path.empty() || !GetEnv("ALLSTOP_CONFIG").empty() ||
      DirectoryOf(*located) != kSystemDirectory)
    return true;
  const auto is_closed = [](const std::string& file) {
    return access(file.c_str(), R_OK) != 0 && errno == EACCES;
  };
  const absl::StatusOr<ClientConfig> config = Load(*located);
  return !is_closed(config.ok() ? config->tls.key : *located);
}

absl::StatusOr<ClientConfig> ClientConfig::Load(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string located, Locate(path));
  ASSIGN_OR_RETURN(const Config file, Config::Load(located));
  ClientConfig config;
  config.heads = file.Require("head").HostPorts("head");
  for (const std::string& text : file.Strings("agents")) {
    const absl::StatusOr<Address> address = Address::Parse(text);
    file.Check("agents", address.status());
    if (address.ok()) config.agents.push_back(address->ToString());
  }
  config.cache_dir = file.Path("cache_dir", UserDirectory("XDG_CACHE_HOME", ".cache"));
  config.tls = TlsFiles::Read(file);
  config.providers = power::ReadProviders(file);
  const Config sets = file.Table("node_sets");
  for (const std::string& name : sets.Keys()) {
    config.node_sets[name] = ReadNodeSet(sets.Table(name), config.providers);
  }
  RETURN_IF_ERROR(file.Finish());
  return config;
}

absl::StatusOr<Repeated<v1::Member>> ParseMembers(const std::vector<std::string>& words) {
  Repeated<v1::Member> members;
  for (const std::string& word : words) {
    std::vector<std::string> sides = absl::StrSplit(word, absl::MaxSplits('=', 1));
    for (std::string& side : sides) absl::StripAsciiWhitespace(&side);
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(sides[0]));
    if (sides.size() == 2) {
      if (absl::StrContains(sides[1], ','))
        return Invalid(Quote(word), " has a comma; give each NODE=INSTANCE separately");
      RETURN_IF_ERROR(CheckInstanceId(sides[1]));
      if (names.size() > 1) return Invalid(Quote(word), " gives one instance id to several nodes");
    }
    for (const std::string& name : names) {
      v1::Member& member = *members.Add();
      member.set_name(name);
      if (sides.size() == 2) member.set_instance_id(sides[1]);
    }
  }
  return members;
}

}  // namespace allstop::cli
