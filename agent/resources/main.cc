// allstop-helper deals with a job's resources. A keeper must not do that in its own process,
// because it can hang, and has to be done as the job's user or in its place.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "agent/resources/containers/part_socket.h"
#include "agent/resources/gpu_watcher/watcher.h"
#include "agent/resources/modes.h"
#include "agent/resources/ray/probe.h"
#include "agent/resources/slurm/step_signals.h"
#include "common/base/version.h"
#include "common/os/system.h"
#include "common/part/engine_socket.h"
#include "common/part/files.h"

int main(int argc, char** argv) {
  namespace resources = allstop::resources;

  if (argc > 0 && resources::IsShim(argv[0])) return resources::RunShim({argv, argv + argc});
  if (argc > 0 && absl::EndsWith(argv[0], allstop::kLoginPathProgram)) {
    return resources::PrintLoginPath();
  }
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "--version") {
    return std::printf("allstop-helper %s\n", allstop::ReleaseName()) < 0 ? 1 : 0;
  }
  if (mode == "ray-probe" && argc == 3) return resources::RunProbe(argv[2]);
  if (mode == resources::kSignalStepsMode) {
    std::_Exit(resources::SignalStepsHere({argv + 2, argv + argc}));
  }
  if (mode == allstop::kRelayMode && argc > 2) {
    allstop::HideEnvironment();
    std::_Exit(resources::RelayForPart(argv[2], /*confined=*/argc > 3));
  }
  if (mode != "drive" && mode != "holders" && mode != "watch" && mode != "check") {
    (void)std::fputs("allstop-helper is started by Allstop's other programs, not by hand\n",
                     stderr);
    return 2;
  }
  allstop::HideEnvironment();
  if (mode == "watch") resources::WatchGpus(allstop::Fd(STDIN_FILENO));
  // Destructors are skipped, since a driver's library may hang in its own.
  if (mode == "check") std::_Exit(resources::CheckNode());
  std::_Exit(mode == "drive" ? resources::Drive() : resources::ListHolders());
}
