#include "agent/resources/shared/inner_launchers.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"
#include "common/base/printable.h"
#include "common/model/resources.h"
#include "common/os/command_lines.h"

namespace allstop::resources {

std::optional<std::string> LauncherAtWork(pid_t pid, const ProcessStat& stat) {
  const std::string name = ProgramOf(pid, stat);
  if (KindWithShim(name) == nullptr && name != "allstop") return std::nullopt;
  const std::string line = ReadOfLiveThread(pid, "cmdline");
  const Argv argv = absl::StrSplit(line, '\0', absl::SkipEmpty());
  const bool at_work =
      !argv.empty() && (name == "allstop" ? IsAttendedRun(argv) : ProcessStartsWork(name, argv));
  return at_work ? std::optional(name) : std::nullopt;
}

bool IsAttendedRun(const Argv& argv) {
  const Argv own(argv.begin(), std::ranges::find(argv, "--"));
  return AnyIn(own, "run") && !AnyIn(own, "--detach --help exec");
}

absl::Status CheckInnerLaunchers(const wire::HelperRequest& request,
                                 const Repeated<std::string>& names, absl::string_view runner) {
  for (const std::string& name : names) {
    const ResourceKind* kind = KindWithShim(name);
    if (kind != nullptr && !IsFollowed(*kind, request.no_follow())) continue;
    return Refused("Allstop cannot stop or check what ", runner, " started with ", Quote(name),
                   ", so end that by hand", ThenConfirmGone(request));
  }
  return absl::OkStatus();
}

}  // namespace allstop::resources
