#include "agent/keeper/driver/helper_run.h"

#include <sys/stat.h>

#include "common/base/duration.h"
#include "common/base/utf8.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::agent {

HelperRun::HelperRun(EventLoop& loop, const wire::HelperRequest& request, absl::Duration timeout,
                     const Place& place)
    : timeout_(timeout), deadline_(BootNow() + timeout) {
  start_error_ = Start(request, place);
  if (child_) exit_watch_ = loop.WhenReadable(child_->pidfd().get(), [] {});
  timer_ = loop.At(child_ ? deadline_ : BootTime(), [] {});
}

HelperRun::~HelperRun() {
  if (child_ && !HasExited(child_->pidfd())) KillWithDescendants(child_->pidfd(), child_->pid());
}

absl::Status HelperRun::Start(const wire::HelperRequest& request, const Place& place) {
  ASSIGN_OR_RETURN(const Fd input, MemoryFile(request.SerializeAsString()));
  ASSIGN_OR_RETURN(output_, MemoryFile(""));
  // Opening a directory may wait for its disk, so these are opened only once.
  static Fd dev_shm;
  static Fd var_tmp;
  if (!dev_shm.valid()) dev_shm = Open("/dev/shm", O_PATH | O_DIRECTORY).value_or(Fd());
  if (!var_tmp.valid()) var_tmp = Open("/var/tmp", O_PATH | O_DIRECTORY).value_or(Fd());
  static_assert(kDevShmFd == 3 && kVarTmpFd == 4);
  SpawnOptions options{
      .argv = {SiblingProgram("allstop-helper"), "drive"},
      .descriptors = {input.get(), output_.get(), -1, dev_shm.get(), var_tmp.get()},
      .cgroup = place.cgroup,
      .mount_namespace = place.mount_namespace,
      .mark = place.mark};
  const wire::TrackedResource& tracked = request.tracked();
  if (!IsClaim(tracked.resource())) {
    options.environment = EnvironmentOf(tracked.exec_context());
    if (TraitsOf(tracked.resource()).role == ResourceTraits::Role::kCommands) {
      options.directories = {"/"};  // The helper enters the job's, or says why it cannot.
    } else {
      // An engine's CLI makes nothing for the job.
      options.environment->erase(kRuntimeDirectoriesVariable);
      options.directories = {tracked.exec_context().directory(), "/"};
    }
    const wire::Account& account = tracked.account();
    if (geteuid() == 0 && account.uid() != 0) options.account = account;
  }
  ASSIGN_OR_RETURN(child_, Child::Spawn(options));
  return absl::OkStatus();
}

bool HelperRun::HasWritten() const {
  struct stat about {};
  return fstat(output_.get(), &about) == 0 && about.st_size > 0;
}

std::optional<absl::StatusOr<wire::HelperResponse>> HelperRun::Result() const {
  if (!child_) return start_error_;
  // What a helper wrote before it hung in a driver still counts.
  const bool hangs = !HasExited(child_->pidfd());
  if (hangs && BootNow() < deadline_) return std::nullopt;
  if (absl::Status error = hangs ? absl::OkStatus() : child_->StartError(); !error.ok())
    return error;
  // The helper may be an ordinary user's, so what it wrote is taken only in a sensible amount.
  constexpr off_t kLargest = 1 << 20;
  const off_t size = lseek(output_.get(), 0, SEEK_END);
  std::string bytes(std::clamp<off_t>(size, 0, kLargest), '\0');
  wire::HelperResponse response;
  if (pread(output_.get(), bytes.data(), bytes.size(), 0) != size ||
      !ParseMending(bytes, response) || !response.has_check()) {
    if (hangs) return absl::DeadlineExceededError("no answer within " + ShowDuration(timeout_));
    return absl::AbortedError("allstop-helper ended without an answer");
  }
  return response;
}

}  // namespace allstop::agent
