#include "agent/resources/slurm/shim.h"

#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "agent/resources/shared/search_path.h"
#include "agent/resources/slurm/command_line.h"
#include "agent/resources/slurm/slurm.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::resources {
namespace {

void TagSteps(ShimCall& call) {
  // On SIGTERM srun kills its step, which would get no grace. So one whose step is followed is
  // spared.
  call.spare = call.again;
  if (call.again) return;
  // srun runs nothing without a command, and prints its version unless that option is swallowed.
  std::map<std::string, bool> answers;
  const IsSwitch is_switch = [&](const std::string& option) {
    if (!answers.contains(option)) {
      const auto said = Cli({call.real}).Ask({"--" + option, "--version"});
      answers[option] = absl::StartsWith(said.value_or(""), "slurm");
    }
    return answers[option];
  };
  const SrunLine line = ReadSrunLine(call.arguments, OwnEnvironment(), is_switch);
  if (!line.launches) return;
  call.WarnUnfollowed(line.unfollowed);
  if (!line.unfollowed.empty()) return;
  Argv program = {call.real};
  // Without these or a config, the check could never run. This asks the controller nothing.
  for (const std::string command : {"squeue", "scontrol"}) {
    const absl::Status probe = SlurmCli(program, command).Ask({"--version"}).status();
    if (!probe.ok() && !absl::IsDeadlineExceeded(probe)) {
      return call.WarnUnfollowed("where " + command + " fails");
    }
  }

  if (!line.clusters.empty()) program.push_back("--clusters=" + line.clusters);
  Environment environment = PickVariables(kSlurmVariables, "SLURM_CONF");
  if (!line.job_id.empty()) environment["SLURM_JOB_ID"] = line.job_id;
  // A job that has lost a node no longer lists it, so its nodes are noted now.
  if (line.job_id == GetEnv("SLURM_JOB_ID")) {
    environment.merge(PickVariables("SLURM_JOB_NODELIST"));
  } else if (!line.job_id.empty()) {
    environment["SLURM_JOB_NODELIST"] = NodesOfSlurmJob(program, line.job_id);
  }
  wire::TrackedResource tracked = TrackedThrough(program, environment);
  const std::string fingerprint = Fingerprint(tracked);
  tracked.set_watched(line.job_id.empty());
  std::string suffix;
  for (auto& [runtime_directory, attachment] : call.parts) {
    const std::string tag = TagOf(runtime_directory) + "." + fingerprint;
    tracked.mutable_resource()->mutable_slurm_steps()->set_tag(tag);
    *attachment.add_tracked() = tracked;
    suffix += "@" + tag;
  }
  call.spare = true;
  NamedSteps named = NameSteps(call.arguments, OwnEnvironment(), suffix, is_switch);
  call.arguments = std::move(named.arguments);
  if (named.job_name.empty()) return;
  // srun sets SLURM_JOB_NAME to the tagged name with setenv, which replaces the first of two such
  // variables. It then copies all of its environment for the tasks, where the last one counts.
  setenv("SLURM_JOB_NAME", named.job_name.c_str(), /*replace=*/0);
  call.last_variable = "SLURM_JOB_NAME=" + named.job_name;
}

}  // namespace

absl::Status ShimSlurm(ShimCall& call) {
  if (call.name == "srun") {
    TagSteps(call);
  } else {
    call.Warn(SbatchWarning(call.arguments));
  }
  // The tasks inherit the environment, on nodes that have no job socket, or after it has closed.
  HideShims();
  return absl::OkStatus();
}

}  // namespace allstop::resources
