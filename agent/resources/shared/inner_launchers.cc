#include "agent/resources/shared/inner_launchers.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/detaching.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/options.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/resources.h"
#include "common/os/command_lines.h"
#include "common/os/system.h"

namespace allstop::resources {

Environment WithLaunchers(Environment environment, const std::string& text, absl::string_view but) {
  NamedLaunchers named = LaunchersIn(text);
  for (auto [variable, names] : {std::pair(kWaitingLaunchers, std::move(named.waiting)),
                                 std::pair(kDetachingLaunchers, std::move(named.detaching))}) {
    std::erase_if(names, [&](const std::string& name) { return In(name, but); });
    if (!names.empty()) environment[variable] = absl::StrJoin(names, " ");
  }
  return environment;
}

void PresumeLaunchers(const char* variable, Repeated<std::string>& names) {
  const Argv named = absl::StrSplit(GetEnv(variable), ' ', absl::SkipEmpty());
  for (const std::string& name : named) AddOnce(names, name);
}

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
