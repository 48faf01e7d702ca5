#include "cli/exec/exec.h"

#include <sys/wait.h>

#include <algorithm>
#include <memory>

#include "absl/time/clock.h"
#include "cli/exec/command_proxy.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "cli/output/unmatched.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

absl::Status Check(const ExecOptions& options) {
  if (options.command.empty()) {
    return Invalid("give the command after --, as in `allstop exec -- python train.py`");
  }
  if (!options.job_id.empty()) RETURN_IF_ERROR(CheckJobId(options.job_id));
  RETURN_IF_ERROR(CheckLabels(options.spec.labels()));
  RETURN_IF_ERROR(CheckStopPolicy(options.spec.stop_policy()).status());
  RETURN_IF_ERROR(CheckTimeLimit(options.spec));
  RETURN_IF_ERROR(CheckResources(options.resources));
  RETURN_IF_ERROR(CheckNoFollow(options.spec.no_follow()));
  for (const v1::Resource& resource : options.resources) {
    if (!IsDrivenByHead(resource)) continue;
    return Invalid("only the head drives a Kubernetes Job; use `allstop attach JOB ",
                   ShowResource(resource), "`");
  }
  if (options.spec.num_nodes() > 1 && (options.standalone || options.job_id.empty())) {
    return Invalid(options.standalone ? "--standalone has one node"
                                      : "--num-nodes needs the --job that the nodes share");
  }
  if (options.standalone && options.attempt.number) {
    return Invalid("--attempt needs a head, which knows the earlier attempts");
  }
  if (!options.standalone && (!options.containment.empty() || options.kill_timeout)) {
    return Invalid("--containment and --kill-timeout go with --standalone; otherwise the agent's ",
                   "config and the node set decide");
  }
  if (!options.kill_timeout) return absl::OkStatus();
  v1::FallbackPolicy policy = DefaultFallbackPolicy();
  *policy.mutable_kill_timeout() = ToProto(*options.kill_timeout);
  return CheckFallbackPolicy(policy);
}

// Standard output is the command's.
void Report(const ExecOptions& options, const wire::PartProgress& end, bool json) {
  const v1::Receipt& receipt = end.receipt();
  if (json) return WriteAll(STDERR_FILENO, JsonLine(end)).IgnoreError();
  const bool cancelled = end.has_cause() && !receipt.ended_by_itself();
  if (cancelled) Note(options.job_id, ": ", DescribeCause(end.cause()));
  // Without an agent, nobody can ask for the receipt later.
  const bool noteworthy = cancelled || receipt.signalled_count() + receipt.killed_count() > 0 ||
                          !receipt.warnings().empty() || !receipt.handed_over().empty() ||
                          receipt.out_of_memory();
  if (end.outcome() == v1::Part::STUCK || (options.standalone && noteworthy)) {
    v1::Part part;
    part.set_node(HostName());
    part.set_outcome(end.outcome());
    *part.mutable_receipt() = receipt;
    WriteAll(STDERR_FILENO, PartReceipt(part)).IgnoreError();
  } else {
    if (!receipt.error().empty()) Note(receipt.error());
    NoteUnmatched(receipt);
  }
  if (end.outcome() != v1::Part::STUCK) return;
  const bool may_go = std::ranges::any_of(receipt.checks(), [](const v1::Check& check) {
    return check.result() != v1::Check::GONE && !check.permanent();
  });
  Note(options.job_id, " is NOT gone", may_go ? "; its keeper goes on trying" : "");
}

}  // namespace

Result Exec(ExecOptions options, bool json) {
  RETURN_IF_ERROR(Check(options));
  if (options.job_id.empty()) options.job_id = "exec-" + RandomHex(5);
  const std::unique_ptr<Host> host = options.standalone ? MakeStandaloneHost() : MakeAgentHost();
  std::string runtime_directory;
  const auto start = [&] {
    ASSIGN_OR_RETURN(runtime_directory, host->Start(options));
    return absl::OkStatus();
  };
  const auto sleep = [](absl::Duration pause) {
    absl::SleepFor(pause);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(StartAttempt(options.attempt, options.job_id, options.spec, start, sleep));
  auto proxy = std::make_unique<CommandProxy>(options, *host, runtime_directory);
  ASSIGN_OR_RETURN(const wire::PartProgress end, proxy->Run());
  const int stopped_by = proxy->stopped_by_manager();
  proxy.reset();  // That takes the terminal back.
  const bool gone = end.outcome() == v1::Part::VERIFIED;
  const absl::Status elsewhere =
      gone && end.has_ssh_nodes() ? host->AwaitSshNodes() : absl::OkStatus();
  if (!elsewhere.ok()) Note(elsewhere.message());
  Report(options, end, json);
  if (!gone || !elsewhere.ok()) return kOwnFailure;
  const v1::Receipt& receipt = end.receipt();
  // systemd takes a death by its signal for a clean stop, but an exit with 143 for a failure.
  if (stopped_by != 0 && (receipt.exit_code() == 0 || receipt.exit_code() == 128 + stopped_by)) {
    EndLike(W_EXITCODE(0, stopped_by));
  }
  return receipt.ended_by_itself() || receipt.exit_code() != 0 ? receipt.exit_code() : kTerminated;
}

}  // namespace allstop::cli
