// What Slurm or Ray runs for a job has no shims, since its nodes have no job socket. A launcher in
// there can therefore only be seen, by a look that comes before the first signal.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"

namespace allstop::resources {

// These variables of a tracked resource list the NamedLaunchers of its command line and script.
inline constexpr char kWaitingLaunchers[] = "ALLSTOP_WAITING_LAUNCHERS";
inline constexpr char kDetachingLaunchers[] = "ALLSTOP_DETACHING_LAUNCHERS";

// Sets them. `but` has the launchers whose work stays within the runner's reach.
Environment WithLaunchers(Environment environment, const std::string& text, absl::string_view but);

// Adds those that one of them lists to `names`.
void PresumeLaunchers(const char* variable, Repeated<std::string>& names);

// The name of the process's program, if that is starting work outside its process tree.
std::optional<std::string> LauncherAtWork(pid_t pid, const ProcessStat& stat);

// For a command line of `allstop`: whether it starts a job and waits for it.
bool IsAttendedRun(const Argv& argv);

// Fails if the job's owner expects one of these launchers to be followed. `runner` is what has run
// them, such as "the Ray job".
absl::Status CheckInnerLaunchers(const wire::HelperRequest& request,
                                 const Repeated<std::string>& names, absl::string_view runner);

}  // namespace allstop::resources
