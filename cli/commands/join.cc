#include <csignal>
#include <regex>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "absl/time/clock.h"
#include "cli/client/client_config.h"
#include "cli/client/pinned_ca.h"
#include "cli/commands/credentials.h"
#include "cli/commands/setup.h"
#include "cli/output/terminal.h"
#include "common/config/config.h"
#include "common/model/join_token.h"
#include "common/model/principal.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"
#include "common/rpc/client.h"

namespace allstop::cli {
namespace {

constexpr char kAgentConfig[] = R"(name = $0
head = $1
listen = $2
state_dir = $3
$4)";

// Machines that boot together may be ahead of their head, or queue for its provider.
constexpr absl::Duration kPatience = absl::Minutes(2);
constexpr absl::Duration kCallTime = absl::Minutes(2);

absl::StatusOr<JoinToken> TokenOf(const JoinOptions& options) {
  const std::string text = options.token.empty() ? GetEnv("ALLSTOP_TOKEN") : options.token;
  if (text.empty()) return Invalid("give the token after the address, or in ALLSTOP_TOKEN");
  return JoinToken::Parse(text);
}

bool TrustsAuthorityOf(const JoinToken& token, const std::string& ca_file) {
  return std::ranges::any_of(SplitCertificates(ReadInputFile(ca_file).value_or("")),
                             [&](const std::string& ca) { return PinOf(ca) == token.pin; });
}

// Gets a certificate into the directory of a config file, which may exist already.
class Enroller {
 public:
  Enroller(const JoinOptions& options, std::string config)
      : options_(options), config_(std::move(config)), directory_(DirectoryOf(config_)) {}

  absl::StatusOr<v1::EnrollResponse> Run(v1::EnrollRequest request) {
    (void)std::signal(SIGPIPE, SIG_IGN);
    ASSIGN_OR_RETURN(servers_, ParseHeads(options_.addresses, kUsualEnrollmentPort));
    ASSIGN_OR_RETURN(token_, TokenOf(options_));
    RETURN_IF_ERROR(ReadOldConfig());
    request.set_secret(token_.secret);
    request.set_moving(options_.move);

    RETURN_IF_ERROR(MakeDirectories(directory_, 0755));
    if (!Exists(files_.key)) RETURN_IF_ERROR(MakeKey());
    absl::StatusOr<v1::EnrollResponse> response = AskPatiently(request);
    if (ReasonOf(response.status()) == kKeyRevoked) {
      RETURN_IF_ERROR(MakeKey());
      response = AskPatiently(request);
    }
    // The head's refusal is no mistake on the command line.
    if (!response.ok()) return Refused(response.status().message());
    RETURN_IF_ERROR(ReplaceFile(files_.ca, ca_, 0644));
    RETURN_IF_ERROR(files_.Renew(response->certificate(), response->authorities()));
    heads_ = WithPort(servers_, response->head_port());
    return response;
  }

  // Writes `fresh`, or else points the file that is there at the head.
  absl::Status WriteConfig(const std::string& fresh) const {
    if (old_heads_.empty()) return ReplaceFile(config_, fresh, 0644);
    if (old_heads_ == heads_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string old, ReadInputFile(config_));
    // std::regex recurses for each character of a match, so no repetition is left unbounded.
    static const std::regex kHeadKey(R"((?:^|\n)(?:\xEF\xBB\xBF)?[ \t]{0,99}head[ \t]{0,99}=)");
    std::string changed = old;
    if (std::smatch key; std::regex_search(old, key, kHeadKey)) {
      const size_t value = key.position() + key.length();
      changed.replace(value, old.find_first_of("\r\n", value) - value, " " + HeadValue(heads_));
    }
    if (changed == old || !Config::Parse(changed, config_).ok()) {
      return Refused("set `head` in ", config_, " to ", HeadValue(heads_));
    }
    return ReplaceFile(config_, changed, 0644);
  }

