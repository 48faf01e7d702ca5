#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "common/base/printable.h"
#include "common/model/resource_kinds.h"
#include "common/os/subprocess.h"

namespace allstop::resources {
namespace {

// Tells the working directory from any other that has or had its name, across reboots too. A file
// system's handle does so even if the inode's number has been given out again.
std::string IdentityOfDirectory() {
  struct stat about {};
  stat(".", &about);
  alignas(file_handle) std::array<char, sizeof(file_handle) + MAX_HANDLE_SZ> buffer{};
  auto* handle = reinterpret_cast<file_handle*>(buffer.data());
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  if (name_to_handle_at(AT_FDCWD, ".", handle, &mount, 0) != 0) handle->handle_bytes = 0;
  const absl::string_view bytes(buffer.data() + sizeof(file_handle), handle->handle_bytes);
  return absl::StrCat(about.st_ino, ".", absl::BytesToHexString(bytes));
}

class HookRunner {
 public:
  HookRunner(const wire::HelperRequest& request, wire::HelperResponse& response)
      : request_(request), hooks_(request.tracked().resource().hooks()), response_(response) {}

  absl::Status Drive() {
    const absl::Status entered = EnterDirectory();
    if (request_.rung() == wire::HelperRequest::ATTACH) return absl::OkStatus();
    if (!entered.ok()) return ReportNotRun(entered);
    const bool killing = request_.rung() == wire::HelperRequest::KILL;
    if ((!killing || request_.had_grace()) && !Done("stop") && !hooks_.stop().empty()) {
      if (killing) response_.add_warnings("the stop hook could not be started during the grace");
      RETURN_IF_ERROR(Act("stop", hooks_.stop()));
      Note("stop");
    }
    // Without a check, nothing says whether the stop was enough, so a kill hook runs in any case.
    const bool kill_due = killing || (hooks_.check().empty() && request_.settled());
    if (kill_due && !Done("gone")) RETURN_IF_ERROR(Act("kill", hooks_.kill()));
    if (hooks_.check().empty()) {
      if (kill_due) Note("gone");
      const bool unfinished = hooks_.kill().empty() && !hooks_.stop().empty() && !Done("stop");
      if (kill_due && (unfinished || Done("in-vain"))) {
        response_.mutable_check()->set_permanent(true);
        return Refused(
            unfinished ? "the kill came before the stop hook was done" : "the last hook has failed",
            ", and there is no check hook");
      }
      return Finish("there is no check hook");
    }
    Forget("gone");
    ASSIGN_OR_RETURN(const RunResult check, Run("check", hooks_.check()));
    if (check.exit_code == 0) {
      Note("gone");
      return Finish("the check hook says gone");
    }
    // The shell's own codes for a command that it cannot find or run.
    response_.mutable_check()->set_permanent(check.exit_code == 126 || check.exit_code == 127);
    if (check.exit_code != 1) return check.AsError("the check hook");
    return Found(response_, v1::Check::ALIVE, MessageOf(check.AsError("the check hook")));
  }

 private:
  // Anywhere else, a check such as `test ! -e pidfile` would say gone, and a kill hook would read
  // another job's file. So the first look notes which directory has the name. It also notes where
  // that is, since a deployment may point a link in the path elsewhere.
  absl::Status EnterDirectory() {
    RETURN_IF_ERROR(CheckMountNamespace(request_));
    const std::string& directory = request_.tracked().exec_context().directory();
    if (!directory.starts_with('/')) return absl::NotFoundError("the job's directory was removed");
    const std::string name = absl::StrCat("in-", absl::BytesToHexString(directory), "=");
    // The memory's first word is in-NAME=PLACE=IDENTITY.
    const std::vector<std::string> noted =
        absl::StrSplit(response_.memory(), absl::ByAnyChar("= "));
    const bool known = response_.memory().starts_with(name) && noted.size() > 2;
    if (chdir((known ? absl::HexStringToBytes(noted[1]) : directory).c_str()) != 0) {
      const bool removed = errno == ENOENT || errno == ENOTDIR;
      const absl::Status error = ErrnoError("they cannot enter " + Quote(directory));
      // No directory that gets the name later is the job's.
      if (removed && request_.rung() == wire::HelperRequest::ATTACH) {
        Note(absl::StrCat(name, absl::BytesToHexString(directory), "=0"));
      }
      return removed ? absl::NotFoundError(error.message()) : error;
    }
    if (request_.rung() == wire::HelperRequest::ATTACH) {
      std::error_code ignored;
      const std::string place = std::filesystem::current_path(ignored);
      Note(absl::StrCat(name, absl::BytesToHexString(place), "=", IdentityOfDirectory()));
    }
    if (!known || noted[2] == IdentityOfDirectory()) return absl::OkStatus();
    return absl::NotFoundError("another directory has taken the place of " + Quote(directory));
  }

