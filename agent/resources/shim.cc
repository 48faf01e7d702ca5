#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>
#include <vector>

#include "agent/resources/modes.h"
#include "agent/resources/shared/foreground.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/search_path.h"
#include "common/base/path.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/unfollowed.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

// Tools such as tox pass on the PATH and little else.
std::vector<std::string> RuntimeDirectories() {
  std::vector<std::string> listed = OwnRuntimeDirectories();
  return listed.empty() ? RuntimeDirectoriesOnPath() : listed;
}

// Finds the parts that follow the program. An error means that one of them cannot be reached.
absl::Status FindParts(const ResourceKind& row, ShimCall& call) {
  absl::Status reached;
  wire::Attachment greeting;
  greeting.set_used_sudo(call.name == "sudo");
  for (const std::string& directory : RuntimeDirectories()) {
    // A keeper takes a process with a shimmed program's name for a bypassed shim, unless that
    // process has called it. So this one drops the name, and calls at once, with nothing to attach.
    prctl(PR_SET_NAME, "allstop-shim");
    const absl::StatusOr<wire::JobSocketResponse> answer = AskKeeper(directory, greeting);
    reached.Update(answer.status());
    if (!answer.ok() || IsFollowed(row, answer->no_follow())) {
      call.parts.push_back({directory});
    } else if (RegisteredKind(row.id).starts_work(call.name, call.arguments)) {
      wire::Attachment handed_over;
      handed_over.add_handed_over(
          absl::StrCat(call.name, ", under --no-follow ", row.no_follow_name));
      Attach(directory, handed_over).IgnoreError();
    }
  }
  return reached;
}

// Returns once the real program may run.
absl::Status Prepare(ShimCall& call) {
  const ResourceKind& row = *KindWithShim(call.name);
  const absl::Status reached = FindParts(row, call);
  if (call.parts.empty()) return absl::OkStatus();
  const Kind kind = RegisteredKind(row.id);
  if (kind.shim == nullptr) return Refused("allstop-helper has no shim for it");
  RETURN_IF_ERROR(kind.shim(call));
  return call.Register(reached);
}

int Fail(int code, const std::string& message) {
  (void)std::fprintf(stderr, "allstop: %s\n", message.c_str());
  return code;
}

}  // namespace

bool IsShim(const std::string& argv0) { return KindWithShim(BaseName(argv0)) != nullptr; }

int RunShim(Argv argv) {
  const std::string name = BaseName(argv[0]);
  const NextProgram next = FindNextProgram(name, {argv.begin() + 1, argv.end()});
  const std::string& real = next.path;
  if (real.empty()) return Fail(127, absl::StrCat("cannot find the real ", name, " on the PATH"));

  // While SIGCHLD is ignored, no child can be waited for.
  const auto on_child = signal(SIGCHLD, SIG_DFL);
  ShimCall call{
      .name = name, .real = real, .again = next.again, .arguments = {argv.begin() + 1, argv.end()}};
  const absl::Status prepared = Prepare(call);
  (void)signal(SIGCHLD, on_child);
  if (!prepared.ok()) {
    return Fail(kOwnFailure, absl::StrCat(name, " was not run, since what it starts could not be ",
                                          "stopped with the job: ", prepared.message()));
  }

  if (argv[0] != name) argv[0] = real;
  std::vector<char*> pointers = {argv[0].data()};
  for (std::string& argument : call.arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  NoteCall(real, call.arguments);
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  if (!call.last_variable.empty()) variables.push_back(call.last_variable.data());
  variables.push_back(nullptr);
  const auto cannot_run = [&] { return Fail(126, MessageOf(ErrnoError("cannot run " + real))); };
  const auto become_real = [&] {
    // Like a shell, this runs a script without #! too.
    execvpe(real.c_str(), pointers.data(), variables.data());
    return cannot_run();
  };
  if (call.launch_id == 0) return become_real();
  wire::Attachment returned;
  returned.set_returned_launch(call.launch_id);
  const auto in_child = [&] {
    // The polite signal is passed on to it, so the keepers must not send a second one.
    wire::Attachment spare;
    spare.set_spare_caller(true);
    call.TellAll(spare);
    return become_real();
  };
  StandInFor(in_child, [&, began = BootNow()](int status) {
    if (call.unfollowed && MayHaveLostItsConnection(name, status, BootNow() - began)) return;
    if (!call.has_ended || call.has_ended(status)) call.TellAll(returned);
  });
  return cannot_run();
}

}  // namespace allstop::resources
