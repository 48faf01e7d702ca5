// Reads objects from an API server, as they are and as they were. A `url` is the path of a type's
// objects, a question mark, and any selectors, each followed by an ampersand.
#pragma once

#include <functional>
#include <string>

#include "common/base/status.h"
#include "common/power/json.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

// Compares resource versions. False if they are not numbers.
bool HasReached(const std::string& version, const std::string& goal);

absl::StatusOr<power::Json> ReadJson(const Kubectl& cluster, const std::string& url);

// Returns the list's resource version. A list says "none" by succeeding, where a "not found" could
// come from anything on the way.
absl::StatusOr<std::string> ListObjects(const Kubectl& cluster, const std::string& url,
                                        const std::function<void(const power::Json&)>& each);

struct Replay {
  // Resource versions. An empty `from` means as far back as the history goes.
  std::string from;
  std::string to;
  // Gets each new state of an object, in order. A deleted one is as it was when its record went.
  std::function<void(const power::Json& object, bool deleted)> each;
  // A watch does not say that it has caught up. So while this holds, another one is made.
  std::function<bool()> expects_more;
};

// Takes at least a second. Returns false if the history does not reach back to `from`, and then
// replays what is left of it.
absl::StatusOr<bool> ReplayHistory(const Kubectl& cluster, const std::string& url,
                                   const Replay& replay);

}  // namespace allstop::head
