#include "agent/resources/ssh/shim.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/cli.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/ssh/command_line.h"
#include "agent/resources/ssh/link.h"
#include "common/base/printable.h"
#include "common/model/tracked_resources.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/far_side.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

// Linux passes no argument above 128 KiB, and a word is a third longer than what it holds.
constexpr size_t kLongestCommand = 90 << 10;

// If the job's own ssh were run after all, it might get through, and nothing would follow it.
[[noreturn]] void FailAsSshDid(absl::string_view said) {
  WriteAll(STDERR_FILENO, said).IgnoreError();
  std::_Exit(kSshFailure);
}

// A command that returns may have left something behind there, which nobody can tell from here.
absl::Status LeaveUnfollowed(ShimCall& call, const SshLine& line, absl::string_view why) {
  const std::string words = absl::StrCat("to ", line.destination, " (", why, ")");
  const bool waits = !line.forks() && !CallDetaches(line.command.empty() ? "sh" : line.command);
  call.Unfollowed(words, waits);
  if (waits)
    call.Warn(absl::StrCat("the job ran ssh ", words, "; what that left running is not followed"));
  return absl::OkStatus();
}

// The machine may have Allstop, so its user counts on a check of what the command leaves there.
absl::Status DoubtForGood(ShimCall& call, const SshLine& line, absl::string_view why) {
  call.Unfollowed(absl::StrCat("to ", line.destination, " (", why, ")"), /*waits=*/false);
  return absl::OkStatus();
}

// Unset if the machine has no Allstop to answer.
std::optional<wire::FarAnswer> OpenFarPart(const SshLink& link, const std::string& key,
                                           const wire::JobOrigin& origin) {
  wire::FarRequest request;
  *request.mutable_origin() = origin;
  request.mutable_open()->set_key(key);
  // An agent there may wait for the head for a whole lease.
  const absl::StatusOr<RunResult> result =
      RunProgram({.argv = Cli(link.program).Command({FarCommand(request)}),
                  .timeout = FarLease(origin) + absl::Minutes(1)});
  if (result.ok()) {
    if (std::optional<wire::FarAnswer> answer = FindAnswer(result->output)) return answer;
    if (result->exit_code == kSshFailure) FailAsSshDid(result->errors);
    // For a program that they lack, csh and Windows give 1, git-shell 128 and other shells 127.
    if (In(absl::StrCat(result->exit_code), "0 1 127 128")) return std::nullopt;
  }
  wire::FarAnswer failure;
  failure.set_code(static_cast<int>(absl::StatusCode::kUnknown));
  failure.set_error(MessageOf(result.ok() ? result->AsError("its allstop") : result.status()));
  return failure;
}

wire::TrackedResource TrackFarPart(const ShimCall& call, const SshLink& link,
                                   const wire::FarRequest& part) {
  Environment environment = PickVariables("KRB5CCNAME SSH_AUTH_SOCK");
  // The first look tells the outer parts, and it would take any shims on the PATH for theirs.
  std::vector<std::string> entries = absl::StrSplit(environment["PATH"], ':');
  std::erase_if(entries, IsShimDirectory);
  environment["PATH"] = absl::StrJoin(entries, ":");
  entries.clear();
  for (const ShimCall::Part& one : call.parts) entries.push_back(one.runtime_directory);
  environment[kRuntimeDirectoriesVariable] = absl::StrJoin(entries, ":");
  environment[kFarPartVariable] = AsWord(part);

  wire::TrackedResource tracked = TrackedThrough(link.program, environment);
  tracked.mutable_resource()->mutable_ssh_commands()->set_destination(
      Printable(link.program.back()));
  tracked.set_watched(true);
  *tracked.mutable_watch_interval() = ToProto(FarRenewalInterval(part.origin()));
  return tracked;
}

void WrapCommand(ShimCall& call, const SshLine& line, const SshConfig& config, const SshLink& link,
                 const wire::FarRequest& request) {
  Argv& arguments = call.arguments;
  arguments.resize(line.command_at);
  arguments.push_back(FarCommand(request));
  // A login shell would have got a terminal, but the call now has a command.
  if (line.command.empty() && Variable(config, "requesttty") == "auto" && isatty(STDIN_FILENO)) {
    arguments.insert(arguments.begin(), "-t");
  }
  arguments.insert(arguments.begin(), link.options_for_job.begin(), link.options_for_job.end());
}

}  // namespace

