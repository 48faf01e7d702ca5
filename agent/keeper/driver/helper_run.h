#pragma once

#include <memory>
#include <optional>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/os/event_loop.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// One run of `allstop-helper drive`. It wakes the loop when it has a result. Destroying it kills
// the helper. The caller reaps.
class HelperRun {
 public:
  // As in SpawnOptions.
  struct Place {
    std::string cgroup;
    int mount_namespace = -1;
    uint64_t mark = 0;
  };

  HelperRun(EventLoop& loop, const wire::HelperRequest& request, absl::Duration timeout,
            const Place& place);
  HelperRun(const HelperRun&) = delete;
  ~HelperRun();

  // Unset if it could not be started.
  const std::optional<Child>& child() const { return child_; }

  bool HasWritten() const;

  // Unset while it runs.
  std::optional<absl::StatusOr<wire::HelperResponse>> Result() const;

 private:
  absl::Status Start(const wire::HelperRequest& request, const Place& place);

  absl::Duration timeout_;
  BootTime deadline_;
  absl::Status start_error_;
  std::optional<Child> child_;
  Fd output_;
  Subscription exit_watch_;
  Subscription timer_;
};

}  // namespace allstop::agent
