#pragma once

#include <map>
#include <string>
#include <vector>

#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"
#include "common/power/providers.h"
#include "common/tls/identity.h"

namespace allstop::cli {

// The CLI's config file. docs/reference/configuration.md describes the keys.
struct ClientConfig {
  // An empty `path` means $ALLSTOP_CONFIG, then the user's file, then the machine's.
  static absl::StatusOr<ClientConfig> Load(const std::string& path);

  // Whether the caller has named a config file, has one of its own, or may use the machine's.
  static bool IsAvailable(const std::string& path);

  std::vector<std::string> heads;
  std::vector<std::string> agents;
  std::string cache_dir;
  TlsFiles tls;
  // For fencing without a head.
  power::Providers providers;
  std::map<std::string, v1::NodeSet> node_sets;
};

// Where a user's client.toml is. Empty without a home.
std::string UserConfigDirectory();

// Reads words that are each a host range or NAME=INSTANCE_ID, giving one member for each node.
absl::StatusOr<Repeated<v1::Member>> ParseMembers(const std::vector<std::string>& words);

}  // namespace allstop::cli
