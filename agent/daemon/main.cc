#include <malloc.h>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "agent/daemon/api/adoption.h"
#include "agent/daemon/api/attachment.h"
#include "agent/daemon/api/diagnosis.h"
#include "agent/daemon/api/exec_server.h"
#include "agent/daemon/api/job_api.h"
#include "agent/daemon/api/metrics.h"
#include "agent/daemon/api/notice.h"
#include "agent/daemon/core/core.h"
#include "agent/daemon/core/views.h"
#include "agent/daemon/driver/certificate_renewer.h"
#include "agent/daemon/driver/gpu_freer.h"
#include "agent/daemon/driver/holder_finder.h"
#include "agent/daemon/driver/log_reader.h"
#include "agent/daemon/driver/log_trimmer.h"
#include "agent/daemon/driver/preemption_watcher.h"
#include "agent/daemon/driver/shutdown.h"
#include "agent/daemon/driver/stray_census.h"
#include "agent/daemon/driver/sweeper.h"
#include "agent/daemon/driver/trace_finder.h"
#include "agent/daemon/driver/watchdog.h"
#include "common/base/version.h"
#include "common/config/daemon.h"
#include "common/model/names.h"
#include "common/model/principal.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/system.h"
#include "common/store/sqlite_store.h"

namespace allstop::agent {
namespace {

// Tries a few times, since the config's cruder command comes next.
absl::Status PowerOff(const PowerOffConfig& config, const DaemonFlags& flags) {
  RETURN_IF_ERROR(CheckInstanceId(flags.instance_id));
  if (!config.provider) return Refused("the config file has no [power_off.provider]");
  power::Action action{};
  v1::FallbackPolicy::Action_Parse(absl::AsciiStrToUpper(flags.power_off), &action);
  for (absl::Duration backoff = absl::Seconds(1);; backoff *= 2) {
    absl::Status status = config.provider->PowerOff({flags.instance_id}, action)[0];
    if (status.ok() || backoff > absl::Seconds(2)) return status;
    absl::SleepFor(backoff);
  }
}

absl::StatusOr<Core> LoadCore(Store& store, const AgentConfig& config) {
  ASSIGN_OR_RETURN(const Settings settings, config.MakeSettings());
  ASSIGN_OR_RETURN(Records records, store.Load());
  if (records.empty()) {
    RETURN_IF_ERROR(store.Write(Core::NewStore(settings, RandomHex(8))));
    ASSIGN_OR_RETURN(records, store.Load());
  }
  absl::StatusOr<Core> core = Core::Load(settings, records, Now());
  RETURN_IF_ERROR(Annotate(core.status(), config.state_dir));

  const Cgroup root(CgroupRoot(core->state()));
  if (root.path().empty()) {
    LogInfo("parts are held by subreapers, without cgroups");
  } else {
    RETURN_IF_ERROR(Annotate(root.Create(), "the agent needs a cgroup that it may write to"));
  }
  ASSIGN_OR_RETURN(const Traces traces, FindTraces(config, core->state(), store));
  core->Recover(traces);
  return core;
}

Subscription AnswerQuestion(Driver& driver, UserNames& names, Peers& peers, LogReader& logs,
                            HolderFinder& holders, GpuFreer& freer,
                            const PreemptionWatcher& preemption, const Watchdog& watchdog,
                            const wire::Question& question, const Driver::Reply& reply) {
  if (question.has_adopt()) return Adopt(driver, names, question.adopt(), reply);
  if (question.has_attach()) return AttachToPart(driver, question.attach(), reply);
  if (question.has_signal()) return SendNotice(driver, question.signal(), reply);
  if (question.has_log()) return logs.Answer(question.log(), reply);
  if (question.has_holders()) return holders.Answer(question.holders(), reply);
  if (question.has_free_gpus()) return freer.Answer(question.free_gpus(), reply);
  if (question.has_diagnosis()) {
    return Diagnose(driver, peers, holders, {preemption.health(), watchdog.health()}, reply);
  }
  wire::Answer answer;
  answer.set_error(absl::StrCat("allstop-agent ", ReleaseName(), " does not know that question"));
  reply(answer);
  return {};
}

absl::Status Vet(Driver& driver, const Identity& caller) {
  for (const wire::KeyRecord& keys : driver.state().roster->revocations()) {
    RETURN_IF_ERROR(CheckNotRevoked(keys, caller));
  }
  return absl::OkStatus();
}

absl::Status Run(EventLoop& loop, const DaemonFlags& flags) {
  ASSIGN_OR_RETURN(const AgentConfig config, AgentConfig::Load(flags.config_path));
  if (!flags.power_off.empty() && !flags.check_config) return PowerOff(config.power_off, flags);
  ASSIGN_OR_RETURN(const TlsMaterial tls, config.tls.LoadAs(Role::kNode, config.name));
  if (flags.check_config) return absl::OkStatus();
  ConfigureLog(config.monitoring.log_format, {.node = config.name});
  ASSIGN_OR_RETURN(const Fd lock, LockDirectory(config.state_dir));
  ASSIGN_OR_RETURN(std::unique_ptr<Store> store,
                   OpenSqliteStore(config.state_dir + "/agent.db", StoreKind::kAgent));
  ASSIGN_OR_RETURN(Core core, LoadCore(*store, config));
  malloc_trim(0);  // The store's records were all in memory for a moment.

  Driver driver(loop, config, std::move(core), std::move(store));
  Peers peers(driver);
  CancelRetrier retrier(driver, peers);
  LogReader logs(driver);
  LogTrimmer trimmer(driver);
  HolderFinder holders(driver);
  StrayCensus strays(driver, holders);
  GpuFreer freer(driver, strays);
  PreemptionWatcher preemption(driver);
  ASSIGN_OR_RETURN(const Subscription metrics, ServeMetrics(driver, preemption));
  UserNames names(loop);
  ExecServer execs(driver, names, peers, retrier);
  RETURN_IF_ERROR(execs.Listen());
  Sweeper sweeper(driver);
  Watchdog watchdog(driver);
  rpc::Server server(loop, config.limits, std::bind_front(Vet, std::ref(driver)));
  peers.Serve(server, std::bind_front(&CancelRetrier::TakeOver, &retrier));
  holders.Serve(server);
  ServeJobs(server, driver, peers, retrier);
  ASSIGN_OR_RETURN(rpc::Runtime * runtime, server.Start(config.listen, config.tls));
  CertificateRenewer renewer(driver, *runtime, tls);
  driver.Start(
      rpc::Dialer(*runtime, tls),
      {.on_question = std::bind_front(AnswerQuestion, std::ref(driver), std::ref(names),
                                      std::ref(peers), std::ref(logs), std::ref(holders),
                                      std::ref(freer), std::cref(preemption), std::cref(watchdog)),
       .relay_cancel = std::bind_front(&CancelRetrier::Deliver, &retrier)});
  LogInfo("allstop-agent ", ReleaseName(), " of ", config.name, " is listening on ", config.listen);
  Serve(loop, [&] {
    LeaveIfShuttingDown(driver);
    watchdog.OnStop();
  });
}

}  // namespace
}  // namespace allstop::agent

int main(int argc, char** argv) {
  allstop::RunDaemon(argc, argv,
                     {.name = "allstop-agent",
                      .summary = "Starts, kills and checks the parts of jobs on one node.",
                      .can_power_off = true},
                     allstop::agent::Run);
}
