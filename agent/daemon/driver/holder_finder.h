#pragma once

#include <functional>
#include <string>

#include "agent/daemon/driver/driver.h"
#include "agent/daemon/driver/helper_runs.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/rpc/server.h"

namespace allstop::agent {

// Finds out who holds this node's devices.
class HolderFinder {
 public:
  explicit HolderFinder(Driver& driver) : driver_(driver), helpers_(driver.loop(), "holders") {}

  // Serves ListHolders, for clients that cannot reach the head.
  void Serve(rpc::Server& server);

  Subscription Answer(const v1::ListHoldersRequest& request, const Driver::Reply& reply);

  // What `allstop doctor` says about the GPUs: nothing, on a machine without any.
  Subscription Diagnose(std::function<void(const std::optional<v1::Finding>&)> done);

  // `done` runs later, at most once, and not after the subscription has ended.
  using Done = std::function<void(const absl::StatusOr<wire::HolderListing>&)>;
  Subscription FindStrays(Done done);

 private:
  Subscription List(const v1::ListHoldersRequest& request, absl::Duration timeout,
                    std::function<void(const v1::ListHoldersResponse&)> done);

  Driver& driver_;
  HelperRuns helpers_;
};

}  // namespace allstop::agent
