#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "cli/client/client_config.h"
#include "cli/client/session.h"
#include "cli/commands/credentials.h"
#include "cli/commands/setup.h"
#include "cli/output/terminal.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/config/config.h"
#include "common/model/join_token.h"
#include "common/model/policy.h"
#include "common/model/principal.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/store/etcd_settings.h"

namespace allstop::cli {
namespace {

constexpr char kHeadConfig[] = R"(listen = $0
state_dir = $1
$2
[authority]
key = "../ca/key.pem"
listen = $3

# To power nodes off outside the clouds, define a provider here and give it to
# `allstop init --provider`. With `addresses`, it can confirm which instance a joining machine is.
# [providers.example]
# type = "command"
# off = ["/usr/local/bin/node-power", "{action}", "{instance}"]
# status = ["/usr/local/bin/node-power", "status", "{instance}"]
# addresses = ["/usr/local/bin/node-power", "addresses", "{instance}"]
)";

bool DefinesSet(const InitOptions& options) {
  return !options.provider.empty() || options.policy.ByteSizeLong() > 0;
}

// A process can open only one.
absl::StatusOr<Session*> AdminSession(const std::string& directory) {
  static const auto& session = *new auto(Session::Open(directory + "/client.toml"));
  return session;
}

// The addresses given, or those of an earlier run, or this machine's name.
absl::StatusOr<std::vector<Address>> HeadAddresses(const InitOptions& options,
                                                   const std::string& client_path) {
  ASSIGN_OR_RETURN(std::vector<Address> heads,
                   ParseHeads(options.heads.empty() ? HostName() : options.heads, kUsualHeadPort));
  if (std::ranges::any_of(heads, &Address::IsWildcard)) {
    return Invalid("--head needs an address that other machines can reach");
  }
  if (!Exists(client_path)) return heads;
  ASSIGN_OR_RETURN(const ClientConfig earlier, ClientConfig::Load(client_path));
  const std::string named = absl::StrJoin(earlier.heads, ",");
  if (options.heads.empty() || earlier.heads == WithPort(heads, heads[0].port)) {
    return ParseHeads(named, kUsualHeadPort);
  }
  return Refused(client_path, " already names the head ", named,
                 "; if the head has moved, change it there");
}

absl::Status WriteFiles(const Authority& authority, const std::string& directory,
                        const std::string& state_directory, const std::vector<Address>& heads,
                        const std::string& etcd_table) {
  std::vector<std::string> bare_hosts;
  bare_hosts.reserve(heads.size());
  for (const Address& one : heads) {
    bare_hosts.push_back(absl::StrReplaceAll(one.host, {{"[", ""}, {"]", ""}}));
  }
  const Address& head = heads[0];
  const std::string anywhere = bare_hosts[0] == head.host ? "0.0.0.0" : "[::]";
  const int enrollment_port = head.port + kUsualEnrollmentPort - kUsualHeadPort;
  RETURN_IF_ERROR(authority.Equip(directory + "/head", {Role::kHead, "head"}, bare_hosts));
  RETURN_IF_ERROR(WriteIfMissing(
      directory + "/head/head.toml",
      absl::Substitute(kHeadConfig, TomlString(Address{anywhere, head.port}.ToString()),
                       TomlString(AbsolutePath(state_directory) + "/head"), TlsTable() + etcd_table,
                       TomlString(Address{anywhere, enrollment_port}.ToString()))));
  RETURN_IF_ERROR(authority.Equip(directory + "/admin", {Role::kAdmin, "admin"}));
  return WriteIfMissing(
      directory + "/client.toml",
      absl::StrCat("head = ", HeadValue(WithPort(heads, head.port)), "\n", TlsTable("admin/")));
}

// For the line that workers run. Unless the command names the set's provider, only the head knows
// it. Without an answer, a head with one cloud has that.
std::string CloudOfSet(const InitOptions& options, const std::string& directory,
                       const Config& head) {
  const Config providers = head.Table("providers");
  const auto cloud_of = [&](const std::string& provider) {
    const std::string type = ChoiceName(providers.Table(provider).String("type"));
    return power::IsCloud(type) ? type : "";
  };
  if (!options.provider.empty()) return cloud_of(options.provider);
  std::set<std::string> clouds;
  for (const std::string& provider : providers.Keys()) clouds.insert(cloud_of(provider));
  clouds.erase("");
  if (clouds.empty()) return "";
  if (const absl::StatusOr<Session*> session = AdminSession(directory); session.ok()) {
    v1::GetNodeSetRequest request;
    request.set_name(options.node_set);
    const auto set = (*session)->Call<v1::GetNodeSetResponse>(request, absl::Seconds(5));
    if (set.ok()) return cloud_of(set->node_set().provider());
    if (absl::IsNotFound(set.status())) return "";
  }
  return clouds.size() == 1 ? *clouds.begin() : "";
}

// The head need not be running. It finds the token beside the CA's key.
absl::StatusOr<v1::CreateTokenResponse> LeaveToken(const Authority& authority,
                                                   const std::string& directory,
                                                   const InitOptions& options) {
  wire::TokenRecord record;
  v1::Token& token = *record.mutable_token();
  if (options.admin.empty()) {
    token.mutable_principal()->set_role(v1::Principal::NODE);
    token.set_node_set(options.node_set);
    token.set_reusable(true);
    record.set_makes_set(true);
    record.set_provider(options.provider);
    *record.mutable_policy() = options.policy;
  } else {
    token.mutable_principal()->set_role(v1::Principal::ADMIN);
    token.mutable_principal()->set_name(options.admin);
  }
  *token.mutable_expire_time() = ToProto(Now().wall + options.ttl);
  token.set_creator("init");
  const JoinToken text{authority.pin(), RandomHex(JoinToken::kSecretLength / 2)};
  SetDigest(record, Sha256(text.secret));
  RETURN_IF_ERROR(MakeDirectories(directory + "/ca/tokens"));
  RETURN_IF_ERROR(ReplaceFile(directory + "/ca/tokens/" + token.id(), record.SerializeAsString()));

  ASSIGN_OR_RETURN(const Config file, Config::Load(directory + "/head/head.toml"));
  ASSIGN_OR_RETURN(const Address listen, ParseHost(file.Table("authority").String("listen", "any"),
                                                   kUsualEnrollmentPort));
  v1::CreateTokenResponse response;
  *response.mutable_token() = token;
  response.set_text(text.ToString());
  response.set_enrollment_port(listen.port);
  if (options.admin.empty()) response.set_cloud(CloudOfSet(options, directory, file));
  return response;
}

absl::Status CheckProviderHasKeys(const InitOptions& options, const Config& head,
                                  const std::string& path) {
  const Config table = head.Table("providers").Table(options.provider);
  for (const auto& [key, value] : options.provider_keys) {
    const bool is_boolean = value == "true" || value == "false";
    if (table.Has(key) && (is_boolean ? table.Boolean(key, false) == (value == "true")
                                      : table.String(key) == value)) {
      continue;
    }
    return Refused("the provider ", options.provider, " is defined already, without that ",
                   Printable(key), "; change it in ", path, ", and run this again");
  }
  return absl::OkStatus();
}

// The table that the head's config file needs for the set's provider. Empty if it needs none.
absl::StatusOr<std::string> MissingProviderTable(const InitOptions& options,
                                                 const std::string& config) {
  RETURN_IF_ERROR(CheckFallbackPolicy(Override(DefaultFallbackPolicy(), options.policy)));
  if (!options.admin.empty() && DefinesSet(options)) {
    return Invalid("--admin does not go with a fallback or a provider");
  }
  if (options.provider.empty()) {
    if (!options.provider_keys.empty()) return Invalid("--provider-option needs --provider");
    return "";
  }
  if (options.policy.action() == v1::FallbackPolicy::ACTION_UNSPECIFIED) {
    return Invalid("--provider needs --fallback: kill-jobs, stop, terminate or reboot");
  }
  if (Exists(config)) {
    ASSIGN_OR_RETURN(const Config file, Config::Load(config));
    if (file.Table("providers").Has(options.provider)) {
      RETURN_IF_ERROR(CheckProviderHasKeys(options, file, config));
      return "";
    }
  }
  if (!power::IsCloud(options.provider)) {
    return Invalid("the provider ", Quote(options.provider),
                   " is not aws, gcp or azure; define it in ", config,
                   " after a first `allstop init` without it");
  }
  return HeadProviderTable({options.provider, options.metadata_url}, options.provider_keys);
}

// A head that has run before may have the set already, which a token would leave as it is.
absl::Status DefineSetAtHead(const InitOptions& options, const std::string& directory) {
  ASSIGN_OR_RETURN(Session * session, AdminSession(directory));
  v1::UpdateNodeSetRequest update;
  update.set_name(options.node_set);
  if (!options.provider.empty()) update.set_provider(options.provider);
  *update.mutable_policy() = options.policy;
  absl::Status status = session->Call<v1::UpdateNodeSetResponse>(update).status();
  if (absl::IsNotFound(status)) {
    v1::CreateNodeSetRequest create;
    create.mutable_node_set()->set_name(options.node_set);
    create.mutable_node_set()->set_provider(options.provider);
    *create.mutable_node_set()->mutable_policy() = options.policy;
    status = session->Call<v1::CreateNodeSetResponse>(create).status();
    if (status.ok()) Note("made the new set ", options.node_set);
  }
  if (!rpc::IsUnreachable(status) && !absl::IsInvalidArgument(status)) return status;
  return Refused("cannot define the set ", options.node_set, ": ", status.message(),
                 "; run this again once the head is running with its present config file");
}

}  // namespace