  const std::vector<std::string>& heads() const { return heads_; }

 private:
  absl::Status ReadOldConfig() {
    if (!Exists(config_)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Config file, Config::Load(config_));
    files_ = TlsFiles::Read(file);
    old_heads_ = file.HostPorts("head");
    if (old_heads_.empty()) return Refused(config_, " names no head");
    bool known = false;
    for (const std::string& text : old_heads_) {
      ASSIGN_OR_RETURN(const Address head, Address::Parse(text));
      known = known || std::ranges::count(servers_, head.host, &Address::host) > 0;
    }
    const bool has_ca = !PinOf(ReadInputFile(files_.ca).value_or("")).empty();
    if (options_.move || (known && (!has_ca || TrustsAuthorityOf(token_, files_.ca)))) {
      return absl::OkStatus();
    }
    return Refused(config_, " belongs to another head or CA, at ", absl::StrJoin(old_heads_, ","),
                   "; add --move to leave that one");
  }

  // Before the call, so that a token that was spent without an answer can be tried again.
  absl::Status MakeKey() const {
    ASSIGN_OR_RETURN(const std::string key, CreateKey());
    return ReplaceFile(files_.key, key, 0600);
  }

  absl::StatusOr<v1::EnrollResponse> AskPatiently(v1::EnrollRequest request) {
    ASSIGN_OR_RETURN(const std::string key, ReadInputFile(files_.key));
    ASSIGN_OR_RETURN(*request.mutable_public_key(), PublicKeyOf(key));
    const BootTime give_up = BootNow() + kPatience;
    for (bool told = false;; absl::SleepFor(absl::Seconds(1))) {
      absl::Status failure;
      for (const Address& server : servers_) {
        absl::StatusOr<v1::EnrollResponse> response = Ask(server, request);
        const absl::Status& status = response.status();
        if (!rpc::IsUnreachable(status) && !absl::IsResourceExhausted(status)) return response;
        failure = Annotate(status, "cannot enroll at " + server.ToString());
      }
      if (BootNow() >= give_up) return failure;
      if (!std::exchange(told, true)) Note(failure.message(), "; trying for two minutes");
    }
  }

  absl::StatusOr<v1::EnrollResponse> Ask(const Address& server, const v1::EnrollRequest& request) {
    ASSIGN_OR_RETURN(ca_, FetchPinnedCa(server, token_.pin));
    static EventLoop& loop = *new EventLoop;
    static rpc::Runtime& runtime = rpc::Runtime::Start(loop);
    absl::StatusOr<v1::EnrollResponse> result;
    const auto call = rpc::Dialer(runtime, {.ca = ca_})
                          .Dial({server.ToString(), kHeadServerName, absl::Seconds(10)})
                          .Unary<v1::EnrollResponse>(request, kCallTime, [&](auto response) {
                            result = std::move(response);
                            loop.Stop();
                          });
    loop.Run();
    return result;
  }

  const JoinOptions& options_;
  const std::string config_;
  const std::string directory_;
  TlsFiles files_{directory_ + "/ca.pem", directory_ + "/cert.pem", directory_ + "/key.pem"};
  std::vector<Address> servers_;
  JoinToken token_;
  std::string ca_;
  std::vector<std::string> old_heads_;
  std::vector<std::string> heads_;
};

// An agent's state belongs to one name.
absl::StatusOr<std::string> NodeName(const JoinOptions& options, const std::string& config) {
  std::string name = options.name;
  if (Exists(config)) {
    ASSIGN_OR_RETURN(const Config file, Config::Load(config));
    const std::string old = file.String("name");
    if (!name.empty() && name != old) return Refused(config, " names this node ", old);
    name = old;
  }
  if (name.empty()) name = HostName().substr(0, HostName().find('.'));
  RETURN_IF_ERROR(CheckNodeName(name));
  return name;
}

// A head has to know its own node, so that it powers that off last.
absl::Status NameHeadsNode(const std::string& head_config, const std::string& node, bool no_start) {
  ASSIGN_OR_RETURN(const Config file, Config::Load(head_config));
  if (file.Has("node")) return absl::OkStatus();
  RETURN_IF_ERROR(AddToConfig(head_config, "", absl::StrCat("node = ", TomlString(node), "\n")));
  return StartService("head", head_config, no_start);
}

}  // namespace

