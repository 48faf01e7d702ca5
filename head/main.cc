#include <malloc.h>

#include "common/base/version.h"
#include "common/config/daemon.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/system.h"
#include "common/store/sqlite_store.h"
#include "head/api/access_api.h"
#include "head/api/api.h"
#include "head/api/enrollment_port.h"
#include "head/api/metrics.h"
#include "head/config/config.h"
#include "head/core/core.h"
#include "head/etcd/etcd_store.h"
#include "head/store_transfer.h"

namespace allstop::head {
namespace {

struct Loaded {
  std::unique_ptr<Store> store;
  Core core;
};
using LoadResult = absl::StatusOr<std::shared_ptr<Loaded>>;

// What the other heads call this one.
std::string OwnName(const HeadConfig& config) {
  Address address = Address::Parse(config.listen).value_or(Address());
  if (address.IsWildcard()) address.host = HostName();
  return address.ToString();
}

LoadResult LoadCore(absl::StatusOr<std::unique_ptr<Store>> opened, const HeadConfig& config) {
  const auto loaded = std::make_shared<Loaded>(Loaded{.core = Core(config.settings)});
  auto& [store, core] = *loaded;
  ASSIGN_OR_RETURN(store, std::move(opened));
  ASSIGN_OR_RETURN(const Records records, store->Load());
  core.SetTime(Now());
  RETURN_IF_ERROR(
      Annotate(core.Load(records, RandomHex(8)), config.etcd ? "etcd" : config.state_dir));
  RETURN_IF_ERROR(core.CheckSettings());
  if (config.etcd) core.BeginTerm(OwnName(config), config.etcd->leader_lease);
  // Agents will hold on to a new store's id, so it is made durable before any of them hears it.
  if (const std::optional<Changes> changes = core.TakeEffects().write) {
    RETURN_IF_ERROR(store->Write(*changes));
    core.OnWritten(absl::OkStatus());
  }
  return loaded;
}

// Has `lead` called, on the loop, once this head is elected and has loaded the store.
void StandForElection(EventLoop& loop, const HeadConfig& config, Leadership& leadership,
                      const std::function<void(Loaded&)>& lead) {
  const auto on_loaded = [&leadership, lead](const LoadResult& loaded) {
    if (loaded.ok()) return lead(**loaded);
    const absl::Status& error = loaded.status();
    if (!absl::IsDataLoss(error) && !absl::IsFailedPrecondition(error)) {
      return leadership.StepDown(error);
    }
    LogError("cannot lead: ", error.message());
    leadership.Resign();
    FlushLog();
    std::_Exit(1);
  };
  leadership.Start([&, on_loaded](const etcd::Term& term) {
    InBackground(
        loop, [&, term] { return LoadCore(OpenEtcdStore(leadership.client(), term), config); },
        on_loaded);
  });
}

absl::Status RunHead(EventLoop& loop, const HeadConfig& config, Leadership* leadership) {
  Driver driver(loop, config.providers, config.clusters, leadership);
  rpc::Server server(loop, config.limits,
                     [&](const Identity& caller) { return driver.core().Vet(caller); });
  server.set_gate([&] { return driver.CheckLeads(); });
  AccessApi access(server, driver, config);
  driver.ServeLinks(server);
  for (const auto serve :
       {ServeJobs, ServeAdoption, ServeResources, ServeSignals, ServeLogs, ServeNodes,
        ServeDiagnosis, ServeHolders, ServeFreeing, ServeEvents, ServeBackup}) {
    serve(server, driver);
  }
  const auto start = [&](Loaded& loaded) {
    driver.Start(std::move(loaded.core), std::move(loaded.store));
    malloc_trim(0);  // The store's records were all in memory for a moment.
    access.ImportTokens();
    return "with the store " + driver.core().record().store_id();
  };

  std::string how = "and stands for election";
  if (leadership == nullptr) {
    ASSIGN_OR_RETURN(const auto loaded,
                     LoadCore(OpenSqliteStore(config.sqlite_path(), StoreKind::kHead), config));
    how = start(*loaded);
  }
  ASSIGN_OR_RETURN(const Subscription metrics,
                   ServeMetrics(driver, config.monitoring.metrics_listen));
  RETURN_IF_ERROR(server.Start(config.listen, config.tls).status());
  RETURN_IF_ERROR(access.Start());
  LogInfo("allstop-head ", ReleaseName(), " is listening on ", config.listen, ", ", how);
  if (leadership == nullptr) Serve(loop);

  StandForElection(loop, config, *leadership, [&](Loaded& loaded) {
    const std::string store = start(loaded);
    LogInfo("leading, ", store, " and the epoch ", driver.core().record().epoch());
    server.UpdateHealth();
  });
  Serve(loop, [&] { leadership->Resign(); });
}

absl::Status Run(EventLoop& loop, const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const HeadConfig config, HeadConfig::Load(flags.config_path));
  ConfigureLog(config.monitoring.log_format);
  if (flags.serve_enrollment) return ServeEnrollmentPort(loop, config);
  // A head that has been off for long can still renew a certificate that has expired.
  if (config.authority && !flags.check_config) {
    config.authority->RenewIfDue(config.tls, absl::InfinitePast());
  }
  RETURN_IF_ERROR(config.tls.LoadAs(Role::kHead).status());
  if (flags.check_config) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Fd lock, LockDirectory(config.state_dir));
  if (!flags.backup.empty()) return BackUp(config, flags.backup);
  if (!flags.restore.empty()) return Restore(config, flags.restore, flags.replace);
  if (!config.etcd) return RunHead(loop, config, nullptr);

  if (Exists(config.sqlite_path())) {
    return Refused("the config file has [etcd], but there is a store in ", config.sqlite_path(),
                   "; bring it along with `allstop restore`, or move it away");
  }
  Leadership leadership(loop, config, OwnName(config), flags.config_path);
  return RunHead(loop, config, &leadership);
}

}  // namespace
}  // namespace allstop::head

int main(int argc, char** argv) {
  allstop::RunDaemon(argc, argv,
                     {.name = "allstop-head",
                      .summary = "Fans cancels out to agents, and runs the fallback.",
                      .is_head = true},
                     allstop::head::Run);
}