absl::Status ShimSsh(ShimCall& call) {
  SshLine line = ReadSshLine(call.arguments);
  // The death of the client would hang up on the command in the middle of its grace.
  call.spare = IsFarCommand(line.command);
  const bool needs_remote_command = line.forks() && line.command.empty();
  if ((!line.starts_work && !needs_remote_command) || call.again) return absl::OkStatus();
  // Another program of that name might run the command, but OpenSSH's -f wants one.
  Argv harmless(call.arguments.begin(), call.arguments.begin() + line.command_at);
  if (!line.command.empty()) harmless.emplace_back(":");
  const absl::StatusOr<SshConfig> config = ReadSshConfig(call.real, harmless);
  if (needs_remote_command && !(config.ok() && config->contains("remotecommand"))) {
    return absl::OkStatus();
  }
  if (absl::IsDeadlineExceeded(config.status())) return DoubtForGood(call, line, "`ssh -G` hangs");
  if (!config.ok()) return LeaveUnfollowed(call, line, "`ssh -G` fails");
  if (In(Variable(*config, "sessiontype"), "none subsystem")) return absl::OkStatus();
  if (config->contains("remotecommand")) {
    line.command = Variable(*config, "remotecommand");
    return LeaveUnfollowed(call, line, "a RemoteCommand");
  }
  if (line.command.size() > kLongestCommand) return LeaveUnfollowed(call, line, "over 90 KiB");

  ShimCall::Part& own = call.parts.front();
  ASSIGN_OR_RETURN(const wire::JobSocketResponse keeper, AskKeeper(own.runtime_directory, {}));
  const bool of_hook = !GetEnv(kHookVariable).empty();
  const bool late = keeper.ending();
  if (late && !of_hook && !keeper.answers_signal()) return Refused("the job is being ended");
  if (!keeper.has_origin())
    return LeaveUnfollowed(call, line, "from another PID or user namespace");
  wire::FarRequest request;
  *request.mutable_origin() = keeper.origin();
  // The head knows only the innermost job, so the outer ones would not wait for a part of that.
  // Nor does it admit a part once the job is ending.
  if (call.parts.size() > 1 || late) request.mutable_origin()->clear_store_id();
  request.set_answers_signal(late && !of_hook);

  const absl::StatusOr<SshLink> link = OpenSshLink(call.real, line, *config, own.runtime_directory);
  if (absl::IsUnavailable(link.status())) FailAsSshDid(link.status().message());
  if (!link.ok()) return DoubtForGood(call, line, link.status().message());
  if (link->forced_command) return LeaveUnfollowed(call, line, "a forced command");
  // Late commands are ended later than the others, and so need parts of their own.
  const std::string key = link->key + (of_hook ? "b" : late ? "a" : "");
  const std::optional<wire::FarAnswer> far = OpenFarPart(*link, key, request.origin());
  if (far && far->code() == static_cast<int>(absl::StatusCode::kCancelled)) {
    return Refused(Printable(far->error()));
  }
  if (!far || far->code() != 0) {
    call.arguments.insert(call.arguments.begin(), link->options_for_job.begin(),
                          link->options_for_job.end());
    return far ? DoubtForGood(call, line, far->error())
               : LeaveUnfollowed(call, line, "no allstop on its PATH");
  }

  request.set_runtime_directory(far->runtime_directory());
  own.attachment.set_unless_ending(!late);
  own.attachment.set_ssh_node(far->node());
  if (far->node().empty()) *own.attachment.add_tracked() = TrackFarPart(call, *link, request);
  for (size_t i = 1; i < call.parts.size(); ++i) call.parts[i].attachment.set_await_head(true);
  request.mutable_run()->set_command(line.command);
  request.mutable_run()->set_with_agent(!far->node().empty());
  WrapCommand(call, line, *config, *link, request);
  call.spare = true;
  return absl::OkStatus();
}

}  // namespace allstop::resources
