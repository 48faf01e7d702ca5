// The commands that write a machine's certificates and config files.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/access_service.pb.h"
#include "cli/commands/arming.h"
#include "cli/commands/commands.h"
#include "cli/commands/etcd_options.h"
#include "common/model/names.h"

namespace allstop::cli {

inline constexpr int kUsualHeadPort = 7420;
inline constexpr int kUsualEnrollmentPort = 7422;

struct InitOptions {
  std::string directory = "/etc/allstop";
  std::string state_directory = "/var/lib/allstop";
  // With commas between them.
  std::string heads;
  EtcdOptions etcd;
  std::string node_set = "main";
  // These are for that set. A provider that is named after a cloud is defined if need be.
  v1::FallbackPolicy policy;
  std::string provider;
  StringMap provider_keys;
  std::string metadata_url = power::kMetadataUrl;
  std::string admin;
  absl::Duration ttl = absl::Hours(1);
  bool no_start = false;
};
Result Init(const InitOptions& options, bool json);

struct JoinOptions {
  // With commas between them.
  std::string addresses;
  std::string token;
  bool move = false;
  std::string directory;
  // The rest is for nodes.
  std::string name;
  std::string instance_id;
  CloudOptions cloud;
  std::string state_directory;
  bool no_start = false;
};
Result Join(const JoinOptions& options, bool json);
Result Login(const JoinOptions& options, bool json);

struct ReplaceCaOptions {
  std::string directory = "/etc/allstop";
  bool begin = false;
  bool finish = false;
  bool force = false;
  bool no_start = false;
};
Result ReplaceCa(const ReplaceCaOptions& options);

// Reads HOST or HOST:PORT.
absl::StatusOr<Address> ParseHost(const std::string& text, int usual_port);

// Reads those, with commas between them. Heads differ only in their hosts.
absl::StatusOr<std::vector<Address>> ParseHeads(const std::string& text, int usual_port);

// The hosts of `heads`, each with `port`.
std::vector<std::string> WithPort(const std::vector<Address>& heads, int port);

// The value of the key `head`.
std::string HeadValue(const std::vector<std::string>& heads);

// The command that trades a token for a certificate.
std::string EnrollmentLine(bool for_node, const std::vector<std::string>& heads,
                           const v1::CreateTokenResponse& token);

// Enables and restarts the daemon's unit, if `config` is the file that the unit names and the
// machine has systemd. Otherwise it says how to start the daemon.
absl::Status StartService(const std::string& daemon, const std::string& config, bool no_start);

}  // namespace allstop::cli
