#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"

namespace allstop::agent {

// Stands among the unsearched nodes of an answer for what only the head could have found.
inline constexpr char kTheHead[] = "the head";

// What the agents of a set have said about one job, for an answer without the head.
struct RelayedJob {
  // The first report that names the job's nodes, or null: without one, the job is not known.
  const wire::JobHeader* header() const;

  // `silent` are the nodes that could not be asked.
  v1::Job View(const std::string& id, const std::set<std::string>& silent,
               const wire::Roster& roster, absl::Time now) const;

  // By node.
  std::map<std::string, wire::PartReport> reports;
};

}  // namespace allstop::agent
