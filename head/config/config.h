#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/config/monitoring.h"
#include "common/power/providers.h"
#include "common/rpc/quota.h"
#include "common/store/etcd_settings.h"
#include "common/tls/identity.h"
#include "head/config/authority.h"
#include "head/core/types/settings.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

// The head's config file. docs/reference/configuration.md describes the keys.
struct HeadConfig {
  static absl::StatusOr<HeadConfig> Load(const std::string& path);

  // Of the CAs that this head trusts, with the newest last. There is at least one.
  std::vector<std::string> AuthorityPins() const;
  std::string sqlite_path() const { return state_dir + "/head.db"; }

  std::string path;
  std::string listen;
  std::string state_dir;
  // If set, the store is there, and other heads may share it.
  std::optional<etcd::Settings> etcd;
  TlsFiles tls;
  std::optional<Authority> authority;
  rpc::Limits limits;
  power::Providers providers;
  Clusters clusters;
  MonitoringConfig monitoring;
  Settings settings;
};

}  // namespace allstop::head
