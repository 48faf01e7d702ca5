#pragma once

#include <functional>
#include <map>
#include <string>

#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/rpc/server.h"

namespace allstop::agent {

// Finds out who holds this node's devices. allstop-helper does the looking, since a driver can
// hang.
class HolderFinder {
 public:
  explicit HolderFinder(Driver& driver) : driver_(driver) {}

  // Serves ListHolders, for clients that cannot reach the head.
  void Serve(rpc::Server& server);

  Subscription Answer(const v1::ListHoldersRequest& request, const Driver::Reply& reply);

  // What `allstop doctor` says about the GPUs: nothing, on a machine without any.
  Subscription Diagnose(std::function<void(const std::optional<v1::Finding>&)> done);

  // `done` runs later, at most once, and not after the subscription has ended.
  using Done = std::function<void(const absl::StatusOr<wire::HolderListing>&)>;
  Subscription FindStrays(Done done);

 private:
  struct Search {
    wire::HolderSearch request;
    Done done;
    Subscription timer;
    bool started = false;
  };

  struct Helper {
    Child child;
    Fd output;
    Subscription exit_watch;
  };

  Subscription Look(wire::HolderSearch request, absl::Duration timeout, Done done);
  Subscription List(const v1::ListHoldersRequest& request, absl::Duration timeout,
                    std::function<void(const v1::ListHoldersResponse&)> done);

  void StartWaiting();
  absl::Status Start(uint64_t id, const wire::HolderSearch& request);
  void OnExit(uint64_t id);
  void Finish(uint64_t id, const absl::StatusOr<wire::HolderListing>& result);
  void Drop(uint64_t id);

  Driver& driver_;
  uint64_t next_id_ = 0;
  std::map<uint64_t, Search> searches_;
  // By the id of its search. One that outlives SIGKILL stays, and so counts against the limit.
  std::map<uint64_t, Helper> helpers_;
};

}  // namespace allstop::agent
