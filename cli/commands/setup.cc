#include "cli/commands/setup.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cli/output/terminal.h"
#include "common/config/config.h"
#include "common/os/files.h"
#include "common/os/subprocess.h"

namespace allstop::cli {

absl::StatusOr<Address> ParseHost(const std::string& text, int usual_port) {
  const bool has_port = absl::StrContains(text, ':') && !absl::EndsWith(text, "]");
  return Address::Parse(has_port ? text : absl::StrCat(text, ":", usual_port));
}

absl::StatusOr<std::vector<Address>> ParseHeads(const std::string& text, int usual_port) {
  std::vector<Address> heads;
  for (const absl::string_view word : absl::StrSplit(text, ',')) {
    ASSIGN_OR_RETURN(heads.emplace_back(), ParseHost(std::string(word), usual_port));
    if (heads.back().port != heads[0].port) return Invalid("all heads need the same port");
    if (std::ranges::count(heads, heads.back().host, &Address::host) > 1) {
      return Invalid("the head ", heads.back().host, " is named twice");
    }
  }
  return heads;
}

std::vector<std::string> WithPort(const std::vector<Address>& heads, int port) {
  std::vector<std::string> addresses;
  addresses.reserve(heads.size());
  for (const Address& head : heads) addresses.push_back(Address{head.host, port}.ToString());
  return addresses;
}

std::string HeadValue(const std::vector<std::string>& heads) {
  return heads.size() == 1 ? TomlString(heads[0]) : TomlStrings(heads);
}

std::string EnrollmentLine(bool for_node, const std::vector<std::string>& heads,
                           const v1::CreateTokenResponse& token) {
  std::vector<Address> hosts;
  hosts.reserve(heads.size());
  for (const std::string& head : heads) hosts.push_back(Address::Parse(head).value_or(Address()));
  return absl::StrCat("allstop ", for_node ? "join " : "login ",
                      ShellWord(absl::StrJoin(WithPort(hosts, token.enrollment_port()), ",")), " ",
                      token.text(), token.cloud().empty() ? "" : " --cloud ", token.cloud());
}

absl::Status StartService(const std::string& daemon, const std::string& config, bool no_start) {
  const std::string unit = "allstop-" + daemon;
  if (no_start || config != absl::StrCat("/etc/allstop/", daemon, "/", daemon, ".toml") ||
      !Exists("/run/systemd/system")) {
    Note("start the ", daemon, ", or restart it, with: ", unit, " --config ", ShellWord(config));
    return absl::OkStatus();
  }
  for (const char* verb : {"enable", "restart"}) {
    ASSIGN_OR_RETURN(const RunResult result,
                     RunProgram({.argv = {"systemctl", verb, unit}, .timeout = absl::Minutes(2)}));
    if (result.exit_code != 0) return result.AsError(absl::StrCat("systemctl ", verb, " ", unit));
  }
  return absl::OkStatus();
}

}  // namespace allstop::cli
