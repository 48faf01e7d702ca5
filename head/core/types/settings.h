// What the head's config file and its machine tell the core.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/time.h"

namespace allstop::head {

struct ClusterTerms {
  bool Allows(const std::string& name) const {
    return namespaces.empty() || std::count(namespaces.begin(), namespaces.end(), name) > 0;
  }

  // Where Jobs may be attached. Empty means anywhere.
  std::vector<std::string> namespaces;
  absl::Duration kill_timeout = absl::Seconds(60);
  // Between looks at a Job that nothing has asked to end.
  absl::Duration interval = absl::Seconds(10);
};

struct Settings {
  std::set<std::string> providers;
  // As in Roster.
  std::vector<std::string> authority_ids;
  // The node that this head runs on, if any, and the boot of its machine.
  std::string own_node;
  std::string boot_id;
  // Fencing more sets than this in ten minutes suspends the fallback's power-offs.
  int fence_limit = 3;
  absl::Duration provider_check_interval = absl::Minutes(5);
  std::map<std::string, ClusterTerms> clusters;
  // A set with more nodes than this has hubs, as Roster explains.
  size_t largest_flat_set = 2000;
  size_t hubs = 64;
  // How long a finished job keeps its receipts.
  absl::Duration retention = absl::InfiniteDuration();
  // For each owner's unfinished jobs, and again for its finished ones. See jobs/allowances.h.
  size_t job_bytes = size_t{128} << 20;
};

}  // namespace allstop::head
