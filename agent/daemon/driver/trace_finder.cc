#include "agent/daemon/driver/trace_finder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "agent/daemon/core/records.h"
#include "common/model/names.h"
#include "common/model/resources.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/part/files.h"

namespace allstop::agent {
namespace {

absl::StatusOr<std::vector<std::string>> NamesIn(const std::string& directory) {
  absl::StatusOr<std::vector<std::string>> names = ListDirectory(directory);
  if (absl::IsNotFound(names.status())) return std::vector<std::string>();
  return names;
}

bool HasResources(const std::string& directory) {
  const absl::StatusOr<std::string> stored = ReadFile(HoldingsPath(directory));
  if (absl::IsNotFound(stored.status())) return false;
  wire::TrackedResources record;
  return !stored.ok() || !record.ParseFromString(*stored) ||
         std::ranges::any_of(record.tracked(), [](const wire::TrackedResource& one) {
           return !IsClaim(one.resource());
         });
}

PartTrace TraceIn(const std::string& directory, const std::string& boot_id) {
  PartTrace trace{.has_resources = HasResources(directory)};
  wire::KeeperStatus& status = trace.status;
  if (!status.ParseFromString(ReadFile(KeeperStatusPath(directory)).value_or(""))) status.Clear();
  const Fd lock = Open(directory, O_RDONLY | O_DIRECTORY).value_or(Fd());
  trace.has_keeper = flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  // Not every status names its boot, but neither a keeper nor a cgroup outlasts one.
  trace.of_this_boot = status.boot_id().empty() ? trace.has_keeper || Exists(status.cgroup())
                                                : status.boot_id() == boot_id;
  return trace;
}

// The groups of `exec` and `adopt`, which are below their callers' own, by job.
std::map<std::string, std::string> JoinedCgroups(const State& state) {
  std::map<std::string, std::string> paths;
  if (CgroupRoot(state).empty()) return paths;
  for (const Cgroup& group : Cgroup(CgroupRoot(state)).FindInHierarchy(kJoinedCgroupPrefix)) {
    absl::string_view id = group.path();
    id.remove_prefix(id.rfind('/') + 1 + kJoinedCgroupPrefix.size());
    if (absl::ConsumeSuffix(&id, PartTag(state, ""))) paths.emplace(id, group.path());
  }
  return paths;
}

}  // namespace

absl::StatusOr<Traces> FindTraces(const AgentConfig& config, const State& state,
                                  const Records& records) {
  Traces traces;
  ASSIGN_OR_RETURN(std::vector<std::string> ids, NamesIn(config.PartDirectory("")));
  for (const std::string& door : NamesIn(config.Doors()).value_or(std::vector<std::string>())) {
    if (absl::string_view id = door; absl::ConsumeSuffix(&id, PartTag(state, ""))) {
      ids.emplace_back(id);
    }
  }
  const std::map<std::string, std::string> joined = JoinedCgroups(state);
  for (const auto& [id, path] : joined) ids.push_back(id);
  for (const std::string& id : ids) {
    const bool settled = records.contains(PartKey(id)) && !state.parts.at_hand().contains(id);
    if (settled || !CheckJobId(id).ok()) continue;
    PartTrace& trace = traces.directories[id];
    trace = TraceIn(config.PartDirectory(id), state.settings.boot_id);
    if (joined.contains(id) && !trace.has_keeper && trace.status.ByteSizeLong() == 0) {
      // Its processes can still be ended. What else it had is not known, which a blank stands for.
      trace.of_this_boot = true;
      trace.status.set_cgroup(joined.at(id));
      trace.status.mutable_receipt()->add_resources();
    }
  }
  if (!CgroupRoot(state).empty()) {
    ASSIGN_OR_RETURN(traces.cgroups, ListSubdirectories(CgroupRoot(state)));
  }
  return traces;
}

}  // namespace allstop::agent
