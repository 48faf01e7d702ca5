#include "agent/resources/slurm/shim.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/options.h"
#include "agent/resources/shared/search_path.h"
#include "agent/resources/shared/stamps.h"
#include "agent/resources/slurm/command_line.h"
#include "agent/resources/slurm/slurm.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

// Slurm's commands exit at --version. If an option swallows that, they exit at --usage instead.
IsSwitch AskingTheProgram(const ShimCall& call) {
  return [&call, answers = std::map<std::string, bool>()](const std::string& option) mutable {
    if (!answers.contains(option)) {
      const auto said = Cli({call.real}).Ask({"--" + option, "--version", "--usage"});
      answers[option] = absl::StartsWith(said.value_or(""), "slurm");
    }
    return answers[option];
  };
}

// The program, with the option that chooses its cluster. Unset if a check could never run.
std::optional<Argv> FollowedProgram(ShimCall& call, const std::string& clusters) {
  Argv program = {call.real};
  // This needs a config, but asks the controller nothing.
  for (const std::string command : {"squeue", "scontrol"}) {
    const absl::Status probe = SlurmCli(program, command).Ask({"--version"}).status();
    if (probe.ok() || absl::IsDeadlineExceeded(probe)) continue;
    call.Unfollowed("where " + command + " fails");
    return std::nullopt;
  }
  if (!clusters.empty()) program.push_back("--clusters=" + clusters);
  return program;
}

bool WaitsForAnotherJob(const std::string& text) {
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const Argv words = absl::StrSplit(line, absl::ByAnyChar(" \t;("));
    if (AnyIn({std::ranges::find(words, "sbatch"), words.end()}, "-W --wait")) return true;
  }
  return false;
}

// Steps end with an allocation that is the part's, and a job that nobody waits for is handed over.
Environment VariablesFor(const ShimCall& call, const std::string& script, bool own_allocation) {
  const std::string text = absl::StrJoin(call.arguments, " ") + "\n" + script;
  return WithLaunchers(PickVariables(kSlurmVariables, "SLURM_CONF"), text,
                       absl::StrCat("salloc", WaitsForAnotherJob(text) ? "" : " sbatch",
                                    own_allocation ? " srun" : ""));
}

// Gives each part the resource under a tag of its own, and returns all tags as a label has them.
template <typename SetTag>
std::string Track(ShimCall& call, wire::TrackedResource tracked, bool submits, SetTag set_tag) {
  const std::string fingerprint = Fingerprint(tracked);
  if (submits) {
    tracked.set_watched(true);
    wire::Launch& submission = *tracked.add_launches();
    submission.set_id(NewLaunchId());
    submission.set_submit_time(Stamp());
    submission.set_session(getsid(0));
  }
  if (call.launch_id != 0) tracked.add_launches()->set_id(call.launch_id);
  std::string tags;
  for (auto& [runtime_directory, attachment] : call.parts) {
    const std::string tag = TagOf(runtime_directory) + "." + fingerprint;
    set_tag(*tracked.mutable_resource(), tag);
    *attachment.add_tracked() = tracked;
    tags += "@" + tag;
  }
  return tags;
}

void TagSteps(ShimCall& call) {
  // On SIGTERM srun kills its step, which would get no grace. So one whose step is followed is
  // spared.
  call.spare = call.again;
  if (call.again) return;
  const IsSwitch is_switch = AskingTheProgram(call);
  const SrunLine line = ReadSrunLine(call.arguments, OwnEnvironment(), is_switch);
  if (!line.launches) return;
  if (!line.unfollowed.empty()) return call.Unfollowed(line.unfollowed);
  const std::optional<Argv> program = FollowedProgram(call, line.clusters);
  if (!program) return;

  Environment environment = VariablesFor(call, "", line.job_id.empty());
  // Only its status tells whether such a launcher has returned, or was killed before any look.
  if (environment.contains(kWaitingLaunchers)) call.BeginLaunch();
  if (!line.job_id.empty()) environment["SLURM_JOB_ID"] = line.job_id;
  // A job that has lost a node no longer lists it, so its nodes are noted now.
  if (line.job_id == GetEnv("SLURM_JOB_ID")) environment.merge(PickVariables("SLURM_JOB_NODELIST"));
  if (!line.job_id.empty() && !environment.contains("SLURM_JOB_NODELIST")) {
    const absl::StatusOr<std::string> nodes = NodesOfSlurmJob(*program, line.job_id);
    if (!nodes.ok()) call.Unfollowed("in an allocation whose nodes squeue does not tell");
    environment["SLURM_JOB_NODELIST"] = nodes.value_or("");
  }
  const std::string tags = Track(call, TrackedThrough(*program, environment), line.job_id.empty(),
                                 [](v1::Resource& resource, const std::string& tag) {
                                   resource.mutable_slurm_steps()->set_tag(tag);
                                 });
  call.spare = true;
  NamedSteps named = NameSteps(call.arguments, OwnEnvironment(), tags, is_switch);
  call.arguments = std::move(named.arguments);
  if (named.job_name.empty()) return;
  // srun sets SLURM_JOB_NAME to the tagged name with setenv, which replaces the first of two such
  // variables. It then copies all of its environment for the tasks, where the last one counts.
  setenv("SLURM_JOB_NAME", named.job_name.c_str(), /*replace=*/0);
  call.last_variable = "SLURM_JOB_NAME=" + named.job_name;
}

