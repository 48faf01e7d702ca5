#include <set>

#include "absl/strings/str_split.h"
#include "cli/commands/attach.h"
#include "cli/exec/exec.h"
#include "cli/syntax/invocation.h"
#include "cli/syntax/shared_flags.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/resources.h"
#include "common/model/signals.h"
#include "common/os/files.h"
#include "common/os/subprocess.h"

namespace allstop::cli {
namespace {

void DeclareSpec(Command& command, v1::JobSpec* spec) {
  command.Values("--no-follow KIND",
                 "Let what the job starts by ssh, or its containers, outlive it",
                 [spec](const std::string& kinds) {
                   for (const absl::string_view kind : absl::StrSplit(kinds, ',')) {
                     spec->add_no_follow(std::string(kind));
                   }
                   return CheckNoFollow(spec->no_follow());
                 });
  command.Duration("--time-limit", "Cancel the job once it has run this long",
                   [spec](absl::Duration limit) { *spec->mutable_time_limit() = ToProto(limit); });
  command.Choice("--on-node-lost", "What becomes of the other nodes' parts [cancel]",
                 v1::JobSpec::OnNodeLost_descriptor(), [spec](int choice) {
                   spec->set_on_node_lost(static_cast<v1::JobSpec::OnNodeLost>(choice));
                 });
}

void DeclareAttempt(Command& command, AttemptOptions* attempt) {
  const auto take = [attempt](const std::string& text) {
    attempt->next = SameChoice(text, "next");
    return Number(
        1'000'000'000, [attempt](int number) { attempt->number = number; },
        0)(attempt->next ? "1" : text);
  };
  command
      .Value("--attempt N|next",
             "For retries: be the job ID.N, once the earlier attempt is cancelled and gone", take)
      .Duration("--attempt-timeout", "How long to wait for that [10m]",
                [attempt](absl::Duration timeout) { attempt->timeout = timeout; });
}

absl::Status CheckAttemptIsNamed(const AttemptOptions& attempt, const std::string& job_id) {
  return attempt.number && job_id.empty()
             ? Invalid("--attempt needs the --job that the attempts share")
             : absl::OkStatus();
}

v1::Hooks& HooksAmong(Repeated<v1::Resource>& resources) {
  for (v1::Resource& resource : resources) {
    if (resource.has_hooks()) return *resource.mutable_hooks();
  }
  return *resources.Add()->mutable_hooks();
}

void DeclareResources(Command& command, Repeated<v1::Resource>* resources) {
  const auto parse = [resources](const char* prefix) {
    return [resources, prefix](const std::string& text) {
      ASSIGN_OR_RETURN(*resources->Add(), ParseResource(prefix + text));
      return absl::OkStatus();
    };
  };
  const auto hook = [resources](std::string* (v1::Hooks::*field)()) {
    return [resources, field](const std::string& text) {
      *(HooksAmong(*resources).*field)() = text;
      return text.empty() ? Invalid("it is empty") : absl::OkStatus();
    };
  };
  command
      .Values(
          "--resource KIND:NAME",
          "docker:NAME, podman:NAME, slurm-step:ID, slurm-job:ID, ray-job:ID or k8s-TYPE:NS/NAME",
          parse(""))
      .Value("--gpus IDS", "GPUs that have to be free: 0,1, UUIDs, or all", parse("gpu:"))
      .Values("--device PATH", "A device file that has to be free", parse("device:"))
      .Value("--stop-hook CMD", "A shell command for the polite signal",
             hook(&v1::Hooks::mutable_stop))
      .Value("--kill-hook CMD", "One for the kill", hook(&v1::Hooks::mutable_kill))
      .Value("--check-hook CMD", "One that exits with 0 for gone and 1 for alive",
             hook(&v1::Hooks::mutable_check))
      .Value("--cleanup-hook CMD", "One for when all else is gone",
             hook(&v1::Hooks::mutable_cleanup))
      .Duration("--hook-timeout", "For each run of a hook [30s]",
                [resources](absl::Duration timeout) {
                  *HooksAmong(*resources).mutable_timeout() = ToProto(timeout);
                });
}

constexpr char kRequireIdleHelp[] = "Do not start if one of the --gpus has a holder";

absl::Status RequireIdleGpus(Repeated<v1::Resource>& resources) {
  absl::Status status = Invalid("--require-idle needs --gpus");
  for (v1::Resource& resource : resources) {
    if (!resource.has_gpu_claim()) continue;
    resource.mutable_gpu_claim()->set_require_idle(true);
    status = absl::OkStatus();
  }
  return status;
}

absl::Status AddVariable(const std::string& text, StringMap& environment) {
  const size_t equals = text.find('=');
  const std::string name = text.substr(0, equals);
  const Environment own = OwnEnvironment();
  if (equals == std::string::npos && !own.contains(name)) {
    return Invalid(Quote(name), " is not set here; give NAME=VALUE");
  }
  const std::string value = equals == std::string::npos ? own.at(name) : text.substr(equals + 1);
  const bool same = environment.insert({name, value}).first->second == value;
  return same ? absl::OkStatus() : Invalid(Quote(name), " has two values");
}

// Those that describe the caller's own login, or a job that it is in, would be wrong on the nodes.
void ExportEnvironment(StringMap& environment) {
  const std::set<std::string> of_login = {"HOME", "HOSTNAME", "LOGNAME", "PWD", "USER"};
  for (const auto& [name, value] : OwnEnvironment()) {
    if (!name.empty() && !of_login.contains(name) && !name.starts_with("ALLSTOP_")) {
      environment.insert({name, value});
    }
  }
}

void DeclareRun(Invocation& line, Command& root) {
  auto& options = line.New<RunOptions>();
  v1::JobSpec& spec = *options.request.mutable_spec();
  v1::Command& command = *options.request.mutable_command();
  auto& require_idle = line.New<bool>(false);
  auto& export_all = line.New<bool>(false);
  const auto action = [&](const Context& context) -> Result {
    if (line.command().empty())
      return Invalid("give the command after --, as in `allstop run --nodes node1 -- hostname`");
    if (spec.nodes().empty()) return Invalid("give the nodes with --nodes or --hostfile");
    if (require_idle) RETURN_IF_ERROR(RequireIdleGpus(*command.mutable_resources()));
    RETURN_IF_ERROR(CheckAttemptIsNamed(options.attempt, options.request.job_id()));
    if (export_all) ExportEnvironment(*command.mutable_environment());
    command.mutable_argv()->Assign(line.command().begin(), line.command().end());
    const bool chosen = !command.working_directory().empty();
    command.set_working_directory(AbsolutePath(chosen ? command.working_directory() : "."));
    // The caller's own directory has no path once it is removed.
    if (command.working_directory() == "." && !chosen) command.clear_working_directory();
    command.set_working_directory_optional(!chosen);
    return Run(context, options);
  };
  Command run = root.Sub("run", "Start a command on nodes: run --nodes RANGE -- COMMAND...",
                         line.Connected(action, Codes::kOfTheJob));
  run.Text("--job ID", "An id that has never been used [a new one]",
           options.request.mutable_job_id())
      .Texts("--nodes RANGE", "Such as 'gpu[01-16,20]'", spec.mutable_nodes());
  DeclareHostfile(run, "The nodes", [&](const std::string& range) { spec.add_nodes(range); });
  run.Flag("--detach", "Print the id and return once the job is stored", options.detach)
      .Pairs("-l,--label K=V", "A label to find the job by", spec.mutable_labels())
      .Values("--env K[=V]", "An environment variable, with its value here if none is given",
              [&](const std::string& text) {
                return AddVariable(text, *command.mutable_environment());
              })
      .Flag("--export-env", "Pass on all variables; none is passed on otherwise", export_all)
      .Text("--chdir DIR", "The working directory [this one, where a node has it]",
            command.mutable_working_directory())
      .Text("--user NAME", "The account to run as [the agent's]", command.mutable_user())
      .Footer(
          "Usage: allstop run [OPTIONS] (--nodes RANGE | --hostfile FILE) -- COMMAND...\n"
          "Exits with the job's status, or 125 for a failure of Allstop's own. Ctrl-C cancels "
          "the job.");
  DeclareAttempt(run, &options.attempt);
  DeclareSpec(run, &spec);
  DeclareStopPolicy(run, spec.mutable_stop_policy(), /*overriding=*/false);
  DeclareResources(run, command.mutable_resources());
  run.Flag("--require-idle", kRequireIdleHelp, require_idle);
}

void DeclareExec(Invocation& line, Command& root) {
  auto& options = line.New<ExecOptions>();
  auto& require_idle = line.New<bool>(false);
  const auto action = [&]() -> Result {
    if (require_idle) RETURN_IF_ERROR(RequireIdleGpus(options.resources));
    RETURN_IF_ERROR(CheckAttemptIsNamed(options.attempt, options.job_id));
    options.command = line.command();
    return Exec(options, line.json());
  };
  Command exec = root.Sub("exec", "Run a command here, under any scheduler: exec -- COMMAND...",
                          line.Alone(action, Codes::kOfTheJob));
  exec.Text("--job ID", "The job to make, or to add this node to [a new one]", &options.job_id)
      .Value("--num-nodes N", "How many nodes make this call with the same --job [1]",
             Number(kMaxHosts, [&](int count) { options.spec.set_num_nodes(count); }))
      .Pairs("-l,--label K=V", "A label to find the job by", options.spec.mutable_labels())
      .Flag("--standalone", "Do without head and agent", options.standalone)
      .Duration("--kill-timeout", "With --standalone: from the kill to STUCK [60s]",
                [&](absl::Duration timeout) { options.kill_timeout = timeout; })
      .Footer(
          "Usage: allstop exec [OPTIONS] -- COMMAND...\n"
          "Returns when all that the command started is gone, with its status, or 125 for a "
          "failure of Allstop's own.\nThe agent is at $ALLSTOP_AGENT_SOCKET "
          "[/run/allstop/agent.sock].");
  DeclareContainment(exec, "With --standalone [auto]", &options.containment);
  DeclareAttempt(exec, &options.attempt);
  DeclareSpec(exec, &options.spec);
  DeclareStopPolicy(exec, options.spec.mutable_stop_policy(), /*overriding=*/false);
  DeclareResources(exec, &options.resources);
  exec.Flag("--require-idle", kRequireIdleHelp, require_idle);
}

void DeclareAdopt(Invocation& line, Command& root) {
  auto& request = line.New<v1::AdoptProcessRequest>();
  v1::JobSpec& spec = *request.mutable_spec();
  Command adopt = root.Sub("adopt", "Make a job of a running process and its descendants",
                           line.Connected([&](const Context& c) { return Adopt(c, request); }));
  adopt.Text("!--node NAME", "Its node", spec.add_nodes())
      .Value("!--pid P", "As `allstop who` shows it",
             Number(1 << 22, [&](int pid) { request.set_pid(pid); }))
      .Text("--job ID", "An id that has never been used [a new one]", request.mutable_job_id())
      .Pairs("-l,--label K=V", "A label to find the job by", spec.mutable_labels());
  DeclareStopPolicy(adopt, spec.mutable_stop_policy(), /*overriding=*/false);
}

void DeclareCancel(Invocation& line, Command& root) {
  auto& options = line.New<CancelOptions>();
  v1::CancelJobsRequest& request = options.request;
  Command cancel = root.Sub("cancel", "Cancel jobs, and wait for the proof that they are gone",
                            line.WithJobs([&](const JobContext& c) { return Cancel(c, options); }));
  cancel.Texts("ID", "The jobs. Without ids, the unfinished ones that match every filter",
               request.mutable_job_ids());
  DeclareJobFilter(cancel, request.mutable_filter(), {v1::Job::RUNNING, v1::Job::CANCELLING});
  cancel
      .Flag("--all", "Every unfinished job that you may cancel",
            [&request] { request.mutable_filter()->set_all(true); })
      .Value("--reason TEXT", "For the receipt", Into(request.mutable_reason()))
      .Duration("--timeout", "How long to wait [until nothing is left to try]",
                [&](absl::Duration timeout) { options.timeout = timeout; })
      .Flag("--detach", "Return once the cancel is accepted", options.detach)
      .Flag("--dry-run", "Only show what would be cancelled",
            [&request] { request.set_dry_run(true); })
      .Flag("-y,--yes", "Do not ask before cancelling by filter", options.yes)
      .Footer(
          "Exit codes: 0 gone everywhere, 1 error, 2 usage, 3 no such job, 4 unconfirmed, 5 "
          "known survivors.");
  DeclareStopPolicy(cancel, request.mutable_stop_policy(), /*overriding=*/true);
}

void DeclareSignal(Invocation& line, Command& root) {
  auto& request = line.New<v1::SignalJobRequest>();
  root.Sub("signal", "Ask a job for a checkpoint, without cancelling it: signal ID SIGNAL",
           line.Connected([&](const Context& c) { return Signal(c, request); }, Codes::kAboutAJob))
      .Text("!ID", "The job", request.mutable_job_id())
      .Value("!SIGNAL", "Such as USR1. Only processes that handle it get it",
             [&](const std::string& name) {
               ASSIGN_OR_RETURN(*request.mutable_signal(), CanonicalSignal(name));
               return absl::OkStatus();
             })
      .Footer(
          "Exit codes: 0 sent, 1 error or no process handles it, 2 usage, 3 no such job, 4 some "
          "node was not reached.");
}

void DeclareAttach(Invocation& line, Command& root) {
  auto& request = line.New<v1::AttachResourcesRequest>();
  auto& confirm = line.New<v1::ConfirmGoneRequest>();
  const auto to_job =
      line.Connected([&](const Context& c) { return AttachToJob(c, request); }, Codes::kAboutAJob);
  const auto to_own_part = line.Alone([&] { return AttachToOwnPart(request, line.json()); });
  Command attach =
      root.Sub("attach", "Give a job more to stop and check: attach JOB RESOURCE...",
               [&, to_job, to_own_part] { request.job_id().empty() ? to_own_part() : to_job(); });
  attach.Text("JOB", "The job [inside a job, the caller's own part]", request.mutable_job_id())
      .Values("RESOURCE", "Such as k8s-job:NAMESPACE/NAME, or as for --resource",
              [&](const std::string& text) {
                ASSIGN_OR_RETURN(*request.add_resources(), ParseResource(text));
                return absl::OkStatus();
              })
      .Texts("--nodes RANGE", "Only the parts on these nodes", request.mutable_nodes())
      .Flag("--create", "If the id is new, make a job without nodes, for Kubernetes workloads",
            [&] { request.set_create(true); })
      .Pairs("-l,--label K=V", "With --create: a label", request.mutable_labels())
      .Duration("--grace", "With --create: from the signal to the kill [30s]",
                [&](absl::Duration grace) {
                  *request.mutable_stop_policy()->mutable_grace() = ToProto(grace);
                });
  DeclareResources(attach, request.mutable_resources());
  root.Sub("confirm-gone", "Record that what cannot be checked of a job is gone",
           line.Connected([&](const Context& c) { return ConfirmGone(c, confirm); },
                          Codes::kAboutAJob))
      .Text("!JOB", "The job", confirm.mutable_job_id())
      .Text("!--reason TEXT", "How you know", confirm.mutable_reason())
      .Flag("--overrule-hooks", "Even if a check hook says alive",
            [&] { confirm.set_overrule_hooks(true); });
}

}  // namespace

void DeclareJobCommands(Invocation& line, Command& root) {
  DeclareRun(line, root);
  DeclareExec(line, root);
  DeclareAdopt(line, root);
  DeclareCancel(line, root);
  DeclareSignal(line, root);
  DeclareAttach(line, root);
}

}  // namespace allstop::cli
