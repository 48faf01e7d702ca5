#include "agent/daemon/driver/config.h"

#include "absl/strings/match.h"
#include "agent/daemon/core/views.h"
#include "agent/logs/log_budget.h"
#include "common/base/utf8.h"
#include "common/config/config.h"
#include "common/config/daemon.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/power/providers.h"

namespace allstop::agent {
namespace {

PowerOffConfig ReadPowerOff(const Config& table) {
  PowerOffConfig config{.command = table.Program("command"),
                        .reboot_command = table.Program("reboot_command")};
  if (table.Has("provider")) config.provider = power::ReadProvider(table.Table("provider"));
  return config;
}

Repeated<wire::Program> PowerOffPrograms(const AgentConfig& config, power::Action action) {
  Repeated<wire::Program> programs;
  const auto add = [&](const Argv& argv) {
    if (!argv.empty()) programs.Add()->mutable_argv()->Add(argv.begin(), argv.end());
  };
  // A keeper has no providers in it, so it runs the agent's program for that.
  if (config.power_off.provider) {
    add({SiblingProgram("allstop-agent"), "--config", config.path, "--power-off",
         ActionName(action), "--instance", "{instance}"});
  }
  add(config.power_off.CommandFor(action));
  return programs;
}

}  // namespace

absl::StatusOr<AgentConfig> AgentConfig::Load(const std::string& path) {
  ASSIGN_OR_RETURN(const Config file, Config::Load(path));
  AgentConfig config{.path = AbsolutePath(path)};
  config.name = file.Require("name").String("name");
  if (file.Has("name")) file.Check("name", CheckNodeName(config.name));
  config.heads = file.Require("head").HostPorts("head");
  config.listen = file.HostPort("listen", "0.0.0.0:7421");
  config.advertise = file.HostPort("advertise", config.listen);
  config.state_dir = file.Require("state_dir").Path("state_dir");
  config.containment = file.Choice("containment", {"auto", "cgroup", "subreaper"}, "auto");
  config.cgroup = file.Path("cgroup");
  config.socket = file.Path(
      "socket", geteuid() == 0 ? kUsualAgentSocket : config.state_dir + "/run/agent.sock");
  if (absl::StrContains(config.socket, ':')) {
    file.Check("socket", Invalid("its directory goes on jobs' PATH, so it cannot have a ':'"));
  }
  config.boot_id_file = file.Path("boot_id_file", kKernelBootIdFile);
  config.log_limit_bytes = file.Integer("log_limit_bytes", 16 << 20, 1024, int64_t{1} << 40);
  config.log_total_bytes =
      file.Integer("log_total_bytes", std::max(kUsualLogTotalBytes, 4 * config.log_limit_bytes),
                   1 << 20, int64_t{1} << 50);
  config.retention = file.Duration("retention", kUsualRetention);
  config.tls = TlsFiles::Read(file);
  config.limits = rpc::Limits::Read(file);
  config.power_off = ReadPowerOff(file.Table("power_off"));
  if (file.Has("watchdog")) {
    config.watchdog_device = file.Table("watchdog").Require("device").Path("device");
  }
  config.monitoring = MonitoringConfig::Read(file);
  if (file.Has("preemption")) {
    const Config table = file.Table("preemption");
    config.preemption = power::ReadPreemptionSource(table);
    config.preemption_interval = table.Duration("interval", absl::Seconds(1));
  }
  RETURN_IF_ERROR(file.Finish());
  return config;
}

absl::StatusOr<Settings> AgentConfig::MakeSettings() const {
  Settings settings{.node = name,
                    .address = advertise,
                    .cgroup_parent = cgroup,
                    .has_standby_heads = heads.size() > 1};
  ASSIGN_OR_RETURN(const std::string boot_id, ReadWord(boot_id_file));
  settings.boot_id = AsUtf8(boot_id);
  if (settings.boot_id.empty()) return Invalid(boot_id_file, " is empty");
  if (containment == "subreaper") {
    settings.cgroup_parent.clear();
  } else if (cgroup.empty()) {
    const absl::StatusOr<Cgroup> own = Cgroup::Own();
    if (containment == "auto" && !(own.ok() && own->IsWritable())) return settings;
    RETURN_IF_ERROR(own.status());
    settings.cgroup_parent = own->path();
  }
  return settings;
}

std::string AgentConfig::RuntimeDirectories() const { return DirectoryOf(socket) + "/parts"; }

std::string AgentConfig::RuntimeDirectory(const State& state, const std::string& job_id) const {
  const Part* part = Find(state.parts, job_id);
  if (part != nullptr && !part->record->runtime_directory().empty())
    return part->record->runtime_directory();
  return absl::StrCat(RuntimeDirectories(), "/", PartTag(state, job_id));
}

wire::KeeperSetup AgentConfig::FallbackSetup() const {
  wire::KeeperSetup setup;
  *setup.mutable_stop_programs() = PowerOffPrograms(*this, v1::FallbackPolicy::STOP);
  *setup.mutable_terminate_programs() = PowerOffPrograms(*this, v1::FallbackPolicy::TERMINATE);
  *setup.mutable_reboot_programs() = PowerOffPrograms(*this, v1::FallbackPolicy::REBOOT);
  setup.set_watchdog_directory(WatchdogDirectory());
  return setup;
}

std::string AgentConfig::WatchdogDirectory() const {
  return watchdog_device.empty() ? "" : DirectoryOf(socket) + "/watchdog";
}

}  // namespace allstop::agent
