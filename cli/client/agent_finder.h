#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/client/session.h"

namespace allstop::cli {

struct FoundAgents {
  struct Node {
    std::string node_set;
    // Empty if its agent has never called the head.
    std::string address;
    // Its set is large, and no hub has told it of the others.
    bool alone = false;
  };

  // Agents that between them reach every node: usually one for each set.
  std::vector<std::string> addresses;
  // The known addresses that none of those speaks for, or else "other node sets" if there are some
  // of which no address is known. Their sets may hold anything.
  std::vector<std::string> unheard;
  // All that those which answered know of, by name.
  std::map<std::string, Node> nodes;
};

// Asks every agent that is `given`, in the config file or remembered, all at once, for the nodes of
// its set. Returns as soon as each of them is accounted for.
absl::StatusOr<FoundAgents> FindAgents(Session& session, const std::vector<std::string>& given,
                                       absl::Duration timeout);

}  // namespace allstop::cli