Result Init(const InitOptions& options, bool json) {
  RETURN_IF_ERROR(CheckNodeSetName(options.node_set));
  if (!options.admin.empty()) RETURN_IF_ERROR(CheckNodeName(options.admin));
  RETURN_IF_ERROR(
      CheckDuration(ToProto(options.ttl), "ttl", absl::Seconds(1), absl::Hours(24 * 365)).status());
  const std::string directory = AbsolutePath(options.directory);
  ASSIGN_OR_RETURN(const std::vector<Address> heads,
                   HeadAddresses(options, directory + "/client.toml"));
  const std::string config = directory + "/head/head.toml";
  const bool first = !Exists(config);
  if (first && heads[0].port > 65533)
    return Invalid("the head needs the port two above its own too");
  if (!first && !options.etcd.urls.empty()) {
    return Refused(config,
                   " exists; to move its head to etcd, add [etcd] there and see `allstop restore`");
  }
  ASSIGN_OR_RETURN(const std::string etcd_table,
                   options.etcd.Table(first ? heads.size() : 1, etcd::Settings().prefix));
  ASSIGN_OR_RETURN(const std::string provider_table, MissingProviderTable(options, config));
  ASSIGN_OR_RETURN(const Authority authority, Authority::Open(directory));
  RETURN_IF_ERROR(WriteFiles(authority, directory, options.state_directory, heads, etcd_table));
  if (!provider_table.empty()) RETURN_IF_ERROR(AppendToConfig(config, provider_table));
  // The head reads its providers only when it starts.
  if (!first && !options.provider.empty()) {
    RETURN_IF_ERROR(StartService("head", config, options.no_start));
  }
  if (!first && DefinesSet(options)) RETURN_IF_ERROR(DefineSetAtHead(options, directory));
  ASSIGN_OR_RETURN(const v1::CreateTokenResponse token, LeaveToken(authority, directory, options));
  if (first) RETURN_IF_ERROR(StartService("head", config, options.no_start));
  if (first && directory != InitOptions().directory) {
    Note("for the CLI: export ALLSTOP_CONFIG=", ShellWord(directory + "/client.toml"));
  }

  const bool for_nodes = options.admin.empty();
  Note("within ", ShowDuration(options.ttl), ", run this ",
       for_nodes ? "as root on each worker:" : "once, as " + options.admin + ":");
  std::string line = EnrollmentLine(for_nodes, WithPort(heads, heads[0].port), token);
  if (!token.cloud().empty() && options.metadata_url != power::kMetadataUrl) {
    line += " --metadata-url " + ShellWord(options.metadata_url);
  }
  json ? PrintJson(token) : Print(line + "\n");
  if (heads.size() > 1) {
    Note("that works once this head has led. The other heads need a copy of ", directory,
         "/ca before their `allstop init`");
  }
  return kOk;
}

}  // namespace allstop::cli
