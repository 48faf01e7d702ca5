#include "agent/resources/shared/driver.h"

#include <optional>

#include "common/base/printable.h"
#include "common/os/process.h"

namespace allstop::resources {

absl::Status Found(wire::HelperResponse& response, v1::Check::Result result,
                   absl::string_view detail) {
  response.mutable_check()->set_result(result);
  response.mutable_check()->set_detail(Printable(detail));
  return absl::OkStatus();
}

absl::Status CheckMountNamespace(const wire::HelperRequest& request) {
  const uint64_t inode = request.tracked().exec_context().mount_namespace();
  if (inode == 0 || IsOwnMountNamespace(inode)) return absl::OkStatus();
  return absl::NotFoundError("the job's mount namespace has ended");
}

v1::Process Survivor(pid_t pid, const std::string& resource) {
  v1::Process process;
  process.set_pid(pid);
  process.set_resource(resource);
  if (const std::optional<ProcessStat> stat = ReadProcessStat(pid)) {
    process.set_name(Printable(stat->name));
    process.set_state(std::string(1, stat->state));
    process.set_wait_channel(Printable(WaitChannel(pid)));
  }
  return process;
}

std::string ThenConfirmGone(const wire::HelperRequest& request) {
  if (request.standalone()) return "";
  return absl::StrCat(", and then run `allstop confirm-gone ", request.job_id(), " --reason TEXT`");
}

}  // namespace allstop::resources
