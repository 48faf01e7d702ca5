#pragma once

#include "allstop/internal/v1/overview.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "cli/client/session.h"

namespace allstop::cli {

// Gathers an overview from the head's lists.
class OverviewSource {
 public:
  explicit OverviewSource(Session& session) : session_(session) {}

  absl::StatusOr<wire::Overview> Fetch();

 private:
  absl::Status AddParts(Repeated<v1::Job>& jobs);

  Session& session_;
  // Every node has to ask its driver for these, so they are kept for a while.
  v1::ListHoldersResponse holders_;
  BootTime holders_due_;
};

}  // namespace allstop::cli