// Reads the script so that sbatch still can. Empty if there is none, which sbatch will say.
absl::StatusOr<std::string> PeekAtScript(const std::string& path, const std::string& directory) {
  absl::string_view number = path == "/dev/stdin" ? "/dev/fd/0" : absl::string_view(path);
  int descriptor = 0;
  if ((absl::ConsumePrefix(&number, "/dev/fd/") ||
       absl::ConsumePrefix(&number, "/proc/self/fd/")) &&
      absl::SimpleAtoi(number, &descriptor)) {
    ASSIGN_OR_RETURN(std::string script, ReadAll(descriptor));
    ASSIGN_OR_RETURN(const Fd copy, MemoryFile(script));
    if (dup2(copy.get(), descriptor) < 0) return ErrnoError("dup2");
    return script;
  }
  Argv places = Candidates(path, OwnEnvironment());
  places.insert(places.begin(), {AbsolutePath(path, directory), path});
  for (const std::string& place : places) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(place, ignored)) return ReadFile(place).value_or("");
    if (std::filesystem::is_other(place, ignored)) return Refused("it can be read only once");
  }
  return std::string();
}

// sbatch also exits with 1 if the controller is slow, and that may still take the job.
constexpr absl::Duration kShortestTimeout = absl::Seconds(5);

bool IsListed(const Argv& program, uint64_t launch_id) {
  UnsetSlurmVariables({"SQUEUE_"});
  const auto jobs = Slurm(program, Slurm::Label::kComment).OwnJobs();
  return jobs.ok() && std::ranges::any_of(*jobs, [&](const SlurmJob& job) {
           return absl::StrContains(job.label, LaunchMark(launch_id));
         });
}

void TagJob(ShimCall& call) {
  if (call.again) return;
  const IsSwitch is_switch = AskingTheProgram(call);
  JobLine line = ReadJobLine(call.name, call.arguments, OwnEnvironment(), "", is_switch);
  absl::StatusOr<std::string> script = "";
  if (line.submits && !line.script.empty()) {
    script = PeekAtScript(line.script, line.directory);
    if (!script.ok()) return call.Unfollowed("with a script that cannot be read ahead");
    line = ReadJobLine(call.name, call.arguments, OwnEnvironment(), *script, is_switch);
  }
  if (!line.submits) return;
  if (!line.waits) {
    return call.HandOver(call.name == "salloc" ? "--no-shell"
                         : line.script.empty() ? "--wrap"
                                               : line.script);
  }
  if (AreSeveral(line.clusters)) return call.Unfollowed("--clusters");
  const std::optional<Argv> program = FollowedProgram(call, line.clusters);
  if (!program) return;

  // salloc may take over the terminal, so no shim stays in front of it. Its command has the shims.
  Environment environment = PickVariables(kSlurmVariables, "SLURM_CONF");
  if (call.name == "sbatch") {
    call.launch_id = NewLaunchId();
    environment = VariablesFor(call, *script, /*own_allocation=*/true);
    call.has_ended = [program, id = call.launch_id, began = BootNow()](int status) {
      return status != 1 || BootNow() - began < kShortestTimeout || IsListed(*program, id);
    };
  }
  std::string comment = Track(call, TrackedThrough(*program, environment),
                              /*submits=*/true, [](v1::Resource& resource, const std::string& tag) {
                                resource.mutable_slurm_jobs()->set_tag(tag);
                              });
  if (!line.comment.empty()) comment = line.comment + " " + comment;
  if (call.launch_id != 0) comment += LaunchMark(call.launch_id);
  call.arguments.insert(call.arguments.begin() + static_cast<int>(line.comment_place),
                        "--comment=" + comment);
}

}  // namespace

// Tasks and scripts inherit the environment, on nodes that have no job socket, or after it has
// closed. So they get no shims, unlike the command of salloc, which runs here.

absl::Status ShimSrun(ShimCall& call) {
  TagSteps(call);
  HideShims();
  return absl::OkStatus();
}

absl::Status ShimSbatchOrSalloc(ShimCall& call) {
  TagJob(call);
  if (call.name == "sbatch") HideShims();
  return absl::OkStatus();
}

bool IsTaggedName(const std::string& argument) {
  return argument.starts_with("--job-name=") && EndsWithTag(argument);
}

std::string LaunchMark(uint64_t launch_id) {
  return absl::StrCat(" #", absl::Hex(launch_id & 0xffffffff, absl::kZeroPad8));
}

}  // namespace allstop::resources
