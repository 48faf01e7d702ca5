#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "agent/daemon/core/state.h"
#include "agent/daemon/preemption/notices.h"
#include "common/config/monitoring.h"
#include "common/os/subprocess.h"
#include "common/power/provider.h"
#include "common/rpc/quota.h"
#include "common/tls/identity.h"

namespace allstop::agent {

// How the node powers itself off. It has no default.
struct PowerOffConfig {
  const Argv& CommandFor(power::Action action) const {
    return action == v1::FallbackPolicy::REBOOT ? reboot_command : command;
  }

  std::shared_ptr<const power::Provider> provider;
  Argv command;
  Argv reboot_command;
};

// An agent's config file. docs/reference/configuration.md describes the keys.
struct AgentConfig {
  // Reads no other file, so that nothing else can stand in the way of a power-off.
  static absl::StatusOr<AgentConfig> Load(const std::string& path);

  // Asks the machine for what the file leaves open.
  absl::StatusOr<Settings> MakeSettings() const;

  // The fields with which a keeper can stand in for the agent in the fallback: the programs of a
  // PowerSwitch, and the watchdog's directory.
  wire::KeeperSetup FallbackSetup() const;

  // Empty without a watchdog.
  std::string WatchdogDirectory() const;

  std::string PartDirectory(const std::string& job_id) const {
    return state_dir + "/parts/" + job_id;
  }

  // A part's runtime directory has its job socket. The first of these is the parent of them all.
  std::string RuntimeDirectories() const;
  std::string RuntimeDirectory(const State& state, const std::string& job_id) const;

  std::string path;
  std::string name;
  std::vector<std::string> heads;
  std::string listen;
  std::string advertise;
  std::string state_dir;
  // "auto", "cgroup" or "subreaper".
  std::string containment;
  std::string cgroup;
  std::string socket;
  std::string boot_id_file;
  int64_t log_limit_bytes = 0;
  int64_t log_total_bytes = 0;
  absl::Duration retention;
  TlsFiles tls;
  rpc::Limits limits;
  PowerOffConfig power_off;
  // Empty unless the file has [watchdog].
  std::string watchdog_device;
  MonitoringConfig monitoring;
  // Null unless the file has [preemption].
  std::shared_ptr<power::PreemptionSource> preemption;
  absl::Duration preemption_interval;
};

}  // namespace allstop::agent
