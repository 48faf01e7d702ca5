#include "head/config/config.h"

#include "common/config/config.h"
#include "common/config/daemon.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/system.h"
#include "common/tls/certificates.h"

namespace allstop::head {

absl::StatusOr<HeadConfig> HeadConfig::Load(const std::string& path) {
  ASSIGN_OR_RETURN(const Config file, Config::Load(path));
  HeadConfig config{.path = AbsolutePath(path)};
  Settings& settings = config.settings;
  config.listen = file.HostPort("listen", "0.0.0.0:7420");
  config.state_dir = file.Require("state_dir").Path("state_dir");
  if (file.Has("etcd")) config.etcd = etcd::Settings::Read(file.Table("etcd"));
  settings.own_node = file.String("node");
  if (file.Has("node")) file.Check("node", CheckNodeName(settings.own_node));
  settings.fence_limit =
      static_cast<int>(file.Integer("fence_limit", settings.fence_limit, 0, 1'000'000));
  settings.provider_check_interval =
      file.Duration("provider_check_interval", settings.provider_check_interval);
  settings.largest_flat_set =
      file.Integer("hubs_above", static_cast<int64_t>(settings.largest_flat_set), 1, 10'000);
  settings.hubs = file.Integer("hubs", static_cast<int64_t>(settings.hubs), 1, 1000);
  const std::string boot_id_file = file.Path("boot_id_file", kKernelBootIdFile);
  settings.retention = file.Duration("retention", kUsualRetention);
  config.tls = TlsFiles::Read(file);
  if (file.Has("authority")) config.authority.emplace(file.Table("authority"));
  config.limits = rpc::Limits::Read(file);
  const auto usual_mebibytes = static_cast<int64_t>(settings.job_bytes >> 20U);
  settings.job_bytes = static_cast<size_t>(file.Table("limits").Integer(
                           "job_mebibytes", usual_mebibytes, 1, 1'000'000))
                       << 20U;
  config.providers = power::ReadProviders(file);
  config.clusters = ReadClusters(file);
  config.monitoring = MonitoringConfig::Read(file);
  RETURN_IF_ERROR(file.Finish());

  for (const auto& [name, provider] : config.providers) settings.providers.insert(name);
  for (const auto& [name, cluster] : config.clusters) settings.clusters[name] = cluster->terms();
  ASSIGN_OR_RETURN(settings.boot_id, ReadWord(boot_id_file));
  if (config.authority) {
    RETURN_IF_ERROR(config.authority->Open(config.tls));
    settings.authority_ids = AuthorityIdsOf(config.authority->certificates());
  }
  if (config.etcd) RETURN_IF_ERROR(config.etcd->LoadTls().status());
  return config;
}

std::vector<std::string> HeadConfig::AuthorityPins() const {
  std::vector<std::string> pins = SplitCertificates(ReadInputFile(tls.ca).value_or(""));
  if (pins.empty()) pins.emplace_back();
  for (std::string& pin : pins) pin = PinOf(pin);
  return pins;
}

}  // namespace allstop::head
