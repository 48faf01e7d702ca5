#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"

namespace allstop::agent {

// Stands among the unsearched nodes of an answer for what only the head could have found.
inline constexpr char kTheHead[] = "the head";

// What the agents of a set have said about one job, for an answer without the head.
struct RelayedJob {
  // The first report that names the job's nodes, or null: without one, the job is not known.
  const wire::JobHeader* header() const;

  // Keeps a node's report. Returns the nodes that have to be asked because of it, even if they have
  // been before.
  std::vector<std::string> Add(const std::string& node, const wire::PartReport& report);

  // `silent` are the nodes that could not be asked.
  v1::Job View(const std::string& id, const std::set<std::string>& silent,
               const wire::Roster& roster, absl::Time now) const;

  // Whether a resource of the job has outlasted its node, by this agent's roster or by a peer's.
  bool IsLeftBehind(const std::string& id, const wire::Roster& roster) const;

  // Takes in a peer's `set_nodes`.
  void AddCandidates(const std::string& ranges);

  // The nodes that peers count among the set. One may have been admitted to the job although this
  // agent's roster is too old to have it.
  std::set<std::string> candidates;
  // The highest of any peer that has a part. A node of a large set does not list its set, so a
  // roster that is older than this may lack a node that has been admitted to the job.
  int64_t members_version = 0;
  // By node.
  std::map<std::string, wire::PartReport> reports;
  // The nodes that any report has named as having remote commands from its part.
  std::set<std::string> ssh_nodes;
  // The parts that have been reported gone, by node and generation.
  std::set<std::pair<std::string, int>> ended;
};

// The `set_nodes` that go with a report to a peer. Empty unless the job still lacks nodes.
std::string SetNodesFor(const wire::PartReport& report, const wire::Roster& roster);

}  // namespace allstop::agent