  absl::Status ReportNotRun(const absl::Status& why) {
    // The cleanup hook comes last, and may itself have removed the directory.
    if (Done("cleanup") && Done("gone") && (!hooks_.cleanup().empty() || hooks_.check().empty())) {
      return Found(response_, v1::Check::GONE, "the hooks have all run");
    }
    const std::string text = absl::StrCat("the hooks were not run, since ", why.message());
    const bool only_cleanup =
        hooks_.stop().empty() && hooks_.kill().empty() && hooks_.check().empty();
    if (!only_cleanup) {
      response_.mutable_check()->set_permanent(absl::IsNotFound(why));
      return absl::UnavailableError(text);
    }
    if (request_.settled()) response_.add_warnings(text);
    return Found(response_, v1::Check::GONE, "there is no check hook");
  }

  // The memory is a list of words.
  bool Done(absl::string_view what) const { return absl::StrContains(response_.memory(), what); }

  void Note(absl::string_view what) {
    if (!Done(what)) absl::StrAppend(response_.mutable_memory(), what, " ");
  }

  void Forget(absl::string_view what) {
    absl::StrReplaceAll({{absl::StrCat(what, " "), ""}}, response_.mutable_memory());
  }

  absl::StatusOr<RunResult> Run(absl::string_view which, const std::string& command) const {
    absl::StatusOr<RunResult> result =
        RunProgram({.argv = {"/bin/sh", "-c", command},
                    .environment = {{"ALLSTOP_JOB_ID", request_.job_id()},
                                    {"ALLSTOP_SIGNAL", request_.policy().signal()}},
                    .timeout = TimeoutOf(hooks_)});
    if (!result.ok()) return Annotate(result.status(), absl::StrCat("the ", which, " hook"));
    return result;
  }

  // A hook often exits with 1 because nothing is left to stop, as pkill does. One that could not
  // be started, say for want of a process, is an error, and is tried again.
  absl::Status Act(absl::string_view which, const std::string& command) {
    if (command.empty()) return absl::OkStatus();
    const absl::StatusOr<RunResult> result = Run(which, command);
    if (!result.ok() && !absl::IsDeadlineExceeded(result.status())) return result.status();
    const bool is_last = which == "kill" || (which == "stop" && hooks_.kill().empty());
    if (is_last && (!result.ok() || result->exit_code > 1)) Note("in-vain");
    const std::string failed = absl::StrCat("failed-", which.substr(0, 2));
    if ((result.ok() && result->exit_code == 0) || Done(failed)) return absl::OkStatus();
    Note(failed);
    response_.add_warnings(MessageOf(
        result.ok() ? result->AsError(absl::StrCat("the ", which, " hook")) : result.status()));
    return absl::OkStatus();
  }

  absl::Status Finish(absl::string_view evidence) {
    if (request_.settled() && !Done("cleanup")) {
      // The end of the grace does not cut a run short that has begun its answer.
      wire::HelperResponse beginning;
      beginning.set_memory(response_.memory());
      RETURN_IF_ERROR(Found(beginning, v1::Check::UNKNOWN, "the cleanup hook was interrupted"));
      beginning.SerializeToFileDescriptor(STDOUT_FILENO);
      RETURN_IF_ERROR(Act("cleanup", hooks_.cleanup()));
      Note("cleanup");
    }
    return Found(response_, v1::Check::GONE, evidence);
  }

  const wire::HelperRequest& request_;
  const v1::Hooks& hooks_;
  wire::HelperResponse& response_;
};

absl::Status DriveHooks(const wire::HelperRequest& request, wire::HelperResponse& response) {
  return HookRunner(request, response).Drive();
}

const KindRegistration kRegistration({.id = v1::Resource::kHooks, .drive = DriveHooks});

}  // namespace
}  // namespace allstop::resources
