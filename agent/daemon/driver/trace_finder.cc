#include "agent/daemon/driver/trace_finder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/strip.h"
#include "agent/daemon/core/views.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/model/history.h"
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
  const absl::StatusOr<std::string> stored = ReadFile(TrackedResourcesPath(directory));
  if (absl::IsNotFound(stored.status())) return false;
  wire::TrackedResources record;
  return !stored.ok() || !record.ParseFromString(*stored) ||
         std::ranges::any_of(record.tracked(), [](const wire::TrackedResource& one) {
           return !IsClaim(one.resource());
         });
}

bool HasKeeper(const std::string& directory) {
  const Fd lock = Open(directory, O_RDONLY | O_DIRECTORY).value_or(Fd());
  return flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

PartTrace TraceIn(const std::string& directory, const std::string& boot_id) {
  PartTrace trace{.has_resources = HasResources(directory)};
  wire::KeeperStatus& status = trace.status;
  if (!status.ParseFromString(ReadFile(KeeperStatusPath(directory)).value_or(""))) status.Clear();
  trace.has_keeper = HasKeeper(directory);
  // Not every status names its boot. But a reboot ends every keeper and cgroup, so either shows
  // that the part is of this boot.
  trace.of_this_boot = status.boot_id().empty() ? trace.has_keeper || Exists(status.cgroup())
                                                : status.boot_id() == boot_id;
  return trace;
}

// The groups of `exec` and `adopt`, which are below their callers' own, by job.
std::map<std::string, std::string> AdmittedCgroups(const State& state) {
  std::map<std::string, std::string> paths;
  if (CgroupRoot(state).empty()) return paths;
  for (const Cgroup& group : Cgroup(CgroupRoot(state)).FindInHierarchy(kAdmittedCgroupPrefix)) {
    absl::string_view id = group.path();
    id.remove_prefix(id.rfind('/') + 1 + kAdmittedCgroupPrefix.size());
    if (absl::ConsumeSuffix(&id, PartTag(state, ""))) paths.emplace(id, group.path());
  }
  return paths;
}

// Takes out the jobs whose parts are finished, in memory or in the history.
absl::Status DropFinished(const State& state, Store& store, std::set<std::string>& ids) {
  for (auto id = ids.begin(); id != ids.end();) {
    bool finished = false;
    if (const Part* part = Find(state.parts, *id)) {
      finished = IsFinished(state, *part);
    } else {
      ASSIGN_OR_RETURN(const Page page, store.Read({{KeyRange::Only(HistoryKey(*id))}}));
      finished = !page.records.empty();
    }
    id = finished ? ids.erase(id) : std::next(id);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> JobsInCgroupRoot(const State& state, Store& store) {
  std::set<std::string> ids;
  if (!CgroupRoot(state).empty()) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ListSubdirectories(CgroupRoot(state)));
    for (const std::string& name : names) {
      if (const std::optional<std::string> id = JobOfCgroup(name)) ids.insert(*id);
    }
  }
  RETURN_IF_ERROR(DropFinished(state, store, ids));
  return std::vector(ids.begin(), ids.end());
}

}  // namespace

absl::StatusOr<Traces> FindTraces(const AgentConfig& config, const State& state, Store& store) {
  ASSIGN_OR_RETURN(const std::vector<std::string> directories, NamesIn(config.PartDirectory("")));
  std::set<std::string> ids(directories.begin(), directories.end());
  for (const std::string& name :
       NamesIn(config.RuntimeDirectories()).value_or(std::vector<std::string>())) {
    if (absl::string_view id = name; absl::ConsumeSuffix(&id, PartTag(state, ""))) ids.emplace(id);
  }
  const std::map<std::string, std::string> admitted = AdmittedCgroups(state);
  for (const auto& [id, path] : admitted) ids.insert(id);
  std::erase_if(ids, [](const std::string& id) { return !CheckJobId(id).ok(); });
  std::set<std::string> running = ids;
  std::erase_if(running, [&](const std::string& id) {
    const std::string directory = config.PartDirectory(id);
    return !HasKeeper(directory) ||
           !TraceIn(directory, state.settings.boot_id).IsRunningGeneration();
  });
  RETURN_IF_ERROR(DropFinished(state, store, ids));
  ids.merge(running);

  Traces traces;
  for (const std::string& id : ids) {
    PartTrace& trace = traces.directories[id];
    trace = TraceIn(config.PartDirectory(id), state.settings.boot_id);
    if (admitted.contains(id) && !trace.has_keeper && trace.status.ByteSizeLong() == 0) {
      // Its processes can still be ended. What else it had is not known, and a blank resource,
      // which can never be checked, stands for that.
      trace.of_this_boot = true;
      trace.status.set_cgroup(admitted.at(id));
      trace.status.mutable_receipt()->add_resources();
    }
  }
  ASSIGN_OR_RETURN(traces.cgroups, JobsInCgroupRoot(state, store));
  return traces;
}

}  // namespace allstop::agent