Result Join(const JoinOptions& options, bool json) {
  const bool usual = options.directory.empty();
  const std::string directory = usual ? "/etc/allstop/agent" : AbsolutePath(options.directory);
  const std::string config = directory + "/agent.toml";
  v1::EnrollRequest request;
  ASSIGN_OR_RETURN(*request.mutable_node(), NodeName(options, config));
  if (!options.instance_id.empty()) RETURN_IF_ERROR(CheckInstanceId(options.instance_id));
  ASSIGN_OR_RETURN(const JoinToken token, TokenOf(options));
  power::CloudMachine machine;
  if (!options.cloud.name.empty()) {
    ASSIGN_OR_RETURN(machine, options.cloud.Identify());
  }
  request.set_instance_id(options.instance_id.empty() ? machine.instance_id : options.instance_id);
  // As `init` lays its files out.
  const std::string head = DirectoryOf(directory) + "/head";
  request.set_runs_head(directory.ends_with("/agent") &&
                        TrustsAuthorityOf(token, head + "/ca.pem"));
  Enroller enroller(options, config);
  ASSIGN_OR_RETURN(const v1::EnrollResponse response, enroller.Run(request));

  std::string state = usual ? "/var/lib/allstop/agent" : "state";
  if (!options.state_directory.empty()) state = AbsolutePath(options.state_directory);
  const char* listen = enroller.heads()[0][0] == '[' ? "[::]:7421" : "0.0.0.0:7421";
  RETURN_IF_ERROR(enroller.WriteConfig(
      absl::Substitute(kAgentConfig, TomlString(request.node()), HeadValue(enroller.heads()),
                       TomlString(listen), TomlString(state), TlsTable())));
  if (request.runs_head()) {
    RETURN_IF_ERROR(NameHeadsNode(head + "/head.toml", request.node(), options.no_start));
  }
  if (response.has_policy()) {
    RETURN_IF_ERROR(ArmNode(config, response.policy(), options.cloud, machine));
  }
  if (response.instance_unconfirmed()) {
    Note("the set's provider cannot tell which instance this is, so the head will not use it for ",
         "this node until an admin runs: allstop set update ", response.node_set(), " --add-nodes ",
         request.node(), "=",
         ShellWord(request.instance_id().empty() ? request.node() : request.instance_id()));
  }
  RETURN_IF_ERROR(StartService("agent", config, options.no_start));
  json ? PrintJson(response)
       : Print(absl::StrCat(request.node(), " has joined the set ", response.node_set(), "\n"));
  return kOk;
}

Result Login(const JoinOptions& options, bool json) {
  const std::string directory =
      options.directory.empty() ? UserConfigDirectory() : options.directory;
  if (directory.empty()) return Invalid("HOME is not set, so give --dir");
  const std::string config = AbsolutePath(directory) + "/client.toml";
  Enroller enroller(options, config);
  ASSIGN_OR_RETURN(const v1::EnrollResponse response, enroller.Run({}));
  RETURN_IF_ERROR(
      enroller.WriteConfig(absl::StrCat("head = ", HeadValue(enroller.heads()), "\n", TlsTable())));
  if (!options.directory.empty()) Note("for the CLI: export ALLSTOP_CONFIG=", ShellWord(config));
  const Identity identity = IdentityFor(response.principal());
  json ? PrintJson(response)
       : Print(absl::StrCat("you are the ", RoleName(identity.role), " ", identity.name, "\n"));
  return kOk;
}

}  // namespace allstop::cli
