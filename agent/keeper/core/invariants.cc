#include "agent/keeper/core/invariants.h"

#include <algorithm>
#include <string>

#include "common/model/resources.h"

namespace allstop::agent {

absl::Status CheckStatus(const wire::KeeperStatus& status) {
  const v1::Receipt& receipt = status.receipt();
  if (status.has_kill_at() == (status.outcome() == v1::Part::OUTCOME_UNSPECIFIED)) {
    return Refused("a part has an outcome if and only if its ladder has begun");
  }
  if (status.outcome() != v1::Part::VERIFIED) return absl::OkStatus();
  const auto is_gone = [](const v1::Check& check) { return check.result() == v1::Check::GONE; };
  if (receipt.checks().empty() || !std::ranges::all_of(receipt.checks(), is_gone)) {
    return Refused("the part is VERIFIED, but not every check says gone");
  }
  if (!receipt.has_gone_time() || receipt.survivor_count() != 0) {
    return Refused("the part is VERIFIED, but its receipt has survivors or no time for that");
  }
  return absl::OkStatus();
}

absl::Status CheckEntries(const ResourceList& list, const wire::KeeperStatus& status,
                          bool may_settle) {
  if (!std::ranges::is_sorted(list.entries(), {}, &ResourceEntry::stage)) {
    return Refused("the resources are not in the order of their stages");
  }
  const bool verified = status.outcome() == v1::Part::VERIFIED;
  if (verified && list.incomplete()) return Refused("the part is VERIFIED without its record");
  for (const ResourceEntry& entry : list.entries()) {
    if (entry.moot) continue;
    const std::string name = ShowResource(entry.resource());
    if (entry.settled && !may_settle) return Refused(name, " is settled before the processes are");
    if (entry.gone && (!entry.settled || entry.run)) {
      return Refused(name, " counts as gone, but is not settled or has a helper running");
    }
    if (verified && !entry.gone) {
      return Refused("the part is VERIFIED, but ", name, " is not gone");
    }
  }
  return absl::OkStatus();
}

}  // namespace allstop::agent
